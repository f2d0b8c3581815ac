"""Live bytes are flat, and the allocator keeps more and more.

Small survivors scattered among freed blocks keep the heap from being reused. `resolve` looks for them among the labels.
"""

import dataclasses
from collections.abc import Iterable, Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import storing_in
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import HOST, Action


def examine(data: ProcessData) -> Iterator[Label]:
    window, trend = data.window, data.free_heap.trend
    if not trend.is_rising or trend.growth < thresholds.MIN_SLACK_BYTES:
        return
    if window.growth(data.free_bytes) < thresholds.MIN_FREE_SHARE * window.growth(data.free_heap.series):
        return  # pages that were free all along have been touched
    if window.growth([census.resident for census in window.moments]) < thresholds.MIN_RESIDENT_SHARE * trend.growth:
        return  # live memory is shrinking, and the process is not
    free = "Freed memory that malloc keeps" if data.memory == HOST else "The free part of torch's memory pool"
    evidence = [f"{free} grew by {units.size(trend.growth)}."]
    if done := given_back(data):
        evidence.append(f"{account_of(data, done)} The rest is in pages that are partly in use.")
    is_large = trend.growth >= thresholds.LARGE_SLACK_BYTES
    yield dataclasses.replace(
        label_at(data, [data.free_heap], "fragmentation", fix_for(data, None), evidence),
        is_slowing=window.is_slowing(
            data.free_heap.series, thresholds.NEARLY_STOPPED_RATIO if is_large else thresholds.SLOWING_RATIO
        ),
    )


def least_bytes(data: ProcessData) -> float:
    """The slack from which it is a finding of its own."""
    return thresholds.MIN_FRAGMENTATION_BYTES if data.memory == HOST else thresholds.MIN_GPU_FRAGMENTATION_BYTES


def given_back(data: ProcessData) -> Action | None:
    """The governor's trims or releases, if they came to enough to tell of."""
    done = fix_log.done_in(data.builder, data.process, fix_log.TRIMS if data.memory == HOST else fix_log.RELEASES)
    return done if done.bytes >= least_bytes(data) else None


def account_of(data: ProcessData, done: Action) -> str:
    return fix_log.account_of(done, "calls of malloc_trim()" if data.memory == HOST else "releases of the GPU cache")


def likeliest_pin(data: ProcessData, labels: Iterable[Label]) -> Label | None:
    """The growth whose blocks most likely lie between the holes."""
    pin = max(labels, key=lambda label: _new_blocks(data, label), default=None)
    return pin if pin and _new_blocks(data, pin) else None


def _new_blocks(data: ProcessData, label: Label) -> float:
    """A rough count of the malloc blocks that a label's growth adds."""
    if label.slope <= 0:
        return 0
    if not label.holder:
        return 1
    count = sum(
        max(data.window.change(member.own("objects")), 0)
        * (1 if member.latest.detail or member.latest.opaque else thresholds.MALLOC_BLOCKS_PER_PLAIN_OBJECT)
        for member in label.holder.members
    )
    return count + (label.growth / thresholds.GRAPH_BYTES_PER_BLOCK if label.holder.graph_lines else 0)


def named_after(data: ProcessData, slack: Label, pin: Label) -> Label:
    """The label of the slack, with the line and the holder of the blocks that pin it."""
    assert pin.holder
    name, size = paths.variable(pin.holder.holder), units.size(pin.growth)
    evidence = [*slack.finding.evidence, f"The small blocks kept in {name}, {size} in all, lie between the gaps."]
    line, path = data.line_of(pin.holder), pin.finding.path
    named = label_at(data, slack.components, "fragmentation", fix_for(data, pin), evidence, line, path)
    named = named.stored_by(storing_in(data, pin.holder))
    to_come = pin.finding.bytes_to_come
    return dataclasses.replace(named, is_slowing=slack.is_slowing).ending_in(
        to_come and to_come * slack.slope / pin.slope
    )


def beside_a_buffer(data: ProcessData, slack: Label, buffer: Label) -> Label:
    """The slack as a note of its own, so that the buffer's rate stays that of its items."""
    named = named_after(data, slack, buffer)
    to_come = units.size(named.finding.bytes_to_come or 0)
    note = named.finding.as_note(
        f"Its items keep freed memory from being reused, which adds {to_come} more until it is full."
    )
    return dataclasses.replace(named, finding=note, is_slowing=False)


def fix_for(data: ProcessData, pin: Label | None) -> str:
    setting = "MALLOC_MMAP_THRESHOLD_=65536 in the environment, which keeps large temporaries out of the heap"
    if data.memory != HOST:
        setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets torch join its free blocks"
    if not pin or not pin.holder:
        return f"Reuse buffers where sizes vary from step to step, or start the run with {setting}."
    if library := storing_in(data, pin.holder).keeper:
        return f"The small blocks are in a container of {library.package}. Start the run with {setting}."
    kept = (data.below(pin.holder) or [pin.holder.holder])[-1].latest
    name = paths.variable(pin.holder.holder)
    is_small = 0 < (paths.elements_in(kept) or 0) <= thresholds.MAX_PLAIN_NUMBERS
    plain = "plain numbers (.item() or .tolist())" if is_small else "fewer objects"
    return f"Keep {plain} in {name}, or copy its items into one preallocated array. Failing that, start with {setting}."
