"""The run as the supervisor saw it: the samples after warm-up, and the axis to judge them along."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.window import LONGEST_WARM_UP, WARM_UP_SHARE
from caulk.diagnosis.verdict import Finding
from caulk.record.run import DAEMON, Event, Reading, Record

_POINTS = 32
_TIME_TO_CONNECT = 2.0  # seconds
_COOL_DOWN_SHARE = 0.05  # with no steps to go by: a program gives things back as it ends


@dataclass(frozen=True)
class Curve:
    xs: list[float]
    ys: list[float]

    def rise(self, least: float) -> fit.Trend | None:
        return fit.rise(self.xs, self.ys, least)

    @property
    def has_stopped(self) -> bool:
        """For a count, which is exact: it is no higher than it was a quarter of the way back."""
        then = self.xs[-1] - (self.xs[-1] - self.xs[0]) / 4
        return self.ys[-1] <= next(y for x, y in zip(reversed(self.xs), reversed(self.ys), strict=True) if x <= then)

    @property
    def is_slowing(self) -> bool:
        return fit.slowdown(self.xs, self.ys) < 0.5


@dataclass(frozen=True)
class Timeline:
    readings: list[Reading]
    axis: str  # "steps", "updates" or "time"

    def x(self, moment: Reading | Event) -> float:
        return float(getattr(moment, self.axis))

    def span(self, axis: str | None = None) -> float:
        return float(getattr(self.readings[-1], axis or self.axis) - getattr(self.readings[0], axis or self.axis))

    def curve(self, figure: Callable[[Reading], float | None]) -> Curve:
        """The lowest value in each stretch, so that what comes and goes is left out."""
        lowest: dict[int, tuple[float, float]] = {}
        for reading in self.readings:
            if (value := figure(reading)) is not None:
                stretch = int(_POINTS * (self.x(reading) - self.x(self.readings[0])) / self.span())
                lowest[stretch] = min(lowest.get(stretch, (value, self.x(reading))), (value, self.x(reading)))
        return Curve([x for _, x in lowest.values()], [value for value, _ in lowest.values()])

    def per(self, axis: str, slope: float) -> float | None:
        """A slope along our own axis, as one along another."""
        usable = self.span(axis) > 0 and (axis != "steps" or self.axis == "steps")
        return slope * self.span() / self.span(axis) if usable else None

    def with_rates(self, finding: Finding, slope: float) -> Finding:
        """Adds to the rates that it has."""
        step, update, second = (self.per(axis, slope) for axis in ("steps", "updates", "time"))
        return dataclasses.replace(
            finding,
            bytes_per_step=None if step is None else step + (finding.bytes_per_step or 0),
            bytes_per_update=None if update is None else update + (finding.bytes_per_update or 0),
            bytes_per_second=(second or 0) + finding.bytes_per_second,
        )


def timeline_of(record: Record, stall_share: float) -> Timeline | None:
    readings = [reading for reading in record.readings if reading.bytes]
    if len(readings) <= 2 * fit.FEWEST_POINTS:
        return None
    for axis in ("steps", "updates"):
        values = [getattr(reading, axis) for reading in readings]
        if len(set(values)) > fit.FEWEST_POINTS:
            first, last = next(index for index, value in enumerate(values) if value), values.index(values[-1])
            if readings[-1].time - readings[last].time <= stall_share * (readings[-1].time - readings[first].time):
                return _after_warm_up(readings[first : max(last, first + 2)], axis)
            readings = readings[last:]  # the work goes on by another measure
    end = readings[-1].time - (record.header.ended != "running") * _COOL_DOWN_SHARE * min(readings[-1].time, 200)
    start = settled_at(record)
    return _after_warm_up([reading for reading in readings if start <= reading.time <= end], "time")


def settled_at(record: Record) -> float:
    """When Ray had started, if the run has it. Until then its processes, threads and sockets rise as a leak's do."""
    daemons = [process for process in record.processes if process.role == DAEMON]
    if not daemons:
        return 0.0
    pids, first = {process.pid for process in daemons}, daemons[0]
    workers = [p for p in record.processes if p.python and p.parent_pid in pids and p.last_seen - p.began > 1]
    raylet = next((process for process in daemons if process.name == "raylet"), first)
    return (workers[0] if workers else raylet).began + _TIME_TO_CONNECT


def _after_warm_up(readings: list[Reading], axis: str) -> Timeline | None:
    if not readings:
        return None
    first, last = getattr(readings[0], axis), getattr(readings[-1], axis)
    warm = first + WARM_UP_SHARE * (last - first)
    judged = [s for s in readings if getattr(s, axis) >= warm or s.time - readings[0].time >= LONGEST_WARM_UP]
    timeline = Timeline(judged, axis)
    return timeline if len(judged) > fit.FEWEST_POINTS and timeline.span() > 0 else None
