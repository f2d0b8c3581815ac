"""A stretch of a run that is judged, with its warm-up and its axis: of one process's censuses, or of the readings."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from caulk.diagnosis import thresholds
from caulk.diagnosis.trends import fit, floor
from caulk.diagnosis.trends.fit import Curve, Series, Trend
from caulk.diagnosis.verdict import FLAT, Finding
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

    def x(self, moment: Census | Reading | Event) -> float:
        return float(getattr(moment, self.axis))

    def span(self, axis: str | None = None) -> float:
        """The judged length along its own axis, or along another."""
        return float(getattr(self.judged[-1], axis or self.axis) - getattr(self.judged[0], axis or self.axis))

    @property
    def seconds(self) -> float:
        return self.span("time")

    def trend(self, series: Series, least: float, lasting: Series | None = None) -> Trend:
        """Whether a series of bytes is rising by `least` or more, is flat, or cannot be told to be either.

        `lasting` has the part of each value that was already there at the census before, if that is known.
        """
        if max(series[self.start :]) == min(series[self.start :]):
            return Trend(FLAT)
        found = self.rise(series, least) or self._late_rise(series, least)
        if found and self.axis != "time" and found.onset is None:
            found = self._late_rise(series, least, found) or found
        if not found and max(series) - min(series) < thresholds.MIN_SWING_BYTES:
            return Trend(FLAT)
        kept: list[float] = self.without_set_up(series)
        if lasting is not None:
            set_up = [0.0, *(size - value for size, value in zip(series, kept, strict=True))]  # by the moment before
            lasting = [old - before for old, before in zip(lasting, set_up, strict=False)][self.start :]
        return floor.settle(self.xs, kept[self.start :], found, lasting, kept[: self.start])

    def rise(self, series: Series, least: float) -> Trend | None:
        """The fitted line, if the series keeps rising by `least` or more, apart from what set-up adds."""
        series = self.without_set_up(series)
        onsets = [gap.stop - self.start for gap in self._set_up[-1:] if self._is_long_enough(gap.stop - self.start)]
        return fit.rise(self.xs, series[self.start :], least, series[1 : self.start], onsets)

    def _late_rise(self, series: Series, least: float, slower: Trend | None = None) -> Trend | None:
        """The fitted line from where the series turns upwards, however late, if it has added enough bytes since."""
        least = max(least, thresholds.MIN_LATE_RISE_BYTES)
        if max(series) - min(series) < least:
            return None
        series = self.without_set_up(series)
        knee = fit.knee(self.xs, series[self.start :])
        if not self._is_long_enough(knee):
            return None
        found = fit.rise(self.xs, series[self.start :], least, series[1 : self.start], [knee])
        return None if found and slower and found.slope <= slower.slope else found

    def _is_long_enough(self, start: int) -> bool:
        """Whether the judged moments from that index on can show a trend of their own."""
        return (
            0 <= start <= len(self.judged) - thresholds.MIN_TREND_POINTS
            and self.judged[-1].time - self.judged[start].time >= thresholds.MIN_LATE_RISE_SECONDS
            and self.xs[-1] - self.xs[start] >= thresholds.MIN_LATE_RISE_SHARE * self.span()
        )

    @cached_property
    def _set_up(self) -> list[slice]:
        """The stretches of moments across which the first updates ran, or functions were first compiled.

        Gradients, an optimizer's state and executables are made there, once.
        """
        counts = [
            (min(moment.updates, thresholds.SET_UP_UPDATES), getattr(moment, "set_up_compiles", 0))
            for moment in self.moments
        ]
        ends = [index for index in range(self.start + 1, len(counts)) if counts[index] != counts[index - 1]]
        is_most_of_it = len(self.judged) - len(ends) < thresholds.MIN_TREND_POINTS
        return [] if is_most_of_it else [slice(end - 1, end) for end in ends]

    def without_set_up(self, series: Series) -> list[float]:
        """The series less what each stretch of set-up added for good, beyond the pace of the moments after it."""
        values = list(series)
        for gap in reversed(self._set_up):
            lasting = min(values[gap.stop :]) - values[gap.start]
            if lasting > 0:
                xs = self.xs[gap.start - self.start :]
                pace = max(fit.slope(xs[1:], values[gap.stop :]), 0)
                excess = max(lasting - pace * (xs[1] - xs[0]), 0)
                values[gap.stop :] = [value - excess for value in values[gap.stop :]]
        return values

    @property
    def has_just_begun_to_learn(self) -> bool:
        """Whether the first updates came so late that too little was seen after them."""
        updates = self._along("updates")
        if updates[0] or not updates[-1]:
            return False
        start = sum(count < min(updates[-1], thresholds.SET_UP_UPDATES) for count in updates)
        seconds, share = self.judged[-1].time - self.judged[start].time, (self.xs[-1] - self.xs[start]) / self.span()
        if seconds < thresholds.MIN_HEALTHY_SECONDS:
            return share < thresholds.WARM_UP_SHARE or not self._is_long_enough(start)
        return share < thresholds.MIN_LEARNING_SHARE and not self._is_long_enough(start)

    def slope(self, series: Series) -> float:
        return fit.slope(self.xs, series[self.start :])

    def growth(self, series: Series) -> float:
        """The growth after warm-up by the fitted line, which no single moment can move."""
        return self.slope(series) * self.span()

    def change(self, series: Series) -> float:
        """The last value less the first that is judged."""
        return series[-1] - series[self.start]

    def changes(self, series: Series) -> list[float]:
        """Each value less the first that is judged."""
        return [value - series[self.start] for value in series]

    def under_teeth(self, series: Series, lasting: Series) -> list[float]:
        """A sawtooth's floor at each moment: its latest trough, and never more than the series will be again."""
        troughs = set(floor.falls(series, lasting))
        levels = [series[0]]
        for index in range(1, len(series)):
            levels.append(lasting[index] if index in troughs else levels[-1])
        return fit.floor_line(levels)

    def is_slowing(self, series: Series, to: float = thresholds.SLOWING_RATIO) -> bool:
        """Whether growth slows on every axis. A leak for each episode slows by the step as episodes get longer."""
        if len(self.judged) < thresholds.MIN_RISES:
            return False
        axes = {self.axis, "episodes", "updates"}
        return all(fit.slowdown(self._along(axis), series[self.start :]) < to for axis in axes)

    def lowest(self, figure: Callable[[Moment], float | None]) -> Curve:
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
