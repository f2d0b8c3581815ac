"""Reasons not to call a run healthy, and what the instruments could not see."""

import statistics
from typing import NamedTuple

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.summary import ledger
from caulk.diagnosis.trends import fit
from caulk.record.run import DAEMON, MONITOR, Record

_MOST_POINTS = 40  # a fit takes time by their square
_MOST_NAMES = 4


class Inconclusive(NamedTuple):
    reason: str
    seconds_needed: float | None = None


def why_inconclusive(run: RunData) -> Inconclusive | None:
    """Why a run in which no leak was found cannot be called healthy, or None if it can."""
    record, host_data, seconds = run.record, run.host_data, run.record.header.seconds
    if run.reasons_inconclusive:
        return Inconclusive(run.reasons_inconclusive[0])
    if not any(process.python for process in record.processes) and seconds > 0:
        return _from_outside(run)
    if (
        not host_data
        and seconds >= thresholds.USUALLY_ENOUGH_SECONDS
        and record.header.ended != "out-of-memory"
        and _is_flat(record)
    ):
        return None  # as when the work is done by short-lived workers
    if not host_data and seconds >= thresholds.AMPLE_SECONDS:
        return Inconclusive(
            "Memory is not flat, and no process both lived long and ran Python often enough to be judged."
        )
    spans = [data.window.moments[-1].time - data.window.moments[0].time for data in host_data]
    if max(spans, default=0) < thresholds.MIN_HEALTHY_SECONDS:
        if record.header.ended == "exited" and record.header.status and not record.header.interrupted:
            return Inconclusive("The program failed before enough of it was seen: mend that first.")
        return Inconclusive(
            "Too little of the training loop was seen after warm-up.", max(thresholds.USUALLY_ENOUGH_SECONDS, seconds)
        )
    for data in host_data:
        if data.window.has_just_begun_to_learn:
            return Inconclusive("Learning had only just begun.", max(thresholds.USUALLY_ENOUGH_SECONDS, seconds))
        for label in data.labels:
            if label.slowing and data.window.change(label.series) >= thresholds.MIN_UNEXPLAINED_BYTES:
                return Inconclusive("Memory grows, but more and more slowly: it may or may not level off.", 2 * seconds)
    # Growth that no cause explains is still growth.
    for data in host_data:
        explained = [
            sum(label.series[index] for label in data.labels + data.absorbed)
            for index in range(len(data.window.moments))
        ]
        rest = [census.resident - size for census, size in zip(data.window.moments, explained, strict=True)]
        if (rising := data.window.rise(rest, thresholds.MIN_UNEXPLAINED_BYTES)) and not data.window.is_slowing(rest):
            return Inconclusive(
                f"Memory grew by {units.size(rising.growth)} that no one cause accounts for.", 2 * seconds
            )
    others = ledger.elsewhere(record, host_data)
    others = others[:: len(others) // _MOST_POINTS + 1]
    rising = fit.rise([time for time, _ in others], [size for _, size in others], thresholds.MIN_UNEXPLAINED_BYTES)
    if rising and not run.explains_others:
        return Inconclusive(
            f"Memory grew by {units.size(rising.growth)} outside the judged processes, in other or new ones."
        )
    if record.header.ended == "out-of-memory" and not any(data.labels for data in host_data):
        return Inconclusive("Nothing grew steadily before the end: a single large allocation is the likely cause.")
    return None


def _from_outside(run: RunData) -> Inconclusive | None:
    seconds, window = run.record.header.seconds, run.window
    if window is None or seconds < thresholds.MIN_HEALTHY_OUTSIDE_SECONDS or run.record.header.ended == "out-of-memory":
        sizes = [reading.bytes for reading in run.record.readings if reading.bytes]
        seen = f" Memory went from {units.size(sizes[0])} to {units.size(sizes[-1])}." if sizes else ""
        return Inconclusive(
            f"No process had a probe in it, and too little was seen from outside.{seen}",
            thresholds.USUALLY_ENOUGH_SECONDS,
        )
    total = window.floor(lambda reading: reading.bytes)
    growth = total.ys[-1] - total.ys[0]
    rest = growth - sum(finding.bytes for finding in run.findings if finding.kind == "filling")
    if rest >= thresholds.MIN_UNEXPLAINED_BYTES or (
        rest > thresholds.MIN_UNEXPLAINED_SHARE * growth > 0 and total.rise(thresholds.MAX_LEVEL_BYTES)
    ):
        return Inconclusive(
            f"From outside, memory grew by {units.size(growth)}: too little or too unevenly to judge.", 2 * seconds
        )
    return None


def _is_flat(record: Record) -> bool:
    """Whether, by the readings after warm-up, the second half rises no higher than the first."""
    seconds = record.header.seconds
    early, late = (
        [
            reading.bytes
            for reading in record.readings
            if reading.bytes and start < reading.time / seconds <= start + 0.4
        ]
        for start in (0.2, 0.6)
    )
    return bool(early and late) and all(
        pick(late) - pick(early) < thresholds.MAX_LEVEL_BYTES for pick in (max, statistics.median)
    )


def blind_spots(record: Record, host_data: list[ProcessData]) -> tuple[str, ...]:
    """What the instruments could not see, in sentences."""
    spots = list(record.header.problems)
    last = [data.window.judged[-1] for data in host_data]
    is_monitor = record.header.program == MONITOR and any(process.python for process in record.processes)
    if is_monitor:
        spots.append(
            "Without `caulk run`, C allocations are seen only as a total, so a native leak, a chained autograd graph "
            "and fragmentation have no line or cause. Short peaks, who opened a file, settings from before the block, "
            "and workers that are not forked inside it are not seen either."
        )
    elif any(not census.sees_malloc for census in last):
        spots.append("The sampler did not see malloc (was LD_PRELOAD changed?), so arrays and C memory have no lines.")
    elif any(census.malloc_free < 0 for census in last):
        spots.append("This allocator gives no statistics, so fragmentation cannot be seen.")
    peaks: dict[str, int] = {}
    for reading in record.readings:
        for number, size in reading.by_process.items():
            peaks[number] = max(peaks.get(number, 0), size)
    unprobed = [
        process
        for process in record.processes
        if not process.python and process.role != DAEMON and process.last_seen - process.began >= 1
    ]
    notable = [
        process
        for process in unprobed
        if process.name.startswith("python") or peaks.get(str(process.number), 0) >= thresholds.MIN_UNEXPLAINED_BYTES
    ]
    unprobed = notable if notable or any(process.python for process in record.processes) else unprobed
    if unprobed:
        names = ", ".join(sorted({process.name for process in unprobed})[:_MOST_NAMES])
        spots.append(
            f"Seen from outside only: {names} ({len(unprobed)} in all). A probe would have added the line, the holder, "
            f"the kind of cause and the rate a step, and told a buffer that fills from a leak. {_way_in(record, names)}"
        )
    return tuple(spots)


def _way_in(record: Record, names: str) -> str:
    if record.header.watched:
        return "A Python program gets one if it is started with `caulk run`."
    if "python" not in names:
        return "There is one for Python only."
    return (
        "It needs the Python version that caulk was installed with, run without -I, -E or -S and with PYTHONPATH kept."
    )
