"""Counts of what the kernel limits, that keep rising: processes, threads, descriptors and /dev/shm segments."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.fit import Curve
from caulk.diagnosis.trends.window import ReadingWindow
from caulk.diagnosis.verdict import Handles
from caulk.record.census import DESCRIPTOR, SEGMENT, THREAD, Census, Place
from caulk.record.run import Process, Reading

ENVS, PROCESSES, THREADS, DESCRIPTORS, SEGMENTS = "envs", "processes", "threads", "descriptors", "segments"


@dataclass(frozen=True)
class HandleGrowth:
    """One kind of handle that keeps rising in one process."""

    process: Process  # that opened them
    handles: Handles
    first: int
    line: Place | None
    memory: tuple[float, float] | None = None  # outside that process: the bytes so far, and their slope
    targets: tuple[str, ...] = ()  # what most of the new descriptors point to


def find_handle_growth(run: RunData) -> Iterator[HandleGrowth]:
    window = run.window
    if window is None or (window.axis == "time" and window.span() < thresholds.MIN_HANDLE_SECONDS):
        return
    yield from _processes(run, window)
    for process in run.lasting(run.record.processes):
        yield from _in_process(run, window, process)
        yield from _segments(run, window, process)


def _handles(window: ReadingWindow, what: str, curve: Curve, limit: int | None, source: str) -> Handles | None:
    rising = curve.rise(thresholds.MIN_NEW_HANDLES[what])
    if not rising or curve.is_slowing or curve.has_stopped:
        return None
    count, per_second = round(curve.ys[-1]), window.per("time", rising.slope) or 0.0
    left = max(limit - count, 0) / per_second if limit and per_second else None
    return Handles(what, count, window.per("steps", rising.slope), per_second, limit, source if limit else None, left)


def _processes(run: RunData, window: ReadingWindow) -> Iterator[HandleGrowth]:
    record, first, last = run.record, window.judged[0], window.judged[-1]
    curve = window.lowest(lambda reading: len(reading.by_process) + reading.zombies)
    handles = _handles(window, PROCESSES, curve, record.header.task_limit, "ulimit -u")
    if handles is None:
        return
    new = [process for process in record.processes if str(process.number) in last.by_process.keys() - first.by_process]
    starters = new or [process for process in record.processes if process.began > first.time]  # zombies
    by_pid = {process.pid: process for process in record.processes}
    line, parent_pid = Counter(
        [(line_of(process.origin), process.parent_pid) for process in starters] or [(None, 0)]
    ).most_common(1)[0][0]
    parent = by_pid.get(parent_pid, record.processes[0])
    if line and parent.number not in record.censuses:  # a fork server
        parent = by_pid.get(parent.parent_pid, parent)
    others = window.lowest(lambda reading: reading.bytes - reading.by_process.get(str(parent.number), 0))
    memory = (max(others.ys[-1] - min(others.ys), 0), max(fit.slope(others.xs, others.ys), 0))
    yield HandleGrowth(parent, handles, round(curve.ys[0]), line, memory)


def _in_process(run: RunData, window: ReadingWindow, process: Process) -> Iterator[HandleGrowth]:
    for column, what, letter, limit, source in (
        (0, DESCRIPTORS, DESCRIPTOR, process.descriptor_limit, "ulimit -n"),
        (1, THREADS, THREAD, run.record.header.task_limit, "ulimit -u"),
    ):
        curve = window.lowest(partial(_count, str(process.number), column))
        if handles := _handles(window, what, curve, limit, source):
            line = _opening_line(run.censuses(process, window.judged[-1].time), letter)
            first = round(curve.ys[0])
            targets = _new_targets(process.descriptor_targets, first, handles.count) if what == DESCRIPTORS else ()
            yield HandleGrowth(process, handles, first, line, targets=targets)


def _new_targets(looks: list[dict[str, int]], first: int, last: int) -> tuple[str, ...]:
    """The patterns that gained most while the count of descriptors went from `first` to `last`."""
    during = [look for look in looks if first <= sum(look.values()) <= last]
    if len(during) < 2:
        during = looks[-2:]
    gains = Counter(during[-1]) - Counter(during[0]) if during else Counter()
    least = thresholds.MIN_DESCRIPTOR_TARGET_SHARE * gains.total()
    return tuple(pattern for pattern, gain in gains.most_common() if pattern and gain >= least)


def _count(number: str, column: int, reading: Reading) -> int | None:
    return reading.handles[number][column] if number in reading.handles else None


def _segments(run: RunData, window: ReadingWindow, process: Process) -> Iterator[HandleGrowth]:
    """Growth in /dev/shm segments, by the probe's own list, since /dev/shm is the whole machine's."""
    last = window.judged[-1]
    censuses = [c for c in run.censuses(process, last.time) if c.time >= window.judged[0].time]
    xs = [float(getattr(census, window.axis)) for census in censuses]
    segments = [[opening for opening in census.openings if opening.what == SEGMENT] for census in censuses]
    counts, sizes = ([sum(getattr(one, name) for one in some) for some in segments] for name in ("number", "bytes"))
    handles = _handles(window, SEGMENTS, Curve(xs, counts), None, "")
    if handles is None:
        return
    slope = max(fit.slope(xs, sizes), 0)
    if last.shm and (rate := window.per("time", slope)):
        handles = Handles(
            SEGMENTS, handles.count, handles.per_step, handles.per_second, last.shm[0], "/dev/shm", last.shm[1] / rate
        )
    resident = censuses[-1].resident - censuses[0].resident  # segments that are still mapped are in the process's own
    unmapped = resident < thresholds.MIN_MAPPED_SEGMENT_SHARE * (sizes[-1] - sizes[0])
    yield HandleGrowth(
        process, handles, counts[0], _opening_line(censuses, SEGMENT), (sizes[-1], slope) if unmapped else None
    )


def _opening_line(censuses: list[Census], letter: str) -> Place | None:
    gains: Counter[Place | None] = Counter()
    for census, sign in ((censuses[0], -1), (censuses[-1], 1)) if censuses else ():
        for opening in census.openings:
            if opening.what == letter:
                gains[line_of(census.stacks.get(opening.stack, ()))] += sign * opening.number
    return next(
        (
            line
            for line, gain in gains.most_common(2)
            if line and gain > thresholds.MIN_OPENING_LINE_SHARE * gains.total() > 0
        ),
        None,
    )
