"""Growth on a GPU that only its driver sees: outside the pools of torch and JAX, as under a renderer or a simulator."""

import bisect
import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.gpu_cards import memories_of, pools_on
from caulk.diagnosis.growth.gpu_pools import PoolData
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.window import ReadingWindow
from caulk.diagnosis.verdict import LEAK, NOTE, Finding, Inconclusive, Memory
from caulk.record.census import Pool
from caulk.record.run import Process, Reading

_Look = dict[str, Any]  # the driver's figures for one card, as a Reading has them


@dataclasses.dataclass(frozen=True)
class _Outside:
    """One of the driver's figures for a card, less the pools that are part of it."""

    window: ReadingWindow
    memory: Memory
    pools: Sequence[PoolData]
    figure: Callable[[_Look], int | None]

    def at(self, reading: Reading, size: Callable[[Pool], int] = lambda pool: pool.pool or pool.in_use) -> float | None:
        look = reading.gpus.get(self.memory.card)
        if look is None or (total := self.figure(look)) is None:
            return None
        sizes = [_between_censuses(pool, look.get("time", reading.time), size) for pool in self.pools]
        return None if None in sizes else total - sum(filter(None, sizes))

    def rise(self) -> fit.Trend | None:
        """The trend, if it keeps rising by more than an error in the pools' sizes could explain."""
        least = thresholds.MIN_DRIVER_BYTES + sum(map(_possible_error, self.pools))
        curve = self.window.lowest(self.at)
        trend = curve.rise(least)
        # A pool that is emptied at each step is larger between the censuses than at them.
        beyond_peaks = self.window.lowest(lambda reading: self.at(reading, lambda pool: max(pool.pool or 0, pool.peak)))
        return trend if trend and not curve.is_slowing and beyond_peaks.rise(least) else None


def examine(run: RunData) -> Iterator[Label]:
    if run.window is None:
        return
    for memory in memories_of(run):
        if any(reading.gpus.get(memory.card, {}).get("by_process") for reading in run.record.readings):
            labels = (_of_process(run, run.window, memory, process) for process in run.lasting(run.record.processes))
            yield from filter(None, labels)
        elif label := _of_card(run, run.window, memory):
            yield label


def _between_censuses(pool: PoolData, time: float, size: Callable[[Pool], int]) -> float | None:
    """A pool's size at that time, or None if no census came before it or none after."""
    later = bisect.bisect_right(pool.seen, time, key=lambda seen: seen[0].time)
    if not 0 < later < len(pool.seen):
        return None
    (first, before), (last, after) = pool.seen[later - 1 : later + 1]
    return size(before) + (size(after) - size(before)) * (time - first.time) / (last.time - first.time)


def _possible_error(pool: PoolData) -> float:
    """By how much the driver's figure may outgrow a pool's. Without statistics, the allocator's rounding is unknown."""
    growth = max(seen.taken for _, seen in pool.seen) - min(seen.taken for _, seen in pool.seen)
    return growth * (thresholds.POOL_SIZE_ERROR_SHARE if pool.last.has_statistics else thresholds.MAX_ROUNDING_RATIO)


def _of_process(run: RunData, window: ReadingWindow, memory: Memory, process: Process) -> Label | None:
    pools = [pool for pool in pools_on(run, memory) if pool.process is process]
    memory = pools[0].memory if pools else memory
    outside = _Outside(window, memory, pools, lambda look: look["by_process"].get(str(process.number)))
    if not (trend := outside.rise()):
        return None
    evidence = (
        f"The GPU memory that nvidia-smi shows for {process.name} (pid {process.pid}) grew by "
        f"{units.size(trend.growth)}"
    )
    evidence += f" outside {_names_of(pools)}." if pools else ", and no memory pool of torch or JAX was seen in it."
    fix = "Close each renderer, simulator or session that it makes, or make one and reuse it."
    header = run.record.header
    may_attach = header.watched and not header.was_attached
    way_in = f"use `caulk attach {process.pid}`" if may_attach else "start it with `caulk run`"
    fix += "" if process.python else f" For torch or JAX, {way_in}."
    finding = run.builder.finding("unattributed", LEAK, process, [evidence], fix, size=trend.growth, memory=memory)
    return Label(_with_resets(window.add_rates(finding, trend.slope), outside))


def _of_card(run: RunData, window: ReadingWindow, memory: Memory) -> Label | None:
    """Doubts a run whose card fills, where the driver does not say which process fills it."""
    pools = pools_on(run, memory)
    if not (trend := _Outside(window, memory, pools, lambda look: look["total"] - look["free"]).rise()):
        return None
    reason = (
        f"The memory in use on {memory.name} grew by "
        f"{units.size(trend.growth)}{f' outside {_names_of(pools)}' if pools else ''}, and the GPU driver does not say "
        "whether that is this run's. If nothing else uses the GPU, a renderer or a simulator leaks."
    )
    finding = run.builder.finding("unattributed", NOTE, run.record.processes[0], [reason], None, memory=memory)
    return Label(finding, is_silent=True, inconclusive=Inconclusive(reason))


def _names_of(pools: Sequence[PoolData]) -> str:
    return " and ".join(sorted({"JAX's pool" if pool.last.framework == "jax" else "torch's pool" for pool in pools}))


def _with_resets(finding: Finding, outside: _Outside) -> Finding:
    """The finding with its rate for each reset. It grows at reset if resets predict it far better than steps."""
    looks = {
        look["time"]: (look["steps"], look["resets"], size)
        for reading in outside.window.judged
        if "time" in (look := reading.gpus.get(outside.memory.card, {})) and (size := outside.at(reading)) is not None
    }
    points = list(looks.values())[:: len(looks) // thresholds.MAX_DRIVER_LOOKS + 1]
    if len(points) < thresholds.MIN_TREND_POINTS or points[-1][1] - points[0][1] < thresholds.MIN_ENV_PHASE_TIMES:
        return finding
    steps, resets, sizes = zip(*points, strict=True)
    each, times = fit.slope(resets, sizes), units.count(resets[-1] - resets[0])
    by_resets, by_steps = _scatter(resets, sizes), _scatter(steps, sizes)
    if thresholds.BETTER_FIT_RATIO * by_resets < by_steps:
        sentence = f"It grows at reset: {units.size(each)} each time, over {times} resets."
        return dataclasses.replace(finding, grows_at="reset", bytes_each=each, evidence=(*finding.evidence, sentence))
    if thresholds.BETTER_FIT_RATIO * by_steps < by_resets:
        return finding
    sentence = f"It may grow at each step or at each reset: that would be {units.size(each)} each, over {times} resets."
    return dataclasses.replace(finding, evidence=(*finding.evidence, sentence))


def _scatter(xs: Sequence[float], ys: Sequence[float]) -> float:
    """The usual distance of the points from their line."""
    slope = fit.slope(xs, ys)
    residuals = [y - slope * x for x, y in zip(xs, ys, strict=True)]
    centre = statistics.median(residuals)
    return statistics.median(abs(residual - centre) for residual in residuals)
