"""What the page's scripts draw, cut to a size that does not depend on the length or the width of the run."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from caulk import units
from caulk.diagnosis.charts.model import Branch, History, Holders, Mark, Outlook, Series, Stack, Trace, View
from caulk.diagnosis.verdict import HOST, Finding
from caulk.report import breakdown
from caulk.report.figures import where
from caulk.text import printable

# For the whole page, shared among its records.
_POINTS_OF_RUNS = 16_000
_POINTS_OF_VIEWS = 40_000
_POINTS_OF_FINDINGS = 20_000
_STACKED_FIGURES = 80_000
_VIEWS = 400
_BRANCHES = 10_000
_MARKS = 1500

_FEWEST_VIEWS = 8  # of each record
_LONGEST_NAME = 120

_Json = dict[str, Any]
_NEARLY_ALL = 0.97  # of the limit: a ceiling above this is labelled as the limit itself


def data_of(findings: Sequence[Finding], histories: Sequence[History]) -> _Json:
    each = max(min(_POINTS_OF_FINDINGS // max(len(findings) * len(histories), 1), 500), 4)
    return {
        "records": [_record(history, findings, len(histories)) for history in histories],
        "findings": [
            [
                {"record": index, "measure": _text(trace.measure), "isCount": trace.is_count}
                | _series(trace.series, each)
                for index, history in enumerate(histories)
                if (trace := _trace(history, finding, findings))
            ]
            for finding in findings
        ],
    }


def _trace(history: History, finding: Finding, findings: Sequence[Finding]) -> Trace | None:
    """A finding's curve in one record. A finding of several records may be on another card in each."""
    others = {other.memory.card for other in findings if other.fingerprint == finding.fingerprint}
    others.remove(finding.memory.card)
    traces = (trace for trace in history.traces if trace.fingerprint == finding.fingerprint)
    return next((trace for trace in traces if trace.memory.card not in others), None)


