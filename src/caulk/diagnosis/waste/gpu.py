"""Waste on a GPU: a pool far larger than its use, and a peak near the card's size."""

import math
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.gpu_cards import room_on
from caulk.diagnosis.growth.gpu_pools import PoolData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import NOTE, WASTE, Finding


def examine(resolution: Resolution) -> Iterator[Finding]:
    run = resolution.run
    for pool in run.pools:
        yield from filter(None, (_preallocation(run, pool), _spike(run, pool)))


def _preallocation(run: RunData, pool: PoolData) -> Finding | None:
    last, peak = pool.last, max(seen.peak for _, seen in pool.seen)
    if last.framework != "jax" or not last.pool or not last.total or not last.limit:
        return None
    if last.pool < thresholds.PREALLOCATED_SHARE * last.limit or last.pool - peak < max(
        thresholds.MIN_IDLE_POOL_BYTES, peak
    ):
        return None  # a pool that grew on demand stays below its limit
    fraction = math.ceil(100 * (thresholds.POOL_TO_PEAK_RATIO * peak + thresholds.POOL_SPARE_BYTES) / last.total) / 100
    evidence = (
        f"JAX took {units.size(last.pool)}, {last.pool / last.total:.0%} of the GPU, and used at most "
        f"{units.size(peak)}, {peak / last.total:.0%}."
    )
    fix = (
        f"Before JAX starts, set XLA_PYTHON_CLIENT_PREALLOCATE=false to take only what is needed, or "
        f"XLA_PYTHON_CLIENT_MEM_FRACTION={fraction:.2f}; or call caulk.configure(jax_preallocate=False) first."
    )
    starts = (event for event in run.events("reader") if event.process == pool.process.number)
    line = next((line_of(e.stack) for e in starts if (e.facts["reader"], e.facts["stage"]) == ("JAX", "start")), None)
    site, summary = (
        run.builder.site(line, "Started"),
        f"{units.size(last.pool)} reserved, at most {units.size(peak)} used",
    )
    return run.builder.finding(
        "preallocation", WASTE, pool.process, [evidence], fix, site, (), last.pool - peak, summary, pool.memory
    )


def _spike(run: RunData, pool: PoolData) -> Finding | None:
    """A finding for a peak far above the most that any census found in use."""
    baseline, peak = (max(getattr(seen, figure) for _, seen in pool.seen) for figure in ("in_use", "peak"))
    room = room_on(run, pool.memory, pool.seen[-1][0].time)
    if (
        room is None
        or run.record.header.on_device
        or peak - baseline < thresholds.MIN_GPU_SPIKE_SHARE * max(peak, room.limit)
    ):
        return None
    stacks = (census.stacks.get(seen.peak_stack) for census, seen in pool.seen if seen.peak == peak)
    site = run.builder.site(line_of(next(filter(None, stacks), [])))
    left = room.headroom + pool.last.in_use - peak
    evidence = (
        f"Memory in use rose from {units.size(baseline)} to {units.size(peak)} for a moment, leaving "
        f"{units.size(max(left, 0))} of the {units.size(room.limit)} limit."
    )
    fix = (
        "Allocate storage once, directly on the device where it stays; evaluate without gradients; or split the "
        "largest batch into chunks."
    )
    severity = WASTE if left < (1 - thresholds.GPU_SPIKE_NEAR_LIMIT_SHARE) * room.limit else NOTE
    summary = f"+{units.size(peak - baseline)} at the peak"
    return run.builder.finding(
        "spike", severity, pool.process, [evidence], fix, site, (), peak - baseline, summary, pool.memory
    )
