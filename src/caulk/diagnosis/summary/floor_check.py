"""Checks that memory is flat once all that has a cause is taken out: in each component, and in the dense readings.

The readings are independent of the censuses, so that the two do not fail together.
"""

import bisect
from collections.abc import Iterator, Sequence

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import Component, HolderComponent, SiteComponent
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import NO_FRAMES
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.summary.unsettled import has_ended, is_still_rising, is_unsettled
from caulk.diagnosis.trends import readings
from caulk.diagnosis.trends.fit import Trend
from caulk.diagnosis.verdict import EVERY_TRIAL, FLAT, RISING, Inconclusive, joined, shortened
from caulk.record.run import Reading


def growth_without_a_cause(resolution: Resolution) -> Inconclusive | None:
    reason = next(_reasons(resolution), None)
    return _of_components(resolution) or (
        Inconclusive(reason, 2 * resolution.run.record.header.seconds) if reason else None
    )


def _of_components(resolution: Resolution) -> Inconclusive | None:
    run = resolution.run
    for data in (*run.all_data, *(data for data in run.trial_data if data.trial and data.trial[0] != EVERY_TRIAL)):
        unsettled = [one for one in _unlabelled(resolution, data) if is_unsettled(run, data, one)]
        if not (worst := max(unsettled, key=lambda component: component.trend.growth, default=None)):
            continue
        grew = f"Memory grew by {units.size(worst.trend.growth or worst.trend.swing)} in {_place_of(data, worst)}"
        if has_ended(data, worst):
            return Inconclusive(
                f"{grew}, for a part of the run. If that was one trial or stage, it may leak: run it by itself."
            )
        return Inconclusive(f"{grew}. Too little was seen to tell if it goes on.", 2 * run.record.header.seconds)
    return None


def _reasons(resolution: Resolution) -> Iterator[str]:
    run = resolution.run
    for data in run.host_data:
        trend = _of_readings(resolution, data)
        if trend.state != FLAT and trend.growth:
            changes = {one: data.window.change(one.series) for one in _unlabelled(resolution, data)}
            most, part = max(changes, key=changes.__getitem__, default=None), ""
            if most and changes[most] >= thresholds.MIN_UNEXPLAINED_SHARE * trend.growth:
                part = f" What grew most, by {units.size(changes[most])}, is {_place_of(data, most)}."
            yield f"Memory grew by {units.size(trend.growth)} that no one cause accounts for.{part}"
    others = run.other_processes.trend
    if others.state == RISING and not resolution.cause_of_others:
        yield (
            f"Memory grew by {units.size(others.growth)} in processes that caulk could not examine, such as new or "
            "short-lived ones."
        )
    if growth := _after_the_loop(run):
        yield f"Memory grew by {units.size(growth)} in the work after the training loop, which caulk did not examine."


def _unlabelled(resolution: Resolution, data: ProcessData) -> list[Component]:
    labelled = {component for label in resolution.of(data) for component in label.components}
    return [component for component in data.components if component not in labelled]


def _place_of(data: ProcessData, component: Component) -> str:
    if isinstance(component, HolderComponent):
        line = data.line_of(component)
        origin = f", allocated at {data.builder.where(line[0])}" if line else ""
        return joined(shortened(data.path_to(component))) + origin
    if isinstance(component, SiteComponent):
        origin = "threads that run no Python" if component.line == NO_FRAMES else data.builder.where(component.line)
        return f"C allocations from {origin}"
    return (
        "freed memory that malloc keeps"
        if component is data.free_heap
        else "memory that belongs to no known allocation"
    )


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
    if any(is_still_rising(one) and one.trend.growth >= thresholds.MAX_FLAT_BYTES for one in live):
        # The readings must show that it came at once.
        excuses = excuses._replace(
            swing=0.0, jumps=1 + sum(one.trend.growth > 0 and not is_still_rising(one) for one in live)
        )
    return readings.trend_of([one.time for one in during], sizes, excuses)


def _finished_growth(component: Component) -> float:
    """What a flat component gained in a jump, or in a rise that has ended."""
    if component.trend.state != FLAT or is_still_rising(component):
        return 0.0
    if component.trend.swing >= component.trend.growth / 2:  # the floor of a sawtooth is too rough to excuse much
        return min(component.trend.growth, thresholds.MIN_UNDECIDED_BYTES)
    is_buffer = isinstance(component, HolderComponent) and component.bound
    return component.trend.growth * (thresholds.FULL_BUFFER_RATIO if is_buffer else 1)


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
