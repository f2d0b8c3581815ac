"""Endings after which a run cannot be called healthy: a refused allocation, a kill for memory, a failure, a hang."""

import itertools

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.summary.capacity import rounded_down
from caulk.diagnosis.verdict import Inconclusive
from caulk.record import linux_signals
from caulk.record.run import Event

_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP", "SIGSYS")
_FROM_A_SHELL = 128  # added to a signal's number


def bad_ending(resolution: Resolution) -> Inconclusive | None:
    run = resolution.run
    reason = _for_memory(resolution) if run.record.header.ended == "out-of-memory" else _failure(run) or _hang(run)
    return Inconclusive(reason) if reason else None


def _for_memory(resolution: Resolution) -> str:
    run = resolution.run
    if not run.record.header.on_device and (refusal := _refusal(run)):
        return refusal
    if any(label.kind == "filling" and label.finding.bytes_to_come for label in resolution.labels):
        return "No leak was found: a buffer was still filling."
    if not any(process.python for process in run.record.processes):
        return "caulk saw the run from outside only, and nothing grew steadily before the end."
    return "Nothing grew steadily before the end: a single large allocation is the likely cause."


def last_request(run: RunData) -> Event | None:
    """The allocation that was refused as the run ended."""
    events = [event for event in (*run.events("refused"), *run.events("failed")) if event.facts.get("bytes")]
    late = [event for event in events if run.record.header.seconds - event.time < thresholds.LAST_MOMENTS_SECONDS]
    return late[-1] if late else None


def _refusal(run: RunData) -> str | None:
    """What was asked for, where, and how much would have fitted, if that one request is why the run ended."""
    if not (request := last_request(run)) or not run.record.readings:
        return None
    size, then = request.facts["bytes"], run.record.reading_at(request.time)
    room = max(min([then.headroom, *then.address_space[1:]]), 0)
    if limits := [event.facts["address_limit"] for event in run.events("refused") if event.facts.get("address_limit")]:
        room = min(room, max(limits[-1] - then.bytes, 0))
    if size < thresholds.MIN_HOLDING_SHARE * then.bytes:
        return None  # only the last straw
    line = line_of(request.stack)
    asked = f"{run.builder.where(line) if line else 'The program'} asked for {units.size(size)}"
    share = thresholds.USABLE_HEADROOM_SHARE * room / size
    if share >= 1:
        return f"{asked}, and was refused. Fix: ask for less at once, or lift the limit that refused it."
    rows = request.facts.get("rows", 0)
    if rows * share >= 1:
        smaller = f"lower its capacity from {rows:,} rows to {rounded_down(rows * share):,} or fewer"
    else:
        smaller = f"lower its size or capacity to {units.size(share * size)} or less"
    return (
        f"{asked}, and {units.size(room)} was free. Fix: {smaller}, and further if more such arrays follow; store "
        "smaller items; or ask for more memory."
    )


def _failure(run: RunData) -> str | None:
    header = run.record.header
    if not header.status or header.interrupted:
        return None
    number = -header.status if header.status < 0 else header.status - _FROM_A_SHELL
    if linux_signals.NAMES.get(number) in _CRASHES:
        return "The program crashed, so what it would have done with memory was not seen: fix that first."
    if 0 < number <= linux_signals.HIGHEST:
        return None  # it was stopped, as by Ctrl-C or a scheduler
    error = next((event for event in reversed(run.events("failed"))), None)
    line = error and line_of(error.stack)
    how = f" with {error.facts.get('type')}" if error else ""
    how += f" at {run.builder.where(line)}" if line else ""
    if run.host_data:
        return f"The program failed{how}. No leak was found until then, but the rest was not seen: fix that first."
    return f"The program failed{how} before enough of it was seen: fix that first."


def _hang(run: RunData) -> str | None:
    """Says so if the loop had long stood still when the run was stopped, and no other work was seen in its place."""
    record, header = run.record, run.record.header
    has_ended_by_itself = header.ended == "exited" and not header.interrupted and not header.status
    pairs = itertools.pairwise(record.readings)
    moves = [now for before, now in pairs if now.steps > before.steps or now.updates > before.updates]
    if has_ended_by_itself or not moves:
        return None
    last, still = moves[-1], header.seconds - moves[-1].time
    longest_pause = max((later.time - earlier.time for earlier, later in itertools.pairwise(moves)), default=0)
    least = max(
        thresholds.MIN_HANG_SECONDS,
        min(thresholds.MIN_HANG_SHARE * header.seconds, thresholds.SURE_HANG_SECONDS),
        thresholds.HANG_TO_PAUSE_RATIO * longest_pause,
    )
    at_work = any(
        sum(census.time > last.time for census in run.censuses(process)) > thresholds.MIN_TREND_POINTS
        for process in record.processes
    )
    if still < least or (at_work and not last.updates):
        return None
    after = f"step {units.count(last.steps)}" if last.steps else f"update {units.count(last.updates)}"
    return (
        f"The program made no progress in its last {units.duration(still)}, after {after}. It may have hung, and flat "
        "memory then shows nothing."
    )
