"""A stretch of a run that is judged, with its warm-up and its axis: of one process's censuses, or of the readings."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from caulk.diagnosis import thresholds
from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.fit import Curve, Series, Trend
from caulk.diagnosis.verdict import Finding
from caulk.record.census import Census
from caulk.record.run import Event, Reading

Moment = TypeVar("Moment", Census, Reading)

_FLOOR_POINTS = 32


@dataclass(frozen=True)
class Window(Generic[Moment]):
    """Its methods take a series with a value for each of `moments`, the warm-up's included."""

    moments: list[Moment]  # the warm-up's, then those that are judged
    start: int  # of those that are judged
    axis: str  # "steps", "updates" or "time"

    @cached_property
    def judged(self) -> list[Moment]:
        return self.moments[self.start :]

    @cached_property
    def xs(self) -> list[float]:
        """Where the judged moments lie on the axis."""
        return self._along(self.axis)

    def _along(self, axis: str) -> list[float]:
        return [getattr(moment, axis) for moment in self.judged]

    def x(self, moment: Moment | Event) -> float:
        return float(getattr(moment, self.axis))

    def span(self, axis: str | None = None) -> float:
        """The judged length along its own axis, or along another."""
        return float(getattr(self.judged[-1], axis or self.axis) - getattr(self.judged[0], axis or self.axis))

    @property
    def seconds(self) -> float:
        return self.span("time")

    def rise(self, series: Series, least: float) -> Trend | None:
        """The trend, if the series keeps rising by `least` or more, and not only where learning began."""
        ys, earlier = series[self.start :], series[1 : self.start]
        found = fit.rise(self.xs, ys, least, earlier)
        if found and (gap := self._first_updates) and len(ys) - (gap.stop - gap.start) >= thresholds.MIN_TREND_POINTS:
            return found if fit.rise(_spliced(self.xs, gap), _spliced(ys, gap), least / 2, earlier) else None
        return found

    @cached_property
    def _first_updates(self) -> slice | None:
        """The judged moments across which learning began. Gradients and the optimizer's state are made there, once."""
        updates = self._along("updates")
        if updates[0] or not updates[-1]:
            return None
        return slice(updates.count(0) - 1, sum(count < min(updates[-1], 2) for count in updates))

    @property
    def has_just_begun_to_learn(self) -> bool:
        if not (gap := self._first_updates):
            return False
        since = self.xs[gap.stop :]
        return len(since) < thresholds.MIN_TREND_POINTS or since[-1] - since[0] < thresholds.WARM_UP_SHARE * self.span()

    def slope(self, series: Series) -> float:
        return fit.slope(self.xs, series[self.start :])

    def growth(self, series: Series) -> float:
        """The growth after warm-up by the fitted line, which no single moment can move."""
        return self.slope(series) * self.span()

    def change(self, series: Series) -> float:
        """The last value less the first that is judged."""
        return series[-1] - series[self.start]

    def is_slowing(self, series: Series, to: float = thresholds.SLOWING_RATIO) -> bool:
        """Whether growth slows on every axis. A leak for each episode slows by the step as episodes get longer."""
        axes = {self.axis, "episodes", "updates"}
        return all(fit.slowdown(self._along(axis), series[self.start :]) < to for axis in axes)

    def floor(self, figure: Callable[[Moment], float | None]) -> Curve:
        """A figure's lowest value in each short stretch, so that what comes and goes is left out."""
        lowest: dict[int, tuple[float, float]] = {}
        for moment in self.judged:
            if (value := figure(moment)) is not None:
                stretch = int(_FLOOR_POINTS * (self.x(moment) - self.x(self.judged[0])) / self.span())
                lowest[stretch] = min(lowest.get(stretch, (value, self.x(moment))), (value, self.x(moment)))
        return Curve([x for _, x in lowest.values()], [value for value, _ in lowest.values()])

    def per(self, axis: str, slope: float) -> float | None:
        """Converts a slope along its own axis into one along another."""
        usable = self.span(axis) > 0 and (axis != "steps" or self.axis == "steps")
        return slope * self.span() / self.span(axis) if usable else None

    def add_rates(self, finding: Finding, slope: float) -> Finding:
        """The finding with this slope added to its rates a step, an update and a second."""
        step, update, second = (self.per(axis, slope) for axis in ("steps", "updates", "time"))
        return dataclasses.replace(
            finding,
            bytes_per_step=None if step is None else step + (finding.bytes_per_step or 0),
            bytes_per_update=None if update is None else update + (finding.bytes_per_update or 0),
            bytes_per_second=(second or 0) + finding.bytes_per_second,
        )


CensusWindow = Window[Census]
ReadingWindow = Window[Reading]


def _spliced(values: Series, gap: slice) -> list[float]:
    """The values without the change from the gap's start to its stop."""
    change = values[gap.stop] - values[gap.start]
    return [*values[: gap.start], *(value - change for value in values[gap.stop :])]
