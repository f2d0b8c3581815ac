"""What closes a reference cycle, on which line, and whose code that is."""

import dataclasses
import statistics
from collections import Counter
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import library_advice, packages
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import stores_of
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import Finding, Library, Site
from caulk.record.census import ADDS, ATTRIBUTE, CLOSURE, INDEX, OWN, RECYCLED, Closer, Place, Recursion, Store


class Cycle(NamedTuple):
    evidence: list[str]
    fix: str
    made_at: Site | None = None
    library: Library | None = None  # that makes it

    def told_in(self, finding: Finding) -> Finding:
        return dataclasses.replace(finding, stored_at=self.made_at, library=self.library)


class _Reference(NamedTuple):
    """An attribute on the way round a cycle."""

    name: str  # with its class
    stores: list[Store]  # the lines that may set it, or add to it


def describe_cycle(data: ProcessData, start: Holder) -> Cycle:
    """The cycle that begins at `start`, or that keeps it."""
    name, (loop, references) = paths.short_type(start.latest), _way_round(data, start) or (None, [])
    recursion = _recursion_behind(data, start)
    is_its_own = recursion and recursion.keeps == start.latest.type
    if recursion and not references and (is_its_own or not loop or not start.latest.detail):
        return _of_a_recursion(data, start, recursion)
    evidence = [f"The cycle: {loop} is the {name} itself."] if loop else []
    if loop and not references:
        evidence = [f"The cycle: {loop} keeps a library's function, whose closure has the {name} itself."]
    users = [reference for reference in references if any(store.user for store in reference.stores)]
    if not users and (library := _librarys(data, start, references)):
        return Cycle(evidence, _for_a_librarys(data, start, library), library=library)
    if not references:
        fix = (
            "Break the cycle when its objects are done with, by clearing one of its references or making it a weakref."
        )
        return Cycle(evidence, fix)
    reference = (users or references)[-1]
    fix = (
        f"{reference.name} closes the cycle. Keep only what is needed in its place, make it a weakref, or set it to "
        "None when the object is done with."
    )
    lines = [store.place for store in reference.stores if store.user]
    return Cycle(evidence, fix, _site(data, lines[0], is_likely=len(lines) > 1) if lines else None)


def _site(data: ProcessData, place: Place | None, is_likely: bool) -> Site | None:
    site = data.builder.site(place, "Cycle")
    return site and dataclasses.replace(site, is_likely=is_likely)


def _librarys(data: ProcessData, start: Holder, references: list[_Reference]) -> Library | None:
    """The library whose cycle it is, given that no line of the user's was found to set one of its references."""
    header = data.record.header
    places = [store.place for reference in reversed(references) for store in reference.stores]
    if library := next(iter(packages.libraries_in(header, places)), None):
        return library
    was_looked_for = any(census.stores for census in data.window.moments)  # not in older records
    if was_looked_for or not references or "._" in references[-1].name:
        return packages.library_of_module(header, start.latest.detail)
    return None


def _for_a_librarys(data: ProcessData, start: Holder, library: Library) -> str:
    header = data.record.header
    fix = (
        f"The cycle is {library.package}'s own. To have its garbage collected in time, use `caulk run --fix`, or call "
        f"gc.collect() every few updates. {library_advice.other_releases(header, library)}"
    )
    making = data.sites.heaviest_stack(start.subtree(), OWN, RECYCLED)
    caller = packages.library_behind(header, making[::-1])
    if caller and caller.package != library.package:
        fix += f" The fix may be in {caller.package}, which uses it: `{library_advice.bisect_line(header, caller)}`."
    return fix


def _recursion_behind(data: ProcessData, start: Holder) -> Recursion | None:
    """The nested function that closes over objects like `start`, or else whose number rises and falls with theirs."""
    objects, size = start.own("objects"), start.total("bytes")
    fullest = max(range(len(size)), key=size.__getitem__)
    found = [
        recursion
        for recursion in data.window.moments[fullest].recursions
        if recursion.objects >= thresholds.MIN_RECURSIONS_PER_OBJECT * objects[fullest]
        and (recursion.keeps == start.latest.type != "function" or _moves_with(data, recursion, size))
    ]
    return max(found, key=lambda recursion: (recursion.keeps == start.latest.type, recursion.objects), default=None)


def _moves_with(data: ProcessData, recursion: Recursion, sizes: list[float]) -> bool:
    counts = [
        max((other.objects for other in census.recursions if other.place == recursion.place), default=0)
        for census in data.window.moments
    ]
    if min(len(set(counts)), len(set(sizes))) < thresholds.MIN_DISTINCT_SIZES:
        return not data.window.span() and bool(recursion.user)  # in one census, only the user's is likely enough
    return statistics.correlation(counts, sizes) > thresholds.MIN_GARBAGE_CORRELATION


def _of_a_recursion(data: ProcessData, start: Holder, recursion: Recursion) -> Cycle:
    function, kept = recursion.place.function, recursion.keeps.rpartition(".")[2]
    evidence = [f"The cycle: the nested function {function}() calls itself, so its closure has it and the {kept}."]
    if recursion.is_its_attribute:
        evidence = [f"The cycle: the {kept} keeps the nested function {function}(), whose closure has the {kept}."]
    if library := packages.library_at(data.record.header, recursion.place):
        made_at = _site(data, recursion.call, is_likely=True)
        return Cycle(evidence, _for_a_librarys(data, start, library), made_at, library)
    if not recursion.user:
        return Cycle(evidence, "The standard library makes this cycle: use `caulk run --fix`, which collects it.")
    fix = f"Define {function}() at the top level of its file, and pass it what it now closes over."
    return Cycle(evidence, fix, _site(data, recursion.place, is_likely=False))


def _way_round(data: ProcessData, start: Holder) -> tuple[str, list[_Reference]] | None:
    """The way round the cycle, and the attributes on it that could be changed."""
    counts: Counter[tuple[Holder, Closer]] = Counter()
    for census, holders in zip(data.window.moments, data.tree.by_number, strict=True):
        for closer in census.closers:
            if start in holders[closer.node - 1].lineage:
                counts[holders[closer.node - 1], closer._replace(node=0, times=0)] += closer.times
    if not counts:
        return None
    source, closer = counts.most_common(1)[0][0]
    steps = [(link.latest.edge, link.latest.name, link.parent) for link in source.lineage[2:]]
    is_hidden = closer.edge in (CLOSURE, INDEX) and not closer.name  # records before format 3 have the second
    if not is_hidden:
        steps.append((closer.edge, closer.name, source))
    loop = paths.short_type(start.latest) + "".join(paths.step_text(edge, name) for edge, name, _ in steps)
    references = [
        _Reference(f"{paths.short_type(owner.latest)}.{name}", _lines_of(data, owner, name))
        for edge, name, owner in steps
        if edge == ATTRIBUTE and not name.startswith("__") and owner  # a bound method's __self__ is nobody's to change
    ]
    return loop, references or ([] if is_hidden or _recursion_behind(data, start) else [_Reference(loop, [])])


def _lines_of(data: ProcessData, owner: Holder, attribute: str) -> list[Store]:
    container = owner.children.get((ATTRIBUTE, attribute))
    adding = [store for store in stores_of(data, container) if store.how == ADDS] if container else []
    return adding or stores_of(data, owner, attribute)
