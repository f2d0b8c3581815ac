"""The censuses of one process that are fit to judge, and the axis to judge them along."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.fit import FEWEST_POINTS, Series, Trend
from caulk.record.census import FRAME, ONE_OFF_TRIGGERS, Census
from caulk.record.run import Process

WARM_UP_SHARE = 0.2
LONGEST_WARM_UP = 600  # seconds
SHORTEST_PHASE = 1.25  # seconds, warm-up included
FINAL_STALL_SHARE = 0.4
COUNTED = "count"  # the trigger in native/hooks/leak_test.c, whose censuses go by counts, however short the time
_SLOWING = 0.5


@dataclass(frozen=True)
class Window:
    process: Process
    censuses: list[Census]  # the warm-up's, then those that are judged
    start: int
    axis: str  # "steps", "updates" or "time"

    @cached_property
    def judged(self) -> list[Census]:
        return self.censuses[self.start :]

    @cached_property
    def xs(self) -> list[float]:
        return self._along(self.axis)

    def _along(self, axis: str) -> list[float]:
        return [getattr(census, axis) for census in self.judged]

    @property
    def seconds(self) -> float:
        return self.judged[-1].time - self.judged[0].time

    def span(self) -> float:
        return self.xs[-1] - self.xs[0]

    # A series has a value for each census, the warm-up's included.

    def rise(self, series: Series, least: float) -> Trend | None:
        ys, earlier = series[self.start :], series[1 : self.start]
        found = fit.rise(self.xs, ys, least, earlier)
        if found and (gap := self._first_updates) and len(ys) - (gap.stop - gap.start) >= FEWEST_POINTS:
            return found if fit.rise(_spliced(self.xs, gap), _spliced(ys, gap), least / 2, earlier) else None
        return found

    @cached_property
    def _first_updates(self) -> slice | None:
        """The judged censuses across which learning began. Gradients and the optimizer's state are made there, once."""
        updates = self._along("updates")
        if updates[0] or not updates[-1]:
            return None
        return slice(updates.count(0) - 1, sum(count < min(updates[-1], 2) for count in updates))

    @property
    def has_just_begun_to_learn(self) -> bool:
        if not (gap := self._first_updates):
            return False
        since = self.xs[gap.stop :]
        return len(since) < FEWEST_POINTS or since[-1] - since[0] < WARM_UP_SHARE * (self.xs[-1] - self.xs[0])

    def slope(self, series: Series) -> float:
        return fit.slope(self.xs, series[self.start :])

    def growth(self, series: Series) -> float:
        """By the fitted line, which no single census can move."""
        return self.slope(series) * (self.xs[-1] - self.xs[0])

    def change(self, series: Series) -> float:
        return series[-1] - series[self.start]

    def is_slowing(self, series: Series, to: float = _SLOWING) -> bool:
        """On every axis: a leak for each episode slows by the step as the agent learns to last longer."""
        axes = {self.axis, "episodes", "updates"}
        return all(fit.slowdown(self._along(axis), series[self.start :]) < to for axis in axes)

    def per(self, axis: str, slope: float) -> float | None:
        """A slope along our own axis, as one along another."""
        span = getattr(self.judged[-1], axis) - getattr(self.judged[0], axis)
        usable = span > 0 and (axis != "steps" or self.axis == "steps")
        return slope * (self.xs[-1] - self.xs[0]) / span if usable else None


def _spliced(values: Series, gap: slice) -> list[float]:
    """Without the change from the gap's start to its stop."""
    change = values[gap.stop] - values[gap.start]
    return [*values[: gap.start], *(value - change for value in values[gap.stop :])]


def window_of(process: Process, censuses: list[Census], stall_share: float) -> Window | None:
    """If the steps end with more than `stall_share` of the time to go, it is the work after them that is judged."""
    chosen = _without_cool_down(_main_phase([c for c in censuses if c.trigger not in ONE_OFF_TRIGGERS], stall_share))
    if len(chosen) <= FEWEST_POINTS:
        return None
    axis = next((axis for axis in ("steps", "updates") if _advances(chosen, axis)), "time")
    first, last = chosen[0], chosen[-1]
    warm = getattr(first, axis) + WARM_UP_SHARE * (getattr(last, axis) - getattr(first, axis))
    start = next(
        index
        for index, census in enumerate(chosen)
        if getattr(census, axis) >= warm or census.time - first.time >= LONGEST_WARM_UP
    )
    window = Window(process, chosen, max(1, min(start, len(chosen) - FEWEST_POINTS - 1)), axis)
    return window if last.time - first.time >= SHORTEST_PHASE or last.trigger == COUNTED else None


def _main_phase(censuses: list[Census], stall_share: float) -> list[Census]:
    """Those taken at a step see the loop at one place each time, so they are best, unless steps ended early."""
    for trigger in ("step", "update"):
        matching = [census for census in censuses if census.trigger == trigger]
        if matching:
            later = [census for census in censuses if census.time > matching[-1].time]
            stall = censuses[-1].time - matching[-1].time
            long_stall = stall > stall_share * (censuses[-1].time - matching[0].time)
            if len(matching) > FEWEST_POINTS and not (long_stall and len(later) > FEWEST_POINTS):
                return matching
            if len(later) > FEWEST_POINTS:
                censuses = later
            elif len(censuses) > len(matching):  # steps so slow that most censuses fall between them
                return [census for census in censuses if census.time >= matching[0].time]
    return censuses


def _without_cool_down(censuses: list[Census]) -> list[Census]:
    """Once the training function has returned, its locals are gone and all looks well."""
    running = [{node.name for node in census.nodes if node.edge == FRAME and not node.library} for census in censuses]
    seen = Counter(name for names in running for name in names)
    lasting = {name for name, count in seen.items() if count >= 0.8 * len(censuses)}
    end = len(censuses)
    while end and not lasting <= running[end - 1]:
        end -= 1
    # Early censuses are many, so a short first phase may pass for the training.
    was_most_of_the_run = end and censuses[end - 1].time > (censuses[0].time + censuses[-1].time) / 2
    return censuses[:end] if was_most_of_the_run or len(censuses) - end <= FEWEST_POINTS else censuses


def _advances(censuses: list[Census], axis: str) -> bool:
    values = [getattr(census, axis) for census in censuses]
    late = values[len(values) // 2 :]
    return len(set(values)) > FEWEST_POINTS and len(set(late)) > len(late) / 2
