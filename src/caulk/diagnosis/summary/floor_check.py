"""Checks that memory is flat once all that has a cause is taken out: in each component, and in the dense readings.

The readings are independent of the censuses, so that the two do not fail together.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import Component, HolderComponent, SiteComponent
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import NO_FRAMES
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.trends import readings
from caulk.diagnosis.trends.fit import Trend
from caulk.diagnosis.trends.trials import Trial, find_trials
from caulk.diagnosis.verdict import EVERY_TRIAL, FLAT, RISING, UNDECIDED, Inconclusive
from caulk.record.run import Reading


def growth_without_a_cause(resolution: Resolution) -> Inconclusive | None:
    reason = next(_reasons(resolution), None)
    return Inconclusive(reason, 2 * resolution.run.record.header.seconds) if reason else None


def _reasons(resolution: Resolution) -> Iterator[str]:
    run = resolution.run
    for data in (*run.all_data, *(data for data in run.trial_data if data.trial and data.trial[0] != EVERY_TRIAL)):
        loose = _unlabelled(resolution, data)
        unsettled = [one for one in loose if _is_unsettled(run, data, one)]
        if worst := max(unsettled, key=lambda component: component.trend.growth, default=None):
            yield f"{_about(data, worst)}, too unevenly to tell a leak from what happens only once or twice."
    for data in run.host_data:
        trend = _of_readings(resolution, data)
        if trend.state != FLAT and trend.growth:
            loose = _unlabelled(resolution, data)
            most = max(loose, key=lambda component: data.window.change(component.series))
            grew = data.window.change(most.series) >= thresholds.MIN_UNEXPLAINED_SHARE * trend.growth
            part = f" {_about(data, most, data.window.change(most.series))}." if grew else ""
            yield f"Memory grew by {units.size(trend.growth)} that no one cause accounts for.{part}"
    others = run.other_processes.trend
    if others.state == RISING and not resolution.cause_of_others:
        yield f"Memory grew by {units.size(others.growth)} outside the judged processes, in other or new ones."
    if growth := _after_the_loop(run):
        yield f"Memory grew by {units.size(growth)} in the work after the training loop, which was not judged."


def _unlabelled(resolution: Resolution, data: ProcessData) -> list[Component]:
    labelled = {component for label in resolution.of(data) for component in label.components}
    return [component for component in data.components if component not in labelled]


def _is_unsettled(run: RunData, data: ProcessData, component: Component) -> bool:
    """Whether a holder or a line may be a leak that was seen too seldom."""
    if not isinstance(component, (HolderComponent, SiteComponent)) or component is data.garbage:
        return False
    if isinstance(component, HolderComponent) and component.bound:
        return False
    if _is_still_rising(component) and component.trend.growth >= thresholds.MAX_FLAT_BYTES:
        if _came_in_many_pieces(data, component):
            return True
    if data.trial:
        return component.trend.state != FLAT and component.trend.growth >= thresholds.MAX_FLAT_BYTES
    if not (trials := find_trials(data.window.moments)):
        return component.trend.state == UNDECIDED
    # A trial that had too few censuses to be judged by itself leaves a doubt about what grew most in it.
    judged = {id(census) for trial in run.trial_data for census in trial.window.moments}
    top = data.window.moments[max(range(len(component.series)), key=component.series.__getitem__)]
    if id(top) in judged:
        return component.trend.state == UNDECIDED and not component.trend.swing
    if component.trend.state == UNDECIDED:
        return True
    if not component.trend.swing:
        return _grew_gradually(data, component)
    return any(_rose_only_in(data, component, trial) for trial in trials if any(one is top for one in trial.censuses))


def _rose_only_in(data: ProcessData, component: Component, trial: Trial) -> bool:
    """Whether a component rose high in this trial, and in no other."""
    within = {id(census) for census in trial.censuses}
    sizes = list(zip(data.window.moments, component.series, strict=True))
    inside = [size for census, size in sizes if id(census) in within and size]
    outside = max((size for census, size in sizes if id(census) not in within), default=0)
    is_high = max(inside, default=0) >= max(thresholds.MIN_LONE_TOOTH_BYTES, outside / thresholds.MIN_FALL_SHARE)
    return is_high and len(inside) > 1 and inside == sorted(inside)


def _grew_gradually(data: ProcessData, component: Component) -> bool:
    steps = [high - low for low, high in itertools.pairwise(component.series[data.window.start :])]
    return sum(steps) - max(steps) >= thresholds.MAX_FLAT_BYTES


def _came_in_many_pieces(data: ProcessData, component: HolderComponent | SiteComponent) -> bool:
    """Whether what it gained since the census before the last is many items or blocks, and no single large thing."""
    if isinstance(component, HolderComponent):
        items = component.holder.own("items")
        return items[-1] - items[-2] >= thresholds.MIN_GROWER_OBJECTS
    blocks = data.sites.large_blocks[component.line]
    return not 0 < blocks[-1] - blocks[-2] < thresholds.MIN_GROWER_OBJECTS


def _about(data: ProcessData, component: Component, growth: float | None = None) -> str:
    size = units.size(growth or component.trend.growth or component.trend.swing)
    if isinstance(component, HolderComponent):
        line = data.line_of(component)
        origin = f", allocated at {data.builder.where(line[0])}" if line else ""
        return f"What grew most is {''.join(link.text for link in data.path_to(component))}{origin}: by {size}"
    if isinstance(component, SiteComponent):
        origin = "threads that run no Python" if component.line == NO_FRAMES else data.builder.where(component.line)
        return f"What grew most is C memory from {origin}: by {size}"
    what = "the allocator's free memory" if component is data.free_heap else "memory that is in no live block"
    return f"What grew most is {what}: by {size}"


def _of_readings(resolution: Resolution, data: ProcessData) -> Trend:
    """The trend of a process's readings, less the growth that its labels explain."""
    run, window, number = resolution.run, data.window, str(data.process.number)
    start = window.judged[0].time
    end = max(window.judged[-1].time, run.window.judged[-1].time if run.window else 0)
    during = [one for one in run.record.readings if start <= one.time <= end and one.by_process.get(number)]
    piling = [label for label in resolution.of(data) if label.finding.accumulates or label.has_own_evidence]
    sizes = [one.by_process[number] - sum(_bytes_at(data, label, one) for label in piling) for one in during]
    rest = [one for one in data.components if not any(one in label.components for label in piling)]
    live = [one for one in rest if one not in (data.free_heap, data.remainder)]
    excuses = readings.Excuses(
        one_off=sum(map(_finished_growth, live)) + _set_up_bytes(data),
        swing=thresholds.HIGHEST_TOOTH_RATIO * sum(one.trend.swing for one in live),
        error=thresholds.EXPLAINED_ERROR_SHARE * sum(abs(window.change(label.series)) for label in piling),
    )
    if any(_is_still_rising(one) and one.trend.growth >= thresholds.MAX_FLAT_BYTES for one in live):
        # The readings must show that it came at once.
        excuses = excuses._replace(
            swing=0.0, jumps=1 + sum(one.trend.growth > 0 and not _is_still_rising(one) for one in live)
        )
    return readings.trend_of([one.time for one in during], sizes, excuses)


