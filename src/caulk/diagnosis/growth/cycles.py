"""A process's garbage, and the collections that free it."""

from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.cleanup_calls import COLLECT
from caulk.diagnosis.growth.cycle_makers import Cycle, describe_cycle
from caulk.diagnosis.growth.largest import locate
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import HOST, Link, Memory, Site
from caulk.record.census import BEFORE_COLLECT
from caulk.record.run import Process


def is_kept_down_by_calls(run: RunData, data: ProcessData) -> bool:
    """Whether the garbage that the censuses find is only waiting for the next of frequent calls of gc.collect()."""
    most = max(data.garbage.series[data.window.start :]) if data.garbage else 0
    return any(
        calls.call == COLLECT
        and data.process in calls.processes
        and calls.most_calls >= max(len(data.window.judged), thresholds.MIN_CLEANUP_CALLS)
        and 0 < most <= thresholds.MAX_WAITING_GARBAGE_RATIO * calls.freed_each
        for calls in run.cleanup_calls
    )


def left_to_the_governor(data: ProcessData) -> float:
    """The garbage that a census may find only because the governor's next collection has yet to come."""
    done = fix_log.useful_collections(data.builder, data.process)
    return thresholds.MAX_WAITING_GARBAGE_RATIO * done.bytes / done.paid if done else 0


class Collected(NamedTuple):
    cycle: Cycle
    site: Site | None = None
    path: tuple[Link, ...] = ()
    ends_trials: bool = False  # closed envs or collectors are in it
    memory: Memory = HOST


def before_collections(run: RunData, process: Process) -> Collected:
    """The garbage that the program's or the governor's collections free, from the censuses just before some."""
    censuses = run.record.censuses.get(process.number, [])
    moments = [run.snapshot(process, census) for census in censuses if census.trigger == BEFORE_COLLECT]
    for pool in (pool for pool in run.pools if pool.process is process):
        before = (index for index, (census, _) in enumerate(pool.seen) if census.trigger == BEFORE_COLLECT)
        moments += [pool.snapshot(run.builder, index) for index in before]
    waiting = {data: data.garbage.holder for data in moments if data.garbage and data.garbage.holder.children}
    if not waiting:
        return Collected(Cycle([], "Break the reference cycles among these objects."))
    # The latest that has its share: an early one may be set-up's, and one may have come just after a collection.
    most = max(garbage.total("bytes")[0] for garbage in waiting.values())
    data = [
        data
        for data, garbage in waiting.items()
        if garbage.total("bytes")[0] >= thresholds.NEGLIGIBLE_GARBAGE_SHARE * most
    ][-1]
    start = heaviest_garbage(waiting[data])
    ends_trials = bool(waiting[data].total("closed")[0])
    return Collected(describe_cycle(data, start), *locate(data, start), ends_trials, data.memory)


def heaviest_garbage(root: Holder) -> Holder:
    return max(root.children.values(), key=lambda child: max(child.total("bytes")), default=root)
