"""A comparison of two runs, as text and as JSON."""

import json
from collections.abc import Callable
from typing import Any

from caulk import units
from caulk.diagnosis.compare import (
    BETTER,
    INCONCLUSIVE,
    SAME,
    WORSE,
    Comparison,
    Difference,
    Pair,
    growth,
    has_failed,
)
from caulk.diagnosis.verdict import Verdict
from caulk.report import kinds
from caulk.report.as_json import SCHEMA, finding_of
from caulk.report.figures import placed, sites
from caulk.report.summary import rate
from caulk.report.terminal import wrapped
from caulk.text import LABEL_WIDTH, printable

_HEADLINES = {WORSE: "B is worse.", BETTER: "B is better.", SAME: "No change in memory.", INCONCLUSIVE: "Inconclusive."}
_MOST_DIFFERENCES = 20


def _state(pair: Pair) -> str:
    return "new" if not pair.before else "gone" if not pair.after else "same" if pair.direction == SAME else "changed"


def as_text(comparison: Comparison, names: tuple[str, str]) -> str:
    lines = [*wrapped(" ".join([_HEADLINES[comparison.result], *dict.fromkeys(comparison.reasons)])), ""]
    lines += [f"A  {names[0]}", f"B  {names[1]}", "", *_table(comparison), ""]
    for pair in comparison.pairs:
        lines += [*_pair(pair), ""]
    return "".join(f"{printable(line)}\n" for line in (*lines, *_differences(comparison)))


def _table(comparison: Comparison) -> list[str]:
    sides = comparison.before, comparison.after
    unit, field = ("step", "bytes_per_step") if all(side.steps for side in sides) else ("second", "bytes_per_second")
    rows: list[tuple[str, Callable[[Verdict], Any], Callable[[Any], str]]] = [
        ("Verdict", lambda side: side.verdict, str),
        ("Ended", lambda side: _end(side) if set(map(_end, sides)) != {"exited"} else None, str),
        (f"Growth per {unit}", lambda side: growth(side, field), units.size),
        ("  of it, leaks", lambda side: growth(side, field, leaks_only=True), units.size),
        ("Typical memory", lambda side: side.usual_bytes, units.size),
        ("Peak memory", lambda side: side.peak_bytes, units.size),
        ("Levels off at", lambda side: side.forecast.plateau_bytes, units.size),
        ("Steps per second", lambda side: side.steps_per_second, units.count),
        ("Steps", lambda side: side.steps, units.count),
        ("Time", lambda side: side.seconds, units.duration),
    ]
    table = [("", "A", "B")]
    for label, read, show in rows:
        first, second = ("-" if read(side) is None else show(read(side)) for side in sides)
        if (first, second) != ("-", "-"):
            table.append((label, first, second))
    return [f"{label:{LABEL_WIDTH}}{first:16}{second}" for label, first, second in table]


def _end(verdict: Verdict) -> str:
    return f"status {verdict.status}" if has_failed(verdict) else "exited" if verdict.interrupted else verdict.ended


def _pair(pair: Pair) -> list[str]:
    finding = pair.after or pair.before
    assert finding
    severities = " -> ".join(dict.fromkeys(side.stated_severity for side in pair[:2] if side))
    state, cost = _state(pair), rate(finding)
    if pair.before and pair.after and state == "changed":
        cost = f"was {rate(pair.before)}, now {cost}"
    label = state.upper() if pair.direction == WORSE else state
    lines = wrapped(f"{label}  {severities}  {finding.kind}  {cost}")
    lines += wrapped(kinds.meaning(finding), indent=3)
    lines += [f"   {site.verb} at".ljust(LABEL_WIDTH) + placed(site) for site in sites(finding)]
    return lines + wrapped(finding.shown_holder or "", "Held by", LABEL_WIDTH)


def _differences(comparison: Comparison) -> list[str]:
    shown = [difference for difference in comparison.differences if difference.in_use][:_MOST_DIFFERENCES]
    width = max((len(difference.name) for difference in shown), default=0)
    lines = ["What differs, from A to B"] if shown else []
    lines += [f"   {difference.name:{width}}  {_change(difference)}" for difference in shown]
    if hidden := len(comparison.differences) - len(shown):
        unused = all(not entry.in_use for entry in comparison.differences if entry not in shown)
        what = f"package{'s' if hidden > 1 else ''} that neither run imported" if unused else "more"
        lines.append(f"--json {'also ' if shown else ''}lists the difference in {hidden} {what}.")
    unknown = [
        name for name, side in zip("AB", (comparison.before, comparison.after), strict=True) if not side.setup.packages
    ]
    if unknown:
        return [*lines, f"The packages of {' and '.join(unknown)} were not recorded, so they cannot be compared."]
    return lines or ["The packages, the memory settings and the Python version are the same."]


def _change(difference: Difference) -> str:
    absent = "not set" if difference.what == "setting" else "not installed"
    return " -> ".join(absent if value is None else value for value in (difference.before, difference.after))


def as_dict(comparison: Comparison, names: tuple[str, str]) -> dict[str, Any]:
    findings: dict[str, list[Any]] = {state: [] for state in ("new", "gone", "changed", "same")}
    for pair in comparison.pairs:
        first, second = (finding and finding_of(finding) for finding in pair[:2])
        both = {"a": first, "b": second, "direction": pair.direction}
        findings[_state(pair)].append(both if first and second else first or second)
    return {
        "schema": SCHEMA,
        "result": comparison.result,
        "reasons": comparison.reasons,
        "a": _side(comparison.before, names[0]),
        "b": _side(comparison.after, names[1]),
        "findings": findings,
        "differences": [
            {"what": what, "name": name, "a": first, "b": second, "in_use": in_use}
            for what, name, first, second, in_use in comparison.differences
        ],
    }


def as_json(comparison: Comparison, names: tuple[str, str]) -> str:
    return json.dumps(as_dict(comparison, names), indent=2) + "\n"


def _side(verdict: Verdict, name: str) -> dict[str, Any]:
    return {
        "run": name,
        **{field: getattr(verdict, field) for field in ("verdict", "ended", "seconds", "steps", "steps_per_second")},
        "usual_bytes": verdict.usual_bytes,
        "peak_bytes": verdict.peak_bytes,
        "plateau_bytes": verdict.forecast.plateau_bytes,
        "growth_bytes_per_step": growth(verdict, "bytes_per_step"),
        "growth_bytes_per_second": growth(verdict, "bytes_per_second"),
        "leak_bytes_per_step": growth(verdict, "bytes_per_step", leaks_only=True),
        "leak_bytes_per_second": growth(verdict, "bytes_per_second", leaks_only=True),
    }
