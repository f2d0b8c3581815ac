"""A buffer stores repeats, or floats that hold byte values."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import cures
from caulk.diagnosis.growth.buffers import owner_of
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.largest import locate
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import storing_of
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import COMPACT_BUFFER, NOTE, WASTE, Cure, Finding
from caulk.record.census import ATTRIBUTE, ITEMS, Repeats

_COLOURS = 3  # an axis of this length may be a grey frame's equal channels, and no stack


def examine(resolution: Resolution) -> Iterator[Finding]:
    for data in resolution.run.host_data:
        labels = resolution.of(data)
        leaking = {member for label in labels if label.is_leak for member in label.members}
        buffers: dict[Holder, dict[Holder, tuple[Repeats, Holder | None]]] = {}
        for census, holders in zip(data.window.moments, data.tree.by_number, strict=True):
            for repeats in census.repeats:
                holder, original = (
                    holders[repeats.node - 1],
                    holders[repeats.original - 1] if repeats.original else None,
                )
                columns = buffers.setdefault(_owner(original or holder), {})
                known = columns.get(holder)  # a still scene hides repeats, so the best sighting counts
                if (
                    original
                    and not 1 / thresholds.SAME_SIZE_RATIO
                    < holder.latest.bytes / max(original.latest.bytes, 1)
                    < thresholds.SAME_SIZE_RATIO
                ):
                    continue  # views of the same memory, which is charged to one of them
                if holder not in leaking and _lasts(data, holder) and (not known or repeats.needed <= known[0].needed):
                    columns[holder] = repeats, original
        for buffer, columns in buffers.items():
            if not _is_done_with(data, buffer) and (finding := _finding(data, labels, buffer, columns)):
                yield finding


def _owner(holder: Holder) -> Holder:
    """The buffer that an array belongs to: a list of transitions, or the object that has the arrays."""
    return _transitions_with(holder) or owner_of(holder)


def _transitions_with(holder: Holder) -> Holder | None:
    """The list or deque that has many of these arrays."""
    return next(
        (
            link.parent
            for link in holder.lineage
            if link.latest.edge == ITEMS and link.latest.objects > thresholds.MIN_TRANSITIONS
        ),
        None,
    )


def _is_done_with(data: ProcessData, buffer: Holder) -> bool:
    """Whether the buffer is closed or never read again. Then it is `unreleased`, and should go altogether."""
    spent = {data.tree.by_number[-1][spent.node - 1] for spent in data.window.moments[-1].spent}
    return any(link.latest.closed or link in spent for link in (*buffer.lineage, *buffer.children.values()))


def _lasts(data: ProcessData, holder: Holder) -> bool:
    judged = holder.nodes[data.window.start :]
    return bool(judged[-1]) and sum(map(bool, judged)) >= thresholds.MIN_BUFFER_LIFE_SHARE * len(judged)


def _end_size(labels: list[Label], holder: Holder) -> float:
    node = holder.latest
    for label in labels:
        if label.kind == "filling" and holder in label.members and not node.reserved:
            return (
                node.bytes * (1 + (label.finding.bytes_to_come or 0) / max(label.series[-1], 1))
                if node.objects > 1
                else node.bytes
            )
    return node.bytes + node.reserved


def _needed_share(repeats: Repeats) -> float:
    return repeats.needed / repeats.planes / (repeats.item_size if repeats.holds_bytes else 1)


def _finding(
    data: ProcessData, labels: list[Label], buffer: Holder, columns: dict[Holder, tuple[Repeats, Holder | None]]
) -> Finding | None:
    columns = {
        holder: entry
        for holder, entry in columns.items()
        if _needed_share(entry[0]) < 1 or any(holder is other for _, other in columns.values())
    }
    end = sum(_end_size(labels, holder) for holder in columns)
    needed = sum(_end_size(labels, holder) * _needed_share(repeats) for holder, (repeats, _) in columns.items())
    if end - needed < thresholds.MIN_SAVING_BYTES:
        return None
    evidence, fixes = [], []
    for holder, (repeats, original) in sorted(columns.items(), key=lambda column: -_end_size(labels, column[0])):
        name = paths.variable(holder)
        if original and not repeats.needed:
            evidence.append(f"{name} repeats {paths.variable(original)}, so each observation is stored twice.")
            fixes.append("read the next observation from the next row")
        elif repeats.needed < repeats.planes:
            evidence.append(_about_the_stack(holder, repeats))
            fixes.append("store each frame once and stack frames when sampling")
        if repeats.holds_bytes and repeats.needed:
            evidence.append(f"{name} stores pixel values as float{8 * repeats.item_size}, though they fit in uint8.")
            fixes.insert(0, "store frames as uint8 and convert each sampled batch")
    when = " when full" if end > thresholds.NOT_YET_FULL_RATIO * sum(holder.latest.bytes for holder in columns) else ""
    evidence.insert(0, f"{paths.variable(buffer)} takes {units.size(end)}{when}, and could be {units.size(needed)}.")
    if any(_double_stack(holder, repeats) for holder, (repeats, _) in columns.items()):
        fixes.insert(0, "stack frames only once: look for a second frame-stacking wrapper, or a history of stacks")
    fix = " ".join(f"{advice.capitalize()}." for advice in dict.fromkeys(fixes))
    if buffer.latest.type == "ReplayBuffer" and any(holder.latest.name == "next_observations" for holder in columns):
        fix += " In Stable-Baselines3, use `caulk run --fix`, or replay_buffer_class=caulk.rl.SB3ReplayBuffer."
    else:
        is_a_container = (ITEMS, "") in buffer.children and buffer.latest.items > thresholds.MIN_TRANSITIONS
        stand_in = (
            f"{paths.variable(buffer)} with caulk.rl.CompactDeque(maxlen=...)"
            if is_a_container
            else "each array of observations with caulk.rl.CompactArray(shape, dtype)"
        )
        fix += f" Or replace {stand_in}, or use caulk.rl.ReplayBuffer: both store each frame once, compressed."
    are_frames = max(repeats.row_bytes for repeats, _ in columns.values()) >= thresholds.MIN_FRAME_BYTES
    matters = end - needed >= thresholds.WASTED_LIMIT_SHARE * data.record.readings[-1].limit or (
        are_frames and end - needed >= thresholds.WASTED_FRAMES_BYTES
    )
    so_far = sum(holder.latest.bytes * (1 - _needed_share(repeats)) for holder, (repeats, _) in columns.items())
    site, path = locate(data, buffer, list(columns))
    summary = f"takes {units.size(end)}{when}, could be {units.size(needed)}"
    finding = data.builder.finding(
        "redundant", WASTE if matters else NOTE, data.process, evidence, fix, site, path, so_far, summary
    )
    finding = dataclasses.replace(finding, cure=_cure(list(columns)))
    return storing_of(data, buffer, list(columns)).told_in(finding)


def _about_the_stack(holder: Holder, repeats: Repeats) -> str:
    name = paths.variable(holder)
    new = f"only {repeats.needed} of those {repeats.planes} {'is' if repeats.needed == 1 else 'are'} new"
    if stacks := _double_stack(holder, repeats):
        return f"Frames are stacked twice: each row of {name} has {stacks[0]} stacks of {stacks[1]} frames, and {new}."
    return f"Frames are stored more than once: each row of {name} has {repeats.planes} frames or channels, and {new}."


def _double_stack(holder: Holder, repeats: Repeats) -> tuple[int, int] | None:
    """The lengths of two axes of a row along which frames repeat, if there are two."""
    shape = list(paths.shape_of(holder.latest) or ())
    if (
        holder.parent
        and (ATTRIBUTE, "observations") in holder.parent.children
        and holder.parent.latest.type == "ReplayBuffer"
    ):
        del shape[1:2]  # Stable-Baselines3's axis of envs, which repeat each other if they have one seed
    axes = [length for length in shape if 1 < length <= repeats.planes and length != _COLOURS]
    return next(
        (pair for pair in itertools.combinations(axes, 2) if math.prod(pair) * repeats.needed == repeats.planes), None
    )


def _cure(columns: list[Holder]) -> Cure:
    arrays = (cures.arrays_at(column, cures.named_above(_transitions_with(column) or column)) for column in columns)
    return Cure(COMPACT_BUFFER, arrays=tuple(arrays))
