"""The ledgers through time, from the same figures that the verdict's ledgers end at."""

from collections import defaultdict
from collections.abc import Sequence

from caulk.diagnosis.charts.model import Series, Stack
from caulk.diagnosis.growth.other_processes import concurrent
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.summary import ledger
from caulk.diagnosis.summary.ledger import UNEXPLAINED

_MOST_MOMENTS = 200

_Parts = list[tuple[str, Series]]


def stack_of_run(resolution: Resolution, total: Series) -> Stack | None:
    run = resolution.run
    if not run.host_data:
        return _from_outside(run, total)
    host_data, others = concurrent(run.host_data), run.other_processes
    parts_in_time = [part for data in host_data for part in _parts_in_time(resolution, data)]
    if len(others.times) > 1:
        points = [(others.times[at], ledger.change_elsewhere(others.series, at)) for at in _spread(len(others.times))]
        parts_in_time.append((resolution.cause_of_others or ledger.OTHER_PROCESSES, Series.of(points)))
    return _stacked(parts_in_time, total.at(min(data.window.judged[0].time for data in host_data)))


def stack_of_processes(resolution: Resolution, host_data: Sequence[ProcessData]) -> Stack | None:
    """The ledger through time of one process, or of the pools on one GPU."""
    parts_in_time = [part for data in host_data for part in _parts_in_time(resolution, data)]
    return _stacked(parts_in_time, sum(data.window.judged[0].resident for data in host_data)) if host_data else None


def _parts_in_time(resolution: Resolution, data: ProcessData) -> _Parts:
    judged = data.window.judged
    seconds = tuple(census.time for census in judged)
    parts = {name: tuple(map(round, series)) for name, series in ledger.parts_through(resolution, data).items()}
    parts[UNEXPLAINED] = tuple(
        census.resident - judged[0].resident - sum(sizes)
        for census, *sizes in zip(judged, *parts.values(), strict=True)
    )
    return [(name, Series(seconds, sizes)) for name, sizes in parts.items()]


def _from_outside(run: RunData, total: Series) -> Stack | None:
    if run.window is None or ledger.ledger_from_outside(run).growth_bytes is None:
        return None
    readings = [run.window.judged[index] for index in _spread(len(run.window.judged))]
    ledgers = [ledger.ledger_between(readings[0], reading) for reading in readings]
    rows = [{**dict(then.parts), UNEXPLAINED: then.unexplained_bytes or 0} for then in ledgers]
    seconds, names = tuple(reading.time for reading in readings), dict.fromkeys(name for row in rows for name in row)
    parts_in_time = [(name, Series(seconds, tuple(row.get(name, 0) for row in rows))) for name in names]
    return _stacked(parts_in_time, total.at(seconds[0]))


def _spread(count: int) -> list[int]:
    """Evenly spread indices into a list of that length, with both ends among them."""
    return sorted({round(step * (count - 1) / (_MOST_MOMENTS - 1)) for step in range(_MOST_MOMENTS)})


def _stacked(parts_in_time: _Parts, base: int) -> Stack:
    moments = sorted({time for _, series in parts_in_time for time in series.seconds})
    seconds = tuple(moments[index] for index in _spread(len(moments)))
    by_name: dict[str, list[Series]] = defaultdict(list)
    for name, series in parts_in_time:
        by_name[name].append(series)
    parts = {name: added(group, seconds).values for name, group in by_name.items()}
    rest = parts.pop(UNEXPLAINED)
    ordered = sorted((part for part in parts.items() if any(part[1])), key=lambda part: -part[1][-1])
    return Stack(seconds, base, (*ordered, (UNEXPLAINED, rest)))


def added(group: Sequence[Series], seconds: tuple[float, ...] | None = None) -> Series:
    """The sum of the series at `seconds`, or else at some of their own moments."""
    if seconds is None:
        moments = sorted({time for series in group for time in series.seconds})
        seconds = tuple(moments[index] for index in _spread(len(moments))) if moments else ()
    aligned = [series.values if series.seconds == seconds else map(series.at, seconds) for series in group]
    return Series(seconds, tuple(map(sum, zip(*aligned, strict=True))))
