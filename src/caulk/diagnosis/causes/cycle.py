"""Garbage in reference cycles piles up, waiting for a full collection."""

import itertools
import statistics
from collections import Counter
from typing import NamedTuple

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.case import Case, Claim
from caulk.diagnosis.holders import Holder
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.largest import locate
from caulk.diagnosis.verdict import Link, Site
from caulk.record.census import ATTRIBUTE, BEFORE_COLLECT, CLOSURE, INDEX, Closer
from caulk.record.run import Process

_LEAST_PILE = 32e6  # less is the ordinary wait for a young collection
_LEAST_GROWTH = 8e6  # if it is never collected
_ONE_OFF = 2
_LARGE_OBJECT = 8e6


def examine(case: Case) -> None:
    window = case.window
    if case.garbage is None:
        return
    series = case.garbage.series(case.lines)
    judged = series[window.start :]
    gains = [
        (high - low, right - left)
        for (low, high), (left, right) in zip(itertools.pairwise(judged), itertools.pairwise(window.xs), strict=True)
        if high - low > max(judged) / 100 and right > left
    ]
    trend = window.rise(series, _LEAST_GROWTH)
    piles = sum(size >= _LEAST_PILE for size in judged) >= 2 and sum(gain for gain, _ in gains) >= _LEAST_PILE
    if not trend and not (piles and len(gains) >= 2):
        return
    start = heaviest_garbage(case.garbage.holder)
    if not trend and len(gains) <= _ONE_OFF and any(max(member.own("closed")) for member in start.subtree()):
        return  # one or two closed collectors are `unreleased`
    members = list(start.subtree())
    loop, fix = describe_cycle(case, start)
    if max(start.total("bytes")) >= _LARGE_OBJECT * max(start.own("objects")) and max(start.total("closed")):
        fix = f"Call gc.collect() once after each {naming.short_type(start.latest)} is dropped, as at a trial's end."
    evidence = [f"Up to {units.size(max(series))} was unreachable, and waiting for the garbage collector.", *loop]
    case.claims.append(
        Claim(
            "cycle",
            series,
            trend.slope if trend else statistics.median(gain / width for gain, width in gains),
            fix,
            evidence,
            line=case.lines.blame(members, case.garbage.native_lines),
            path=naming.path_of(start, naming.heaviest_below(window, start, members)),
            accumulates=trend is not None,
        )
    )


class Collected(NamedTuple):
    evidence: list[str]
    fix: str
    site: Site | None = None
    path: tuple[Link, ...] = ()
    ends_trials: bool = False  # closed envs or collectors are in it


def before_collections(inquiry: Inquiry, process: Process) -> Collected:
    """The garbage that the program's or the governor's collections free, from the censuses just before some."""
    censuses = inquiry.record.censuses.get(process.number, [])
    moments = [inquiry.snapshot(process, census) for census in censuses if census.trigger == BEFORE_COLLECT]
    piles = {case: case.garbage.holder for case in moments if case.garbage and case.garbage.holder.children}
    if not piles:
        return Collected([], "Break the reference cycles among these objects.")
    # The latest that has its share: an early one may be set-up's, and one may have come just after a collection.
    most = max(pile.total("bytes")[0] for pile in piles.values())
    case = [case for case, pile in piles.items() if pile.total("bytes")[0] >= most / 100][-1]
    start = heaviest_garbage(piles[case])
    return Collected(*describe_cycle(case, start), *locate(case, start), bool(piles[case].total("closed")[0]))


def heaviest_garbage(root: Holder) -> Holder:
    return max(root.children.values(), key=lambda child: max(child.total("bytes")), default=root)


def describe_cycle(case: Case, start: Holder) -> tuple[list[str], str]:
    """Evidence, and a fix."""
    name, (loop, reference) = naming.short_type(start.latest), _closing_reference(case, start) or (None, None)
    evidence = [f"The cycle: {loop} is the {name} itself."] if loop else []
    if loop and not reference:
        evidence = [f"The cycle: {loop} has a library's function whose closure is the {name} itself."]
    header = case.scene.record.header
    package = header.imported.get(start.latest.detail.partition(".")[0])
    if package and (not reference or reference.startswith(f"{name}._")):
        return [*evidence, f"{name} is from {package} {header.packages.get(package, '')}."], (
            f"The cycle is {package}'s own. Try a newer release of it or of the library that calls it (`caulk bisect` "
            "finds one), or have the garbage collected in time with `caulk run --fix`."
        )
    if not reference:
        return evidence, (
            "Break the cycle when its objects are done with, by clearing one of its references or making it a weakref."
        )
    return evidence, (
        f"{reference} closes the cycle. Keep only what is needed in its place, make it a weakref, or set it to None "
        "when the object is done with."
    )


def _closing_reference(case: Case, start: Holder) -> tuple[str, str | None] | None:
    """The way round the cycle, and the reference to change. There is none if a library's closure ends the way."""
    counts: Counter[tuple[Holder, Closer]] = Counter()
    for census, holders in zip(case.window.censuses, case.forest.by_number, strict=True):
        for closer in census.closers:
            if start in holders[closer.node - 1].lineage:
                counts[holders[closer.node - 1], closer._replace(node=0, times=0)] += closer.times
    if not counts:
        return None
    source, closer = counts.most_common(1)[0][0]
    steps = [(link.latest.edge, link.latest.name, link.parent) for link in source.lineage[2:]]
    is_hidden = closer.edge in (CLOSURE, INDEX) and not closer.name  # records before format 3 have the second
    steps += [(closer.edge, closer.name, source)] * (not is_hidden)
    loop = naming.short_type(start.latest) + "".join(naming.step_text(edge, name) for edge, name, _ in steps)
    # The last attribute that is the user's own to change: not a bound method's __self__.
    for edge, name, owner in reversed(steps):
        if edge == ATTRIBUTE and not name.startswith("__") and owner:
            return loop, f"{naming.short_type(owner.latest)}.{name}"
    return loop, None if is_hidden else loop
