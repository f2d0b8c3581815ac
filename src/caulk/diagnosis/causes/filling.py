"""Bounded growth: a buffer on its way to a known size."""

import dataclasses
from collections.abc import Iterator, Sequence

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.buffers import as_one, owner_of, users_name_for
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label, label_holder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import storing_in
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import NOTE, UNDECIDED, Inconclusive
from caulk.record.census import ITEMS


def examine(data: ProcessData) -> Iterator[Label]:
    for holder in data.holders:
        if holder.bound and (holder.grows or holder.trend.state == UNDECIDED or _fills_in_jumps(data, holder)):
            yield label_buffer(data, [holder])


def _fills_in_jumps(data: ProcessData, holder: HolderComponent) -> bool:
    """Whether much of a preallocated buffer was written, with more to come. Large pages make that a few jumps."""
    is_unfinished = holder.bound and holder.bound.preallocated and holder.bound.bytes_to_come
    return bool(is_unfinished) and data.window.change(holder.series) >= thresholds.MAX_FLAT_BYTES


def label_buffer(data: ProcessData, parts: Sequence[HolderComponent]) -> Label:
    """One label for the parts of one buffer, under the name that the user gave it."""
    parts = sorted(parts, key=lambda part: -part.series[-1])
    bounds = [part.bound for part in parts if part.bound]
    buffer = users_name_for([part.holder for part in parts])
    to_come = sum(bound.bytes_to_come for bound in bounds)
    end = units.size(sum(part.series[-1] for part in parts) + to_come)
    name = paths.variable(buffer)
    others = (paths.outermost(part.holder) for part in parts if buffer not in part.holder.lineage)
    evidence = f"{name} is {bounds[0].full:.0%} full, and will take {end} when full"
    if beside := list(dict.fromkeys(map(paths.variable, others))):
        evidence += f", together with {', '.join(beside[:3])}{' and more' if beside[3:] else ''}"
    evidence += "."
    label = label_holder(data, as_one(buffer, parts), "filling", None, [evidence], NOTE)
    first, *aliases = _fingerprints(data, parts)
    finding = dataclasses.replace(
        storing_in(data, parts[0]).told_in(label.finding),
        capacity=bounds[0].capacity,
        is_preallocated=bounds[0].preallocated,
        fingerprint=first,
        aliases=tuple(aliases),
    )
    label = dataclasses.replace(label, finding=finding, components=tuple(parts), is_slowing=False).ending_in(to_come)
    if to_come and any(_has_linked_items(data, part) for part in parts):
        reason = (
            f"Each item of {paths.variable(buffer)} refers to another. If that is an earlier one, evicting frees "
            "nothing: drop that reference, or check it with a capacity that it soon reaches."
        )
        return dataclasses.replace(label, inconclusive=Inconclusive(reason))
    return label


def _has_linked_items(data: ProcessData, part: HolderComponent) -> bool:
    items, holders = part.holder.children.get((ITEMS, "")), data.tree.by_number[-1]
    aliases = (alias for alias in data.window.moments[-1].aliases if alias.referrer == alias.node)
    linked = sum(alias.objects for alias in aliases if holders[alias.node - 1] is items)
    return items is not None and linked >= thresholds.MIN_LINKED_ITEMS_SHARE * items.latest.objects


def _fingerprints(data: ProcessData, parts: Sequence[HolderComponent]) -> tuple[str, ...]:
    """One for each object that owns some of the parts, as users have them under `ignore`, the largest first."""
    owners = [owner_of(part.holder) for part in parts]
    pairs = zip(parts, owners, strict=True)
    holders = dict.fromkeys(owner if owners.count(owner) > 1 else part.holder for part, owner in pairs)
    findings = (
        data.builder.finding(
            "filling", NOTE, data.process, (), None, path=paths.path_of(holder, []), memory=data.memory
        )
        for holder in holders
    )
    return tuple(finding.fingerprint for finding in findings)
