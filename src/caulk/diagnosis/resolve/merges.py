"""The rules by which several labels become one finding. Each takes the labels of one process, and returns them anew."""

from collections.abc import Callable

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes import filling, fragmentation, retained
from caulk.diagnosis.growth.buffers import are_one_buffer
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.record.census import ITEMS, KEY, UNNAMED, Place


def join_parts_of_a_buffer(data: ProcessData, labels: list[Label]) -> list[Label]:
    """A buffer has many arrays, and the user has one capacity to choose."""
    buffers: list[list[HolderComponent]] = []
    filled = [label for label in labels if label.kind == "filling" and label.holder]
    for label in filled:
        for part in label.components:
            assert isinstance(part, HolderComponent)
            same = [parts for parts in buffers if any(are_one_buffer(part, other) for other in parts)]
            buffers = [parts for parts in buffers if parts not in same]
            buffers.append([*(other for parts in same for other in parts), part])
    others = [label for label in labels if label not in filled]
    return others + [filling.label_buffer(data, parts) for parts in buffers]


def join_entries_of_a_table(data: ProcessData, labels: list[Label]) -> list[Label]:
    """A dict of metrics has a list for each, which one line fills. Each alone may be too small to state."""
    tables: dict[object, list[Label]] = {}
    for label in labels:
        if label.kind == "retained" and label.is_leak and label.holder:
            if label.holder.holder.latest.edge in (KEY, ITEMS) and label.holder.holder.latest.items:
                tables.setdefault(label.holder.holder.parent, []).append(label)
    joined = [
        entries for entries in map(_filled_alike, tables.values()) if len(entries) >= thresholds.MIN_TABLE_ENTRIES
    ]
    others = [label for label in labels if not any(label in entries for entries in joined)]
    return others + [retained.label_table(data, entries) for entries in joined]


def _filled_alike(entries: list[Label]) -> list[Label]:
    """The most entries that one line fills, if they are enough, and those that are too small to have a sure line."""
    small = [entry for entry in entries if entry.growth < thresholds.MIN_FINDING_BYTES]
    by_line: dict[object, list[Label]] = {}
    for entry in entries:
        if entry not in small and (line := entry.finding.stored_at or entry.line):
            by_line.setdefault((line.file, line.line), []).append(entry)
    most = max(by_line.values(), key=len, default=[])
    return [*most, *small] if len(most) >= thresholds.MIN_TABLE_ENTRIES else small


def fold_in_side_effects(data: ProcessData, labels: list[Label]) -> list[Label]:
    """A small leak from the same line as a much larger one is its index or its cache, and has the same fix."""
    leaks = [label for label in labels if label.kind == "retained" and label.is_leak and label.holder and label.line]
    largest: dict[object, Label] = {}
    kept = [label for label in labels if label not in leaks]
    for label in sorted(leaks, key=lambda label: -label.slope):
        main = largest.setdefault(label.line, label)
        if main is not label and label.slope < thresholds.MINOR_GROWER_SHARE * main.slope:
            largest[label.line] = main.joined_by(label.components)
        elif main is not label:
            kept.append(label)
    return kept + list(largest.values())


def fold_in_what_graphs_hold(data: ProcessData, labels: list[Label]) -> list[Label]:
    """A graph keeps Python objects that only C refers to, as a checkpoint's inputs. They go when the graph does."""
    for graphs in [label for label in labels if label.kind == "autograd" and label.holder]:
        lines = {graphs.line, *(graphs.holder.graph_lines if graphs.holder else ())} - {None}
        held = [label for label in labels if _is_held_by_c(label) and lines & _lines_and_callers(data, label)]
        if held:
            joined = graphs.joined_by([component for label in held for component in label.components])
            labels = [joined if label is graphs else label for label in labels if label not in held]
    return labels


def _is_held_by_c(label: Label) -> bool:
    holder = label.holder if label.kind == "retained" else None
    return holder is not None and holder.holder.lineage[0].latest.edge == UNNAMED


def _lines_and_callers(data: ProcessData, label: Label) -> set[Place]:
    return {label.line, *data.sites.callers[label.line]} if label.line else set()


def join_slack_and_its_pin(data: ProcessData, labels: list[Label]) -> list[Label]:
    """Free heap that growing blocks keep from reuse is a part of their cost, unless it dwarfs them."""
    slack = next((label for label in labels if label.kind == "fragmentation"), None)
    if slack is None:
        return labels
    others = [label for label in labels if label is not slack]
    pin = fragmentation.likeliest_pin(data, (label for label in others if not label.has_own_evidence))
    live, rest = pin.growth if pin else 0, [label for label in others if label is not pin]
    filled = sum(holder.trend.growth for holder in data.holders if holder.bound and not holder.grows)  # now full
    stands_alone = slack.growth >= max(fragmentation.least_bytes(data), live, filled)
    if pin is None:
        return labels if stands_alone else others
    if pin.is_leak and (slack.growth < thresholds.DOMINANT_SLACK_RATIO * live or pin.kind != "retained"):
        return [*rest, _with_slack(pin, slack)] if slack.growth > thresholds.MIN_SLACK_TO_LEAK_RATIO * live else others
    if pin.kind == "filling" and (not stands_alone or slack.growth < thresholds.DOMINANT_SLACK_RATIO * live):
        is_large = slack.growth >= max(fragmentation.least_bytes(data), thresholds.SEPARATE_SLACK_RATIO * live)
        if is_large and pin.holder and pin.finding.bytes_to_come:
            return [*others, fragmentation.beside_a_buffer(data, slack, pin)]
        return [*rest, _with_slack(pin, slack)]
    if not stands_alone:
        return others
    if not pin.holder:
        return labels
    named = fragmentation.named_after(data, slack, pin)
    return [*rest, named.joined_by(pin.components)] if pin.is_leak else [*others, named]


def _with_slack(pin: Label, slack: Label) -> Label:
    evidence = f"These blocks also keep freed memory from being reused, which adds {units.size(slack.growth)}."
    return pin.joined_by(slack.components).saying(evidence)


MERGES: tuple[Callable[[ProcessData, list[Label]], list[Label]], ...] = (
    join_parts_of_a_buffer,
    join_entries_of_a_table,
    fold_in_side_effects,
    fold_in_what_graphs_hold,
    join_slack_and_its_pin,
)
