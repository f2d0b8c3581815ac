"""The account of each GPU: its processes, its ledger and its forecast."""

from collections import Counter
from collections.abc import Iterator, Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.gpu_cards import card_at, pools_on, room_on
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
        ledger=_ledger(resolution, pools),
        forecast=forecast_of(findings, room, run.record.header.seconds - end, pace) if room else Forecast(),
    )


def _uses(run: RunData, pools: list[PoolData], by_process: dict[str, int]) -> Iterator[DeviceUse]:
    for pool in pools:
        last = pool.last
        moment = pool.snapshot(run.builder, [seen for _, seen in pool.seen].index(last))
        holders = tuple(holdings_of(moment, thresholds.MIN_HOLDING_SHARE * last.in_use)[:_MOST_HOLDERS])
        driver, held = by_process.get(str(pool.process.number)), sum(size for _, size, _ in last.held)
        peak = max(seen.peak for _, seen in pool.seen)
        yield DeviceUse(pool.process.pid, driver, last.framework, last.pool, last.in_use, peak, held, holders)
    for number, size in by_process.items():
        if int(number) in run.processes.keys() - {pool.process.number for pool in pools}:
            yield DeviceUse(run.processes[int(number)].pid, size)


def _ledger(resolution: Resolution, pools: list[PoolData]) -> Ledger:
    host_data = [pool.data for pool in pools if pool.data]
    if not host_data:
        return Ledger()
    parts: Counter[str] = Counter()
    growth = 0
    for data in host_data:
        first, last = data.window.judged[0], data.window.judged[-1]
        growth += last.resident - first.resident
        parts.update({name: round(size) for name, size in parts_of(resolution, data).items()})
    return Ledger(growth, growth - sum(parts.values()), tuple(part for part in parts.most_common() if part[1]))
