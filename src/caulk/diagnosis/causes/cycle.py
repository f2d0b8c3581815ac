"""Garbage in reference cycles accumulates, waiting for a full collection."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.cycle_makers import describe_cycle
from caulk.diagnosis.growth.cycles import heaviest_garbage, is_kept_down_by_calls
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths


def examine(run: RunData) -> Iterator[Label]:
    for data in run.all_data:
        if not (garbage := data.garbage):
            continue
        trend = data.window.rise(garbage.series, thresholds.MIN_GARBAGE_GROWTH_BYTES)
        pace = None if is_kept_down_by_calls(run, data) else _pace_between_collections(data, garbage)
        if trend and not (pace and _was_collected(data, garbage)):
            yield _label(run, data, garbage, trend.slope, accumulates=True)
        elif pace:
            yield _label(run, data, garbage, pace, accumulates=False)


def _was_collected(data: ProcessData, garbage: HolderComponent) -> bool:
    """Whether a large pile was mostly cleared. A few censuses of such a sawtooth can look like a slow rise."""
    return any(
        high >= thresholds.MIN_WAITING_GARBAGE_BYTES and low < thresholds.COLLECTED_GARBAGE_SHARE * high
        for high, low in itertools.pairwise(garbage.series[data.window.start :])
    )


def _pace_between_collections(data: ProcessData, garbage: HolderComponent) -> float | None:
    """How fast garbage piles up, if it gets large again and again before it is collected."""
    judged = garbage.series[data.window.start :]
    steps = zip(itertools.pairwise(judged), itertools.pairwise(data.window.xs), strict=True)
    gains = [
        (high - low, right - left)
        for (low, high), (left, right) in steps
        if high - low > thresholds.NEGLIGIBLE_GARBAGE_SHARE * max(judged) and right > left
    ]
    is_waiting = (
        sum(size >= thresholds.MIN_WAITING_GARBAGE_BYTES for size in judged) >= thresholds.MIN_GARBAGE_GAINS
        and sum(gain for gain, _ in gains) >= thresholds.MIN_WAITING_GARBAGE_BYTES
        and len(gains) >= thresholds.MIN_GARBAGE_GAINS
    )
    is_closed = any(heaviest_garbage(garbage.holder).total("closed"))
    if not is_waiting or (is_closed and len(gains) <= thresholds.MAX_ONE_OFF_GAINS):
        return None  # one or two closed collectors were dropped, and that is no pace
    paces = sorted(gain / width for gain, width in gains)
    return statistics.median_low(paces[len(paces) // 2 :])  # the slower ones may have had a collection in between


def _label(run: RunData, data: ProcessData, garbage: HolderComponent, pace: float, accumulates: bool) -> Label:
    start = heaviest_garbage(garbage.holder)
    members = list(start.subtree())
    cycle = describe_cycle(data, start)
    fix = cycle.fix
    is_large = max(start.total("bytes")) >= thresholds.LARGE_CYCLE_BYTES * max(start.own("objects"))
    if is_large and any(start.total("closed")):
        fix = f"Call gc.collect() once after each {paths.short_type(start.latest)} is dropped, as at a trial's end."
    evidence = [
        f"Up to {units.size(max(garbage.series))} was unreachable, and waiting for the garbage collector.",
        *cycle.evidence,
        *(f"{account} That was not enough." for account in _collections(run, data)),
    ]
    line = data.sites.blame(members, garbage.native_lines)
    path = paths.path_of(start, paths.heaviest_below(data.window, start, members))
    label = label_at(data, [garbage], "cycle", fix, evidence, line, path)
    finding = dataclasses.replace(cycle.told_in(label.finding), accumulates=accumulates)
    return dataclasses.replace(label, finding=finding, pace=pace, is_slowing=False)


def _collections(run: RunData, data: ProcessData) -> Iterator[str]:
    """An account of the program's and the governor's collections in this process, where they freed much."""
    for calls in run.cleanup_calls:
        if calls.is_useful and data.process in calls.processes:
            yield calls.account(run.builder)
    if done := fix_log.useful_collections(run.builder, data.process):
        yield fix_log.account_of(done, "collections")