def _record(history: History, findings: Sequence[Finding], shares: int) -> _Json:
    blamed = {pid for finding in findings for pid in finding.pids}

    def rank(view: View) -> tuple[bool, bool, int]:
        return view.pid not in blamed, view.stack is None, -max(view.total.values)

    processes = sorted(history.processes, key=rank)[: max(_VIEWS // shares, _FEWEST_VIEWS)]
    views = [*history.devices, *sorted(processes, key=lambda view: view.number or 0)]
    points = max(min(_POINTS_OF_VIEWS // shares // max(len(views), 1), 2000), 8)
    stacked = sum(len(view.stack.parts) + 1 for view in views if view.stack)
    moments = max(_STACKED_FIGURES // shares // max(stacked, 1), 2)
    trees = [(index, tree) for index, view in enumerate(views, 1) for tree in view.holders if tree.roots]
    kept = _heaviest([tree for _, tree in trees], _BRANCHES // shares)
    marks = _some(history.marks, _MARKS // shares)
    first = next(filter(None, (_trace(history, finding, findings) for finding in findings)), None)
    card = first.memory.card if first else HOST.card

    def urgency(index: int) -> tuple[bool, int]:
        tree = trees[index][1]
        return tree.memory.card == card, sum(root.growth or 0 for root in tree.roots)

    return {
        "firstView": next(
            (index for index, view in enumerate(views, 1) if view.memory and view.memory.card == card), 0
        ),
        "firstTree": max(range(len(trees)), key=urgency, default=0),
        "steps": _series(history.steps, _POINTS_OF_RUNS // shares // 4),
        "views": [
            _view(history.whole, _POINTS_OF_RUNS // shares, max(moments, 200 // shares)),
            *(_view(view, points, moments) for view in views),
        ],
        "hiddenViews": len(history.processes) - len(processes),
        "trees": [
            {
                "view": index,
                "name": _text(tree.process + (f", {tree.memory.name}" if views[index - 1].memory else "")),
                "t": tree.seconds,
                "roots": _branches(tree.roots, kept),
            }
            for index, tree in trees
        ],
        "marks": [
            {
                "t": round(mark.seconds, 3),
                "kind": mark.kind,
                "text": _text(mark.text) + (f", at {_text(where(mark.site))}" if mark.site else ""),
                "process": mark.process,
            }
            for mark in marks
        ],
        "hiddenMarks": len(history.marks) - len(marks),
    }


def _view(view: View, points: int, moments: int) -> _Json:
    return {
        "name": _text(view.name),
        "measure": view.measure,
        "process": view.number,
        "isDevice": view.memory is not None,
        "total": _series(view.total, points),
        "stack": view.stack and _stack(view.stack, moments, view.memory is not None),
        "outlook": view.outlook and _outlook(view.outlook),
    }


def _series(series: Series, most: int) -> _Json:
    series = series.thinned(most)
    return {"t": [round(time, 3) for time in series.seconds], "v": series.values}


def _stack(stack: Stack, most: int, is_gpu: bool) -> _Json:
    last = len(stack.seconds) - 1
    indices = [*range(0, last, last // most + 1), last]
    return {
        "t": [round(stack.seconds[index], 3) for index in indices],
        "base": stack.base,
        "parts": [
            {"key": _text(name), "name": _text(breakdown.label(name, is_gpu)), "v": [sizes[index] for index in indices]}
            for name, sizes in stack.parts
        ],
    }


def _outlook(outlook: Outlook) -> _Json:
    forecast = outlook.forecast
    label = f"{units.limit(forecast.limit_bytes or 0, forecast.limit_source)} limit ({forecast.limit_source})"
    if outlook.ceiling is not None and outlook.ceiling < _NEARLY_ALL * (forecast.limit_bytes or 0):
        label = f"room for {units.size(outlook.ceiling)} of the {label}"
    return {
        "ceiling": outlook.ceiling,
        "label": _text(label),
        "course": _series(outlook.course, 100),
    }


def _weight(branch: Branch) -> float:
    return float("inf") if branch.kind else max(branch.bytes, 4 * abs(branch.growth or 0))


def _heaviest(trees: list[Holders], most: int) -> set[int]:
    """The ids of the branches to show: the heaviest of all the trees, each with the way to it."""
    order = itertools.count()
    waiting = [(-_weight(root), next(order), root) for tree in trees for root in tree.roots]
    heapq.heapify(waiting)
    kept: set[int] = set()
    while waiting and len(kept) < most:
        branch = heapq.heappop(waiting)[2]
        kept.add(id(branch))
        for child in branch.children:
            heapq.heappush(waiting, (-_weight(child), next(order), child))
    return kept


def _branches(branches: Sequence[Branch], kept: set[int]) -> list[list[Any]]:
    """The branches as rows: name, what it is, bytes, growth, kind of finding, and children."""
    rows: list[list[Any]] = [
        [_text(one.name), _text(one.what), one.bytes, one.growth, one.kind, _branches(one.children, kept)]
        for one in branches
        if id(one) in kept
    ]
    if rest := [branch for branch in branches if id(branch) not in kept]:
        growth = None if rest[0].growth is None else sum(branch.growth or 0 for branch in rest)
        rows.append([f"{len(rest):,} smaller", "", sum(branch.bytes for branch in rest), growth, None, []])
    return rows


def _some(marks: Sequence[Mark], most: int) -> list[Mark]:
    """An even choice within each kind, so that a common kind hides no rare one."""
    by_kind: dict[str, list[Mark]] = defaultdict(list)
    for mark in marks:
        by_kind[mark.kind].append(mark)
    chosen: list[Mark] = []
    for done, group in enumerate(sorted(by_kind.values(), key=len)):
        room = max((most - len(chosen)) // (len(by_kind) - done), 1)
        chosen += group[:: -((len(group) - 1) // room + 1)]
    return sorted(chosen, key=lambda mark: mark.seconds)


def _text(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME // 2]}...{text[-_LONGEST_NAME // 2 :]}"
