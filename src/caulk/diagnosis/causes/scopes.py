"""A `caulk.scope` that is never closed, or one that owns more and more."""

import dataclasses
import math
import signal
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.verdict import LEAK, NOTE
from caulk.record.census import Place
from caulk.record.run import Event, Process

_TYPE = "scope"
_CLOSE_IT = "Open it in a `with` statement, or call close() on it."
_NEST_IT = (
    "Give each step or episode a scope of its own inside this one, and pass to keep() only what must last: what a "
    "scope keeps, its parent owns."
)


def examine(run: RunData) -> Iterator[Label]:
    lines: dict[tuple[int, Place | None], dict[str, list[Event]]] = {}
    for event in run.events("scope"):
        lines.setdefault((event.process, line_of(event.stack)), {}).setdefault(event.facts["name"], []).append(event)
    for (number, line), series in lines.items():
        process = run.processes[number]
        if streak := _lasting_streak(run, process, series.get("open", [])):
            what = "Scopes from this line that were never closed"
            yield _label(run, process, line, "handles", what, streak, _CLOSE_IT)
        elif streak := _lasting_streak(run, process, series.get("owns", [])):
            yield _label(run, process, line, "retained", "The things that this scope owns", streak, _NEST_IT)
        elif left := series.get("left") or series.get("dropped"):
            count, header = left[-1].facts["count"], run.record.header
            if count == 1 and (header.interrupted or header.status == -signal.SIGINT) and "dropped" not in series:
                continue  # Ctrl-C can come even between `with` and its block
            which = f"{units.count(count)} scopes from this line were" if count > 1 else "This scope was"
            evidence, site = [f"{which} never closed. {_CLOSE_IT}"], run.builder.site(line, "Opened")
            yield Label(
                run.builder.finding("handles", NOTE, process, evidence, _CLOSE_IT, site, summary="an unclosed scope")
            )


def _lasting_streak(run: RunData, process: Process, events: list[Event]) -> list[Event] | None:
    """The events of a growth that went on through most of the loop, if there is one."""
    streaks: dict[int, list[Event]] = {}
    for event in events:
        streaks.setdefault(event.facts["spell"], []).append(event)
    data = run.data_of(process)
    began, end = (data.window.moments[0].time, data.window.moments[-1].time) if data else (0, 0)
    for streak in streaks.values() if data else ():
        first, last = streak[0].time, streak[-1].time
        if len(streak) >= thresholds.MIN_SCOPE_EVENTS and last - first >= thresholds.MIN_SCOPE_STREAK_SHARE * (
            end - began
        ):
            if last >= began + thresholds.MIN_SCOPE_END_SHARE * (end - began):
                return streak
    return None


def _label(
    run: RunData, process: Process, line: Place | None, kind: str, what: str, streak: list[Event], fix: str
) -> Label:
    data, first, last = run.data_of(process), streak[0].facts["count"], streak[-1].facts["count"]
    assert data
    growers = _with_more_scopes(data) if kind == "handles" else _with_about(data, last)
    evidence = [f"{what} went from {units.count(first)} to {units.count(last)}."]
    path = paths.path_of(growers[0].holder, data.below(growers[0])) if growers else ()
    for made, _ in filter(None, [data.sites.blame(grower.members, grower.native_lines) for grower in growers[:1]]):
        if made != line:
            evidence.append(f"Most of the memory was allocated at {run.builder.where(made)}.")
    site = run.builder.site(line, "Opened")
    summary = "" if growers else "scopes that are never closed" if kind == "handles" else "a scope that keeps growing"
    finding = run.builder.finding(kind, LEAK if growers else NOTE, process, evidence, fix, site, summary=summary)
    return Label(dataclasses.replace(finding, path=path), data, tuple(growers), has_own_evidence=True)


def _with_more_scopes(data: ProcessData) -> list[HolderComponent]:
    """The growers that gain scopes, the nearest to a root first.

    A chain of scopes is reached from both its ends, and so is several growers.
    """

    def scopes(grower: HolderComponent) -> float:
        return sum(
            data.window.change(member.own("objects")) for member in grower.members if member.latest.type == _TYPE
        )

    return sorted(filter(scopes, data.growers), key=lambda grower: len(grower.holder.lineage))


def _with_about(data: ProcessData, count: int) -> list[HolderComponent]:
    """The grower with the scope that owns about `count` things.

    The census knows a scope by its type, and not by its line, so the number that it owns tells two apart.
    """
    distances = {
        grower: abs(math.log(member.latest.items / count))
        for grower in data.growers
        for member in grower.members
        if member.parent and (member.parent.latest.type, member.latest.name) == (_TYPE, "_owned")
        if count / thresholds.SCOPE_COUNT_RATIO < member.latest.items < thresholds.SCOPE_COUNT_RATIO * count
    }
    return sorted(distances, key=distances.__getitem__)[:1]