def _finished_growth(component: Component) -> float:
    """What a flat component gained in a jump, or in a rise that has ended."""
    if component.trend.state != FLAT or _is_still_rising(component):
        return 0.0
    if component.trend.swing >= component.trend.growth / 2:  # the floor of a sawtooth is too rough to excuse much
        return min(component.trend.growth, thresholds.MIN_UNDECIDED_BYTES)
    is_buffer = isinstance(component, HolderComponent) and component.bound
    return component.trend.growth * (thresholds.FULL_BUFFER_RATIO if is_buffer else 1)


def _is_still_rising(component: Component) -> bool:
    """Whether its one rise came between the last two censuses, and so may be the start of more."""
    return component.series[-1] - component.series[-2] > component.trend.growth / 2


def _set_up_bytes(data: ProcessData) -> float:
    resident = [float(census.resident) for census in data.window.moments]
    return resident[-1] - data.window.without_set_up(resident)[-1]


def _bytes_at(data: ProcessData, label: Label, reading: Reading) -> float:
    """A label's bytes at a reading: between two censuses by a straight line, and after the last by its rate."""
    xs, x = data.window.xs, data.window.x(reading)
    series: Sequence[float] = label.series[data.window.start :]
    index = bisect.bisect_right(xs, x)
    if index == len(xs):
        more, to_come = label.slope * (x - xs[-1]), label.finding.bytes_to_come
        return series[-1] + (more if to_come is None else min(more, to_come))
    if index == 0:
        return series[0]
    return series[index - 1] + (series[index] - series[index - 1]) * (x - xs[index - 1]) / (xs[index] - xs[index - 1])


def _after_the_loop(run: RunData) -> float:
    """The growth in a long stretch of other work after the judged steps or updates, if memory kept rising there."""
    if not run.window or run.window.axis == "time":
        return 0.0
    start, seconds = run.window.judged[-1].time, run.record.header.seconds
    if seconds - start < max(thresholds.MIN_HEALTHY_OUTSIDE_SECONDS / 2, thresholds.MIN_OTHER_WORK_SHARE * seconds):
        return 0.0
    after = [reading for reading in run.record.readings if reading.time > start and reading.bytes]
    after = after[: max(range(len(after)), key=lambda index: after[index].bytes, default=0) + 1]
    if not after or after[-1].time - start < (seconds - start) / 2:
        return 0.0
    trend = readings.trend_of([reading.time for reading in after], [reading.bytes for reading in after])
    return trend.growth if trend.is_rising else 0.0
