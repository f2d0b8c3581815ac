"""The reference cycles in a process's garbage, and the collections that free it."""

from collections import Counter
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.cleanup_calls import COLLECT
from caulk.diagnosis.growth.largest import locate
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import Link, Site
from caulk.record.census import ATTRIBUTE, BEFORE_COLLECT, CLOSURE, INDEX, Closer
from caulk.record.run import Process


def is_kept_down_by_calls(run: RunData, data: ProcessData) -> bool:
    """Whether the garbage that the censuses find is only waiting for the next of frequent calls of gc.collect()."""
    most = max(data.garbage.series[data.window.start :]) if data.garbage else 0
    return any(
        calls.call == COLLECT
        and data.process in calls.processes
        and calls.most_calls >= max(len(data.window.judged), thresholds.MIN_CLEANUP_CALLS)
        and 0 < most <= thresholds.MAX_WAITING_GARBAGE_RATIO * calls.freed_each
        for calls in run.cleanup_calls
    )


class Collected(NamedTuple):
    evidence: list[str]
    fix: str
    site: Site | None = None
    path: tuple[Link, ...] = ()
    ends_trials: bool = False  # closed envs or collectors are in it


def before_collections(run: RunData, process: Process) -> Collected:
    """The garbage that the program's or the governor's collections free, from the censuses just before some."""
    censuses = run.record.censuses.get(process.number, [])
    moments = [run.snapshot(process, census) for census in censuses if census.trigger == BEFORE_COLLECT]
    waiting = {data: data.garbage.holder for data in moments if data.garbage and data.garbage.holder.children}
    if not waiting:
        return Collected([], "Break the reference cycles among these objects.")
    # The latest that has its share: an early one may be set-up's, and one may have come just after a collection.
    most = max(garbage.total("bytes")[0] for garbage in waiting.values())
    data = [
        data
        for data, garbage in waiting.items()
        if garbage.total("bytes")[0] >= thresholds.NEGLIGIBLE_GARBAGE_SHARE * most
    ][-1]
    start = heaviest_garbage(waiting[data])
    return Collected(*describe_cycle(data, start), *locate(data, start), bool(waiting[data].total("closed")[0]))


def heaviest_garbage(root: Holder) -> Holder:
    return max(root.children.values(), key=lambda child: max(child.total("bytes")), default=root)


def describe_cycle(data: ProcessData, start: Holder) -> tuple[list[str], str]:
    """The evidence and the fix for the cycle that begins at `start`."""
    name, (loop, reference) = paths.short_type(start.latest), _closing_reference(data, start) or (None, None)
    evidence = [f"The cycle: {loop} is the {name} itself."] if loop else []
    if loop and not reference:
        evidence = [f"The cycle: {loop} keeps a library's function, whose closure has the {name} itself."]
    header = data.record.header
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


def _closing_reference(data: ProcessData, start: Holder) -> tuple[str, str | None] | None:
    """The way round the cycle, and the reference to change. There is none if a library's closure ends the way."""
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
    # The last attribute that is the user's own to change: not a bound method's __self__.
    for edge, name, owner in reversed(steps):
        if edge == ATTRIBUTE and not name.startswith("__") and owner:
            return loop, f"{paths.short_type(owner.latest)}.{name}"
    return loop, None if is_hidden else loop
