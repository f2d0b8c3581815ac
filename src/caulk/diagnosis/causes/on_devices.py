"""What only a GPU has: a pool far larger than its use, a peak near the card's size, and growth outside any pool."""

import math
from functools import partial

from caulk import units
from caulk.diagnosis.devices import memories_of, room_on
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.pools import PoolCase
from caulk.diagnosis.scene import line_of
from caulk.diagnosis.verdict import LEAK, NOTE, WASTE, Finding, Memory
from caulk.record.run import Process, Sample

_LEAST_IDLE = 1e9  # bytes of a pool that were never used
_ROOM = 1.25  # times the peak, for the pool's own gaps
_SPARE = 256e6
_NEAR_SHARE = 0.9  # of the limit; a GPU's peak is often chosen to be high
_NOTABLE_SHARE = 0.25  # of the limit, and of the peak
_LEAST_GROWTH = 128e6


def examine(inquiry: Inquiry) -> None:
    for pool in inquiry.pools:
        inquiry.findings += filter(None, (_preallocation(inquiry, pool), _spike(inquiry, pool)))
    for memory in memories_of(inquiry):
        _outside_pools(inquiry, memory)


def _preallocation(inquiry: Inquiry, pool: PoolCase) -> Finding | None:
    last, peak = pool.last, max(seen.peak for _, seen in pool.seen)
    if last.framework != "jax" or not last.pool or not last.total or not last.limit:
        return None
    if last.pool < 0.9 * last.limit or last.pool - peak < max(_LEAST_IDLE, peak):
        return None  # a pool that grew on demand stays below its limit
    fraction = math.ceil(100 * (_ROOM * peak + _SPARE) / last.total) / 100
    evidence = (
        f"JAX took {units.size(last.pool)}, {last.pool / last.total:.0%} of the card, and used at most "
        f"{units.size(peak)}, {peak / last.total:.0%}."
    )
    fix = (
        f"Before JAX starts, set XLA_PYTHON_CLIENT_PREALLOCATE=false to take only what is needed, or "
        f"XLA_PYTHON_CLIENT_MEM_FRACTION={fraction:.2f}; or call caulk.configure(jax_preallocate=False) first."
    )
    starts = (event for event in inquiry.events("reader") if event.process == pool.process.number)
    line = next((line_of(e.stack) for e in starts if (e.facts["reader"], e.facts["stage"]) == ("JAX", "start")), None)
    site, summary = inquiry.scene.site(line, "Started"), f"{units.size(last.pool)} taken for {units.size(peak)}"
    return inquiry.scene.finding(
        "preallocation", WASTE, pool.process, [evidence], fix, site, (), last.pool - peak, summary, pool.memory
    )


def _spike(inquiry: Inquiry, pool: PoolCase) -> Finding | None:
    """The baseline is the most that any census found in use."""
    baseline, peak = (max(getattr(seen, figure) for _, seen in pool.seen) for figure in ("in_use", "peak"))
    room = room_on(inquiry, pool.memory, pool.seen[-1][0].time)
    if room is None or inquiry.record.header.on_device or peak - baseline < _NOTABLE_SHARE * max(peak, room.limit):
        return None
    stacks = (census.stacks.get(seen.peak_stack) for census, seen in pool.seen if seen.peak == peak)
    site = inquiry.scene.site(line_of(next(filter(None, stacks), [])))
    left = room.headroom + pool.last.in_use - peak
    evidence = (
        f"Memory in use rose from {units.size(baseline)} to {units.size(peak)} for a moment, leaving "
        f"{units.size(max(left, 0))} of the {units.size(room.limit)} limit."
    )
    fix = (
        "Allocate storage once, directly on the device where it stays; evaluate without gradients; or split the "
        "largest batch into chunks."
    )
    severity = WASTE if left < (1 - _NEAR_SHARE) * room.limit else NOTE
    summary = f"+{units.size(peak - baseline)} at the peak"
    return inquiry.scene.finding(
        "spike", severity, pool.process, [evidence], fix, site, (), peak - baseline, summary, pool.memory
    )


def _outside_pools(inquiry: Inquiry, memory: Memory) -> None:
    timeline = inquiry.timeline
    pooled = {pool.process.number for pool in inquiry.pools}
    for process in inquiry.lasting(inquiry.record.processes):
        if timeline is None or process.number in pooled:
            continue
        curve = timeline.curve(partial(_drivers_figure, memory, process))
        if (trend := curve.rise(_LEAST_GROWTH)) and not curve.is_slowing:
            evidence = (
                f"The driver's figure for {process.name} (pid {process.pid}) grew by {units.size(trend.growth)}, and "
                "no torch or JAX pool was seen in it."
            )
            fix = (
                "Close each renderer, simulator or session that it makes. For torch or JAX, start it with `caulk run`."
            )
            finding = inquiry.scene.finding(
                "unattributed", LEAK, process, [evidence], fix, size=trend.growth, memory=memory
            )
            inquiry.findings.append(timeline.with_rates(finding, trend.slope))


def _drivers_figure(memory: Memory, process: Process, sample: Sample) -> int | None:
    by_process: dict[str, int] = sample.gpus.get(memory.card, {}).get("by_process", {})
    return by_process.get(str(process.number))
