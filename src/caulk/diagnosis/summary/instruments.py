"""Instruments that were missing. The verdict names each, and calls no run healthy if one could hide a leak."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.record import instruments
from caulk.record.census import Census
from caulk.record.run import MONITOR, Process


class Instrument(NamedTuple):
    blind_spot: str
    # Given all that is missing: why this run cannot be called healthy, if the other instruments do not make up for it.
    doubt: Callable[[RunData, Collection[str]], str | None] = lambda run, missing: None


def missing_in(run: RunData) -> list[str]:
    """What the supervisor lacked, or any of the censuses that were judged."""
    censuses = (census for data in run.host_data for census in data.window.judged)
    found = {*run.record.header.missing, *(name for census in censuses for name in instruments.missing_from(census))}
    if run.host_data and not any(reading.bytes for reading in run.record.readings):
        found.add(instruments.PROCESS_SIZE)
    if run.record.header.program == MONITOR and any(process.python for process in run.record.processes):
        found.add(instruments.SAMPLER)
    return [name for name in _INSTRUMENTS if name in found] + sorted(found - _INSTRUMENTS.keys())


def blind_spots(run: RunData) -> list[str]:
    """A sentence for each missing instrument."""
    return [_instrument(name, run).blind_spot for name in missing_in(run)]


def doubt(run: RunData) -> str | None:
    """Why a missing instrument leaves a run with no leak unjudged. It is a clause, with no capital or full stop."""
    missing = missing_in(run)
    return next(filter(None, (_instrument(name, run).doubt(run, missing) for name in missing)), None)


def _instrument(name: str, run: RunData) -> Instrument:
    if name == instruments.SAMPLER and (run.record.header.program == MONITOR or run.policy.leak_test):
        return _SAMPLER_IN_A_TEST if run.policy.leak_test else _SAMPLER_IN_A_MONITOR
    if name == instruments.SAMPLER and run.record.header.was_attached:
        return _SAMPLER_IN_AN_ATTACH
    unknown = f"a later caulk noted that it could not read this: {name}"
    return _INSTRUMENTS.get(name) or Instrument(f"{unknown.capitalize()}.", lambda run, missing: unknown)


def _hides_c_memory(run: RunData, missing: Collection[str]) -> str | None:
    """A leak test is too short for C memory to show in the process's size, so it needs samples or malloc's count."""
    if run.policy.leak_test and instruments.SAMPLER in missing:
        return "this allocator gives no statistics, so a leak in C would not show: start Python with `caulk run`"
    return None


def _hides_copies(run: RunData, missing: Collection[str]) -> str | None:
    least = thresholds.MIN_WORKER_LIFE_SHARE * run.record.header.seconds
    forked = [process for process in run.record.processes if process.forked]
    if sum(process.last_seen - process.began for process in forked) < least:
        return None
    inherited = (_inherited_by(run, process) for process in forked)
    if all(census and _users_bytes(census) < thresholds.MIN_INHERITED_BYTES for census in inherited):
        return None
    return (
        "this kernel does not say which pages are shared, so forked workers may be copying what they inherit, unseen: "
        "start them with `spawn` for this check"
    )


def _inherited_by(run: RunData, worker: Process) -> Census | None:
    """The census that best shows what a worker began with: its first, or else its parent's nearest."""
    parents = (process for process in run.record.processes if process.pid == worker.parent_pid)
    known = run.censuses(worker)[:1] or [census for parent in parents for census in run.censuses(parent)]
    return min(known, key=lambda census: abs(census.time - worker.began), default=None)


def _users_bytes(census: Census) -> int:
    return sum(node.bytes for node in census.nodes if not node.library)


_INSTRUMENTS = {
    instruments.PROCESS_SIZE: Instrument(
        "This kernel does not give a process's size, so only Python's objects and the sampled blocks were measured.",
        lambda run, missing: "this kernel does not give a process's size, so nothing shows that it was level",
    ),
    instruments.RESIDENT_PAGES: Instrument(
        "This kernel did not say which pages of some large arrays are resident. They count at their full size, so "
        "their filling is unexplained, and may hide other growth.",
        lambda run, missing: "this kernel does not say which pages are resident, so a buffer may still be filling",
    ),
    instruments.SAMPLER: Instrument(
        "caulk could not track malloc (was LD_PRELOAD changed?), so it cannot name the lines that allocate arrays and "
        "C memory."
    ),
    instruments.MALLOC_STATISTICS: Instrument(
        "This allocator gives no statistics, so fragmentation cannot be seen.", _hides_c_memory
    ),
    instruments.SHARED_PAGES: Instrument(
        "This kernel does not say which pages processes share, so copy-on-write cannot be seen, and the run's total "
        "and its forecast may be too high.",
        _hides_copies,
    ),
    instruments.KILL_COUNTER: Instrument("This kernel does not count its out-of-memory kills."),
}
_SAMPLER_IN_A_MONITOR = Instrument(
    "Without `caulk run`, C allocations are seen only as a total, so caulk cannot name the line or the cause of a "
    "leak in C, a chained autograd graph or fragmentation. Short peaks, the line that opened a file, settings from "
    "before the block, and workers that are not forked inside it are not seen either."
)
_SAMPLER_IN_AN_ATTACH = Instrument(
    "caulk could not track malloc, so it cannot name the lines that allocate arrays and C memory."
)
_SAMPLER_IN_A_TEST = Instrument(
    "Without `caulk run`, C allocations are seen only as a total, so caulk cannot name their lines."
)
