"""A `caulk.scope` that is never closed, or one that owns more and more."""

import dataclasses
import math
import signal

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.case import Case
from caulk.diagnosis.growers import Grower
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.scene import line_of
from caulk.diagnosis.verdict import LEAK, NOTE
from caulk.record.census import Place
from caulk.record.run import Event, Process

_TYPE = "scope"
_LATE = 0.7  # of the process's loop: it must still have grown by then
_LASTING = 0.4  # of the same, which one spell of growth must cover
_FEWEST_EVENTS = 3
_CLOSE_IT = "Open it in a `with` statement, or call close() on it."
_NEST_IT = (
    "Give each step or episode a scope of its own inside this one, and pass to keep() only what must last: what a "
    "scope keeps, its parent owns."
)


def examine(inquiry: Inquiry) -> None:
    lines: dict[tuple[int, Place | None], dict[str, list[Event]]] = {}
    for event in inquiry.events("scope"):
        lines.setdefault((event.process, line_of(event.stack)), {}).setdefault(event.facts["name"], []).append(event)
    for (number, line), series in lines.items():
        process = inquiry.scene.processes[number]
        if spell := _lasting_spell(inquiry, process, series.get("open", [])):
            _state(inquiry, process, line, "handles", "Scopes from this line that were never closed", spell, _CLOSE_IT)
        elif spell := _lasting_spell(inquiry, process, series.get("owns", [])):
            _state(inquiry, process, line, "retained", "The things that this scope owns", spell, _NEST_IT)
        elif left := series.get("left") or series.get("dropped"):
            count, header = left[-1].facts["count"], inquiry.record.header
            if count == 1 and (header.interrupted or header.status == -signal.SIGINT) and "dropped" not in series:
                continue  # Ctrl-C can come even between `with` and its block
            which = f"{units.count(count)} scopes from this line were" if count > 1 else "This scope was"
            evidence, site = [f"{which} never closed. {_CLOSE_IT}"], inquiry.scene.site(line, "Opened")
            inquiry.findings.append(
                inquiry.scene.finding("handles", NOTE, process, evidence, _CLOSE_IT, site, summary="an unclosed scope")
            )


def _lasting_spell(inquiry: Inquiry, process: Process, events: list[Event]) -> list[Event] | None:
    """Growth that went on through most of the loop. A scope for each episode has a new spell each time."""
    spells: dict[int, list[Event]] = {}
    for event in events:
        spells.setdefault(event.facts["spell"], []).append(event)
    case = inquiry.case_of(process)
    began, end = (case.window.censuses[0].time, case.window.censuses[-1].time) if case else (0, 0)
    for spell in spells.values() if case else ():
        first, last = spell[0].time, spell[-1].time
        if len(spell) >= _FEWEST_EVENTS and last - first >= _LASTING * (end - began):
            if last >= began + _LATE * (end - began):
                return spell
    return None


def _state(
    inquiry: Inquiry, process: Process, line: Place | None, kind: str, what: str, spell: list[Event], fix: str
) -> None:
    case, first, last = inquiry.case_of(process), spell[0].facts["count"], spell[-1].facts["count"]
    assert case
    growers = _with_more_scopes(case) if kind == "handles" else _with_about(case, last)
    evidence = [f"{what} went from {units.count(first)} to {units.count(last)}."]
    path = naming.path_of(growers[0].holder, case.below(growers[0])) if growers else ()
    for made, _ in filter(None, [case.lines.blame(grower.members, grower.native_lines) for grower in growers[:1]]):
        evidence += [f"Most of the memory was allocated at {inquiry.scene.where(made)}."] * (made != line)
    site = inquiry.scene.site(line, "Opened")
    summary = "" if growers else "scopes that are never closed" if kind == "handles" else "a scope that keeps growing"
    finding = inquiry.scene.finding(kind, LEAK if growers else NOTE, process, evidence, fix, site, summary=summary)
    claim = case.absorb(kind, growers, [], with_slack=False)
    inquiry.findings.append(dataclasses.replace(case.with_rates(finding, claim), path=path))


def _with_more_scopes(case: Case) -> list[Grower]:
    """A chain of scopes is reached from both its ends, and so is several growers."""

    def scopes(grower: Grower) -> float:
        return sum(
            case.window.change(member.own("objects")) for member in grower.members if member.latest.type == _TYPE
        )

    return sorted(filter(scopes, case.growers), key=lambda grower: len(grower.holder.lineage))


def _with_about(case: Case, count: int) -> list[Grower]:
    """The census knows a scope by its type, and not by its line, so the number that it owns tells two apart."""
    distances = {
        grower: abs(math.log(member.latest.items / count))
        for grower in case.growers
        for member in grower.members
        if member.parent and (member.parent.latest.type, member.latest.name) == (_TYPE, "_owned")
        if count / 3 < member.latest.items < 3 * count
    }
    return sorted(distances, key=distances.__getitem__)[:1]
