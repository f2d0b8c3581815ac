"""Chooses the censuses and the readings that are judged, and the axis to judge them along."""

from collections import Counter

from caulk.diagnosis import thresholds
from caulk.diagnosis.trends.trials import find_trials, has_many_episodes
from caulk.diagnosis.trends.window import CensusWindow, Moment, ReadingWindow, Window
from caulk.record.census import FRAME, ONE_OFF_TRIGGERS, Census
from caulk.record.run import DAEMON, Reading, Record

COUNTED = "count"  # the trigger of a leak test's censuses, which go by counts, however short the time


def _end_of_warm_up(moments: list[Moment], axis: str) -> int:
    """The index of the first moment after the warm-up."""
    first, last = moments[0], moments[-1]
    warm = getattr(first, axis) + thresholds.WARM_UP_SHARE * (getattr(last, axis) - getattr(first, axis))
    for index, moment in enumerate(moments):
        if getattr(moment, axis) >= warm or moment.time - first.time >= thresholds.MAX_WARM_UP_SECONDS:
            return index
    return len(moments)


def census_window(censuses: list[Census], stall_share: float) -> CensusWindow | None:
    """The window of one process's main phase, or None if that is too short.

    If the steps end with more than `stall_share` of the time to go, the main phase is the work after them.
    """
    regular = [census for census in censuses if census.trigger not in ONE_OFF_TRIGGERS]
    chosen = _drop_after_training(_drop_last_evaluation(_main_phase(regular, stall_share)))
    if len(chosen) <= thresholds.MIN_TREND_POINTS:
        return None
    if chosen[-1].time - chosen[0].time < thresholds.MIN_PHASE_SECONDS and chosen[-1].trigger != COUNTED:
        return None
    axis = next((axis for axis in ("steps", "updates") if _advances(chosen, axis)), "time")
    latest_start = len(chosen) - thresholds.MIN_TREND_POINTS - 1
    trials = find_trials(chosen)
    if len(trials) >= thresholds.MIN_ALIKE_TRIALS and has_many_episodes(trials[0]):  # it is warm after the first
        latest_start = min(latest_start, len(trials[0].censuses))
    return Window(chosen, max(1, min(_end_of_warm_up(chosen, axis), latest_start)), axis)


def _main_phase(censuses: list[Census], stall_share: float) -> list[Census]:
    """The censuses at steps, or else at updates, which see the loop at one place each time; or those after them."""
    for trigger in ("step", "update"):
        matching = [census for census in censuses if census.trigger == trigger]
        if matching:
            later = [census for census in censuses if census.time > matching[-1].time]
            stall = censuses[-1].time - matching[-1].time
            long_stall = stall > stall_share * (censuses[-1].time - matching[0].time)
            if len(matching) > thresholds.MIN_TREND_POINTS and not (
                long_stall and len(later) > thresholds.MIN_TREND_POINTS
            ):
                return matching
            if len(later) > thresholds.MIN_TREND_POINTS:
                censuses = later
            elif len(censuses) > len(matching):  # steps so slow that most censuses fall between them
                return [census for census in censuses if census.time >= matching[0].time]
    return censuses


def _drop_last_evaluation(censuses: list[Census]) -> list[Census]:
    """Drops the censuses of an evaluation at the end, in which a leak of the training would seem to have stopped."""
    trained = [census.own_steps - census.evaluation_steps for census in censuses]
    if not censuses or not censuses[-1].evaluation_steps:
        return censuses
    end = trained.index(trained[-1]) + 1
    return censuses[:end] if end > 2 * thresholds.MIN_TREND_POINTS else censuses


def _drop_after_training(censuses: list[Census]) -> list[Census]:
    """Drops the censuses after the training function returned. Its locals are freed by then, hiding the leak."""
    running = [{node.name for node in census.nodes if node.edge == FRAME and not node.library} for census in censuses]
    seen = Counter(name for names in running for name in names)
    lasting = {name for name, count in seen.items() if count >= thresholds.TRAINING_FRAME_SHARE * len(censuses)}
    end = len(censuses)
    while end and not lasting <= running[end - 1]:
        end -= 1
    # Early censuses are many, so a short first phase may pass for the training.
    was_most_of_the_run = end and censuses[end - 1].time > (censuses[0].time + censuses[-1].time) / 2
    return censuses[:end] if was_most_of_the_run or len(censuses) - end <= thresholds.MIN_TREND_POINTS else censuses


def _advances(censuses: list[Census], axis: str) -> bool:
    """Whether that count goes on rising from census to census, to the end."""
    values = [getattr(census, axis) for census in censuses]
    late = values[len(values) // 2 :]
    return len(set(values)) > thresholds.MIN_TREND_POINTS and len(set(late)) > len(late) / 2


def reading_window(record: Record, stall_share: float) -> ReadingWindow | None:
    """The window of the supervisor's readings in the run's main phase, or None if they are too few."""
    readings = [reading for reading in record.readings if reading.bytes]
    if len(readings) <= 2 * thresholds.MIN_TREND_POINTS:
        return None
    for axis in ("steps", "updates"):
        values = [getattr(reading, axis) for reading in readings]
        if len(set(values)) > thresholds.MIN_TREND_POINTS:
            first, last = next(index for index, value in enumerate(values) if value), values.index(values[-1])
            if readings[-1].time - readings[last].time <= stall_share * (readings[-1].time - readings[first].time):
                return _long_enough(readings[first : max(last, first + 2)], axis)
            readings = readings[last:]  # the work goes on by another measure
    start, end = settled_at(record), readings[-1].time
    if record.header.ended != "running":
        end -= min(thresholds.COOL_DOWN_SHARE * end, thresholds.MAX_COOL_DOWN_SECONDS)
    return _long_enough([reading for reading in readings if start <= reading.time <= end], "time")


def _long_enough(readings: list[Reading], axis: str) -> ReadingWindow | None:
    """The window of these readings, if enough of them come after the warm-up."""
    if not readings:
        return None
    window = Window(readings, _end_of_warm_up(readings, axis), axis)
    return window if len(window.judged) > thresholds.MIN_TREND_POINTS and window.span() > 0 else None


def settled_at(record: Record) -> float:
    """The time before which growth is set-up, for what is judged by time."""
    return max(_ray_started_at(record), _compiled_at(record))


def _compiled_at(record: Record) -> float:
    """When the compiles ended, in a run with no steps or updates that went on for long afterwards.

    A program whose training is one compiled call may spend half of a short run compiling it.
    """
    if not record.readings or record.readings[-1].steps or record.readings[-1].updates:
        return 0.0
    last = max((event.time for event in record.events if event.kind == "compile"), default=0.0)
    least = max(thresholds.USUALLY_ENOUGH_SECONDS, thresholds.MIN_AFTER_COMPILES_SHARE * record.header.seconds)
    return last if record.header.seconds - last >= least else 0.0


def _ray_started_at(record: Record) -> float:
    """When Ray had started, if the run has it. Until then its processes, threads and sockets rise as a leak's do."""
    daemons = [process for process in record.processes if process.role == DAEMON]
    if not daemons:
        return 0.0
    pids, first = {process.pid for process in daemons}, daemons[0]
    workers = [p for p in record.processes if p.python and p.parent_pid in pids and p.last_seen - p.began > 1]
    raylet = next((process for process in daemons if process.name == "raylet"), first)
    return (workers[0] if workers else raylet).began + thresholds.RAY_CONNECT_SECONDS
