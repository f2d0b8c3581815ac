"""Reasons not to call a run healthy although no leak was found: health needs evidence."""

import statistics
from collections.abc import Callable

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.resolve.resolution import Resolution, finding_of
from caulk.diagnosis.summary import ending, floor_check, instruments, severity
from caulk.diagnosis.trends import readings
from caulk.diagnosis.trends.selection import settled_at
from caulk.diagnosis.verdict import FLAT, Inconclusive


def why_inconclusive(resolution: Resolution) -> Inconclusive | None:
    """Why a run in which no leak was found cannot be called healthy, or None if it can."""
    return next(filter(None, (check(resolution) for check in _CHECKS)), None)


def _instrument_missing(resolution: Resolution) -> Inconclusive | None:
    doubt = instruments.doubt(resolution.run)
    return Inconclusive(f"No leak was found, but {doubt}.") if doubt else None


def _of_labels(resolution: Resolution) -> Inconclusive | None:
    """A cause's own doubt, or growth that may or may not level off."""
    record = resolution.run.record
    for label in resolution.labels:
        is_trickle = (
            label.data and not label.has_own_evidence and severity.is_trickle(finding_of(label), record.readings[-1])
        )
        if label.inconclusive and not is_trickle:
            return label.inconclusive
    for label in resolution.labels:
        if label.is_slowing and label.data and label.data.window.change(label.series) >= thresholds.MAX_FLAT_BYTES:
            reason = "Memory grows, but more and more slowly: it may or may not level off."
            return Inconclusive(reason, 2 * record.header.seconds)
    return None


def _without_a_probe(resolution: Resolution) -> Inconclusive | None:
    run = resolution.run
    seconds, window = run.record.header.seconds, run.window
    if _has_a_probe(run):
        return None
    if window is None or seconds < thresholds.MIN_HEALTHY_OUTSIDE_SECONDS:
        sizes = [reading.bytes for reading in run.record.readings if reading.bytes]
        seen = f" Memory went from {units.size(sizes[0])} to {units.size(sizes[-1])}." if sizes else ""
        return Inconclusive(
            f"caulk was not inside any process, and saw too little from outside.{seen}",
            thresholds.USUALLY_ENOUGH_SECONDS,
        )
    total = window.lowest(lambda reading: reading.bytes)
    growth = total.ys[-1] - total.ys[0]
    rest = growth - sum(label.finding.bytes for label in resolution.labels if label.kind == "filling")
    is_mostly_unexplained = rest > thresholds.MIN_UNEXPLAINED_SHARE * growth > 0
    if rest >= thresholds.MAX_FLAT_BYTES or (is_mostly_unexplained and total.rise(thresholds.MAX_LEVEL_BYTES)):
        return Inconclusive(
            f"From outside, memory grew by {units.size(growth)}: too little or too unevenly to judge.", 2 * seconds
        )
    return None


def _has_a_probe(run: RunData) -> bool:
    return any(process.python for process in run.record.processes) or not run.record.header.seconds


def _too_little_seen(resolution: Resolution) -> Inconclusive | None:
    run = resolution.run
    seconds = run.record.header.seconds
    if not _has_a_probe(run) or (not run.host_data and seconds >= thresholds.USUALLY_ENOUGH_SECONDS and _is_level(run)):
        return None  # the second as when the work is done by short-lived workers
    if not run.host_data and seconds >= thresholds.AMPLE_SECONDS:
        return Inconclusive(
            "Memory is not flat, and no process both lived long and ran Python often enough to be judged."
        )
    longer = max(thresholds.USUALLY_ENOUGH_SECONDS, seconds)
    spans = [data.window.moments[-1].time - data.window.moments[0].time for data in run.host_data]
    if max(spans, default=0) < thresholds.MIN_HEALTHY_SECONDS:
        return Inconclusive("Too little of the training loop was seen after warm-up.", longer)
    if any(data.window.has_just_begun_to_learn for data in run.host_data):
        return Inconclusive("Learning had only just begun.", longer)
    return None


def _is_level(run: RunData) -> bool:
    """Whether the whole run's readings have all but stood still since the warm-up.

    Workers that come and go leave dips that make the floor rough, so the medians of its thirds may show it too.
    """
    start = max(thresholds.WARM_UP_SHARE * run.record.header.seconds, settled_at(run.record))
    late = [reading for reading in run.record.readings if reading.bytes and reading.time > start]
    sizes, third = [reading.bytes for reading in late], len(late) // 3
    trend = readings.trend_of([reading.time for reading in late], sizes)
    if trend.is_rising or not third:
        return False
    medians = [statistics.median(part) for part in (sizes[:third], sizes[third:-third], sizes[-third:])]
    growths = [max(medians) - min(medians), *([trend.growth] if trend.state == FLAT else [])]
    return min(growths) < thresholds.MAX_LEVEL_BYTES


def _learning_not_seen(resolution: Resolution) -> Inconclusive | None:
    run = resolution.run
    if not run.has_yet_to_learn:
        return None
    return Inconclusive(
        "Learning had not begun: the program made an optimizer but never called its step(), so a leak in the update "
        "would not have shown. Run it past its first updates, or let them start sooner for this check."
    )


_CHECKS: tuple[Callable[[Resolution], Inconclusive | None], ...] = (
    ending.bad_ending,
    _instrument_missing,
    _of_labels,
    _without_a_probe,
    _too_little_seen,
    floor_check.growth_without_a_cause,
    _learning_not_seen,
)
