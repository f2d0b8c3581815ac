"""Splits measured growth among its causes. What is left over is stated, never spread about."""

import statistics
from collections import Counter
from collections.abc import Sequence

from caulk.diagnosis.growth.other_processes import concurrent
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import add, subtract
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import Ledger
from caulk.record.run import Reading

# These are keys in the JSON. report/breakdown.py has the words for a reader.
OTHER_PROCESSES, OTHER_LIVE, SLACK, SET_UP = "other processes", "other live memory", "allocator slack", "set-up"
UNEXPLAINED = "unexplained"


def ledger_of(resolution: Resolution) -> Ledger:
    """The ledger of the judged processes, and of the rest together."""
    parts: Counter[str] = Counter()
    growth = 0
    for data in concurrent(resolution.run.host_data):
        growth += data.window.judged[-1].resident - data.window.judged[0].resident
        parts.update({name: round(size) for name, size in parts_of(resolution, data).items()})
    others = resolution.run.other_processes.series
    if len(others) > 1:
        change = change_elsewhere(others, len(others) - 1)
        parts[resolution.cause_of_others or OTHER_PROCESSES] += change
        growth += change
    ordered = tuple((name, size) for name, size in parts.most_common() if size)
    return Ledger(growth, growth - sum(parts.values()), ordered)


def ledger_from_outside(run: RunData) -> Ledger:
    """The ledger of a run with no probe, by part of the address space."""
    if run.window is None or any(process.python for process in run.record.processes):
        return Ledger()
    return ledger_between(run.window.judged[0], run.window.judged[-1])


def ledger_between(first: Reading, last: Reading) -> Ledger:
    parts: Counter[str] = Counter()
    rest = 0  # the mappings are read at moments of their own, so the growth is their sum too
    for reading, sign in ((first, -1), (last, 1)):
        for mappings in reading.mappings.values():
            parts.update({part: sign * resident for part, (resident, _) in mappings.items()})
        rest += sign * sum(size for number, size in reading.by_process.items() if number not in reading.mappings)
    return Ledger(sum(parts.values()) + rest, rest, tuple(part for part in parts.most_common() if part[1]))


def parts_of(resolution: Resolution, data: ProcessData) -> dict[str, float]:
    return {name: series[-1] for name, series in parts_through(resolution, data).items()}


def parts_through(resolution: Resolution, data: ProcessData) -> dict[str, list[float]]:
    """Each part's change since the warm-up, at each judged census. The remainder is in none unless a cause has it."""
    window, labels = (
        data.window,
        [label for label in resolution.of(data) if label.has_own_evidence or not label.is_silent],
    )
    labelled = {component for label in labels for component in label.components}
    resident = [float(census.resident) for census in window.moments]
    parts: dict[str, list[float]] = {SET_UP: subtract(resident, window.without_set_up(resident))}
    for label in labels:
        parts[label.kind] = add(parts.get(label.kind, [0] * len(resident)), label.series)
    if data.free_heap not in labelled:
        parts[SLACK] = list(data.free_heap.series)
    unexplained = [one.series for one in (data.remainder, data.unsampled) if one and one not in labelled]
    parts[OTHER_LIVE] = subtract(resident, *parts.values(), *unexplained)
    return {name: window.changes(series)[window.start :] for name, series in parts.items()}


def change_elsewhere(sizes: Sequence[float], index: int) -> int:
    """The change from the start to `index`, by the median of the tenth around each, since processes come and go."""
    width = max(len(sizes) // 10, 1)
    first = min(max(index - width // 2, 0), len(sizes) - width)
    return round(statistics.median(sizes[first : first + width]) - statistics.median(sizes[:width]))
