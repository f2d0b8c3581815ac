"""The rules by which several labels become one finding. Each takes the labels of one process, and returns them anew."""

from collections.abc import Callable

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes import filling, fragmentation
from caulk.diagnosis.growth.buffers import are_one_buffer
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData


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
    evidence = f"The free heap that these blocks keep from reuse adds {units.size(slack.growth)}."
    return pin.joined_by(slack.components).saying(evidence)


MERGES: tuple[Callable[[ProcessData, list[Label]], list[Label]], ...] = (
    join_parts_of_a_buffer,
    fold_in_side_effects,
    join_slack_and_its_pin,
)
