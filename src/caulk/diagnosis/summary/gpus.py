"""The account of each GPU: its processes, its ledger and its forecast."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.gpu_cards import card_at, memories_of, pools_on, room_on
from caulk.diagnosis.growth.gpu_pools import PoolData
from caulk.diagnosis.growth.largest import holdings_of
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.summary.forecast import forecast_of
from caulk.diagnosis.summary.ledger import parts_of
from caulk.diagnosis.verdict import Device, DeviceUse, Finding, Forecast, Ledger, Memory

_MOST_HOLDERS = 3


def device_of(
    resolution: Resolution, memory: Memory, findings: Sequence[Finding], end: float, pace: float | None
) -> Device:
    run = resolution.run
    pools, card, room = pools_on(run, memory), card_at(run, memory, end), room_on(run, memory, end)
    known = pools[0].last if pools else None
    return Device(
        memory=memory.name,
        uuid=memory.uuid,
        index=card.get("index"),
        name=card.get("name") or (known.name if known else None),
        total_bytes=card.get("total") or (known.total if known else None),
        processes=tuple(_uses(run, pools, card.get("by_process", {}))),
        ledger=_ledger(resolution, memory, pools),
        forecast=forecast_of(findings, room, run.record.header.seconds - end, pace) if room else Forecast(),
    )


def blind_spots_on_gpus(run: RunData) -> Iterator[str]:
    """What the driver and the allocators did not tell, in sentences."""
    for memory in memories_of(run) if run.window else ():
        looks = [reading.gpus[memory.card] for reading in run.record.readings if memory.card in reading.gpus]
        pools = pools_on(run, memory)
        if not looks and any(pool.data for pool in pools):
            yield (
                f"The GPU driver gave no figures for {memory.name}, so memory outside the memory pools of torch and "
                "JAX is not seen."
            )
        elif looks and not any(look["by_process"] for look in looks):
            yield (
                f"The GPU driver did not say which processes use {memory.name}, as in some containers, so memory "
                "outside the memory pools of torch and JAX is seen only as a total for the whole GPU."
            )
        if not all(pool.last.has_statistics for pool in pools):
            yield (
                f"JAX's allocator keeps no statistics for {memory.name}, so peaks are not seen there, and only arrays "
                "that a Python object refers to count as in use."
            )


def _uses(run: RunData, pools: list[PoolData], by_process: dict[str, int]) -> Iterator[DeviceUse]:
    for pool in pools:
        last = pool.last
        moment = pool.snapshot(run.builder, [seen for _, seen in pool.seen].index(last))
        holders = tuple(holdings_of(moment, thresholds.MIN_HOLDING_SHARE * last.in_use)[:_MOST_HOLDERS])
        driver, held = by_process.get(str(pool.process.number)), sum(size for _, size, _ in last.held)
        peak = max(seen.peak for _, seen in pool.seen) if last.has_statistics else None
        outside = _outside_of(run, pool)
        yield DeviceUse(pool.process.pid, driver, last.framework, last.pool, last.in_use, peak, held, holders, outside)
    for number, size in by_process.items():
        if int(number) in run.processes.keys() - {pool.process.number for pool in pools}:
            yield DeviceUse(run.processes[int(number)].pid, size)


def _outside_of(run: RunData, pool: PoolData) -> int | None:
    """The driver's figure for the process, less its pool, at the latest moment at which the pool's size is sure."""
    sizes = [(census.time, seen.pool or seen.in_use) for census, seen in pool.seen]
    still = [(start, end, size) for (start, size), (end, later) in itertools.pairwise(sizes) if size == later]
    for reading in reversed(run.record.readings):
        look = reading.gpus.get(pool.memory.card, {})
        time, driver = look.get("time", reading.time), look.get("by_process", {}).get(str(pool.process.number))
        if driver and (size := next((size for start, end, size in still if start <= time <= end), None)) is not None:
            return max(int(driver) - size, 0)
    return None


def _ledger(resolution: Resolution, memory: Memory, pools: list[PoolData]) -> Ledger:
    host_data = [pool.data for pool in pools if pool.data]
    if not host_data:
        return Ledger()
    outside = [label.finding for label in resolution.labels if label.kind == "unattributed"]
    growth = sum(finding.bytes for finding in outside if finding.memory.card == memory.card)
    parts = Counter({"unattributed": growth})
    for data in host_data:
        first, last = data.window.judged[0], data.window.judged[-1]
        growth += last.resident - first.resident
        parts.update({name: round(size) for name, size in parts_of(resolution, data).items()})
    return Ledger(growth, growth - sum(parts.values()), tuple(part for part in parts.most_common() if part[1]))
