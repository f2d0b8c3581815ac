"""The account of each GPU. Cards are told apart by UUID, since each process may number them in its own way."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from caulk.diagnosis.forecast import forecast_of
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.largest import holdings_of
from caulk.diagnosis.ledger import parts_of, sample_at
from caulk.diagnosis.pools import PoolCase
from caulk.diagnosis.verdict import Device, DeviceUse, Finding, Forecast, Ledger, Memory
from caulk.record.run import Sample

_MOST_HOLDERS = 3


def memories_of(inquiry: Inquiry) -> list[Memory]:
    """One for each card, by the name that the first process on it uses; by the driver's number if none has a probe."""
    memories: dict[str, Memory] = {}
    for pool in inquiry.pools:
        memories.setdefault(pool.memory.card, pool.memory)
    for sample in inquiry.record.samples:
        for uuid, card in sample.gpus.items():
            memories.setdefault(uuid, Memory(f"cuda:{card['index']}", uuid))
    return list(memories.values())


def pools_on(inquiry: Inquiry, memory: Memory) -> list[PoolCase]:
    return [pool for pool in inquiry.pools if pool.memory.card == memory.card]


def _card_at(inquiry: Inquiry, memory: Memory, time: float) -> dict[str, Any]:
    """The driver's latest figures by then, or else its first."""
    seen = [(sample.time, sample.gpus[memory.card]) for sample in inquiry.record.samples if memory.card in sample.gpus]
    return next((card for moment, card in reversed(seen) if moment <= time), seen[0][1] if seen else {})


def room_on(inquiry: Inquiry, memory: Memory, time: float) -> Sample | None:
    """The card as a sample: its limit, and what its pools can still hand out. None if its size is unknown."""
    pools, card = [pool.last for pool in pools_on(inquiry, memory)], _card_at(inquiry, memory, time)
    total = card.get("total") or next((pool.total for pool in pools if pool.total), None)
    if total is None:
        return None
    in_use = sum(pool.in_use for pool in pools) or sum(card.get("by_process", {}).values())
    taken = sum(pool.pool or pool.in_use for pool in pools)
    limit, source, headroom = total, memory.name, card.get("free", total - taken) + (taken - in_use if pools else 0)
    if len(pools) == 1 and pools[0].limit and pools[0].limit - in_use < headroom:
        limit, source, headroom = pools[0].limit, f"JAX's share of {memory.name}", pools[0].limit - in_use
    then = sample_at(inquiry.record, time)
    return dataclasses.replace(then, bytes=in_use, limit=limit, limit_source=source, headroom=headroom)


def device_of(inquiry: Inquiry, memory: Memory, findings: Sequence[Finding], end: float, pace: float | None) -> Device:
    pools, card, room = pools_on(inquiry, memory), _card_at(inquiry, memory, end), room_on(inquiry, memory, end)
    known = pools[0].last if pools else None
    return Device(
        memory=memory.name,
        uuid=memory.uuid,
        index=card.get("index"),
        name=card.get("name") or (known.name if known else None),
        total_bytes=card.get("total") or (known.total if known else None),
        processes=tuple(_uses(inquiry, pools, card.get("by_process", {}))),
        ledger=_ledger(pools),
        forecast=forecast_of(findings, room, inquiry.record.header.seconds - end, pace) if room else Forecast(),
    )


def _uses(inquiry: Inquiry, pools: list[PoolCase], by_process: dict[str, int]) -> Iterator[DeviceUse]:
    for pool in pools:
        last = pool.last
        moment = pool.snapshot(inquiry.scene, [seen for _, seen in pool.seen].index(last))
        holders = tuple(holdings_of(moment, last.in_use / 10)[:_MOST_HOLDERS])
        driver, held = by_process.get(str(pool.process.number)), sum(size for _, size, _ in last.held)
        peak = max(seen.peak for _, seen in pool.seen)
        yield DeviceUse(pool.process.pid, driver, last.framework, last.pool, last.in_use, peak, held, holders)
    for number, size in by_process.items():
        if int(number) in inquiry.scene.processes.keys() - {pool.process.number for pool in pools}:
            yield DeviceUse(inquiry.scene.processes[int(number)].pid, size)


def _ledger(pools: list[PoolCase]) -> Ledger:
    cases = [pool.case for pool in pools if pool.case]
    if not cases:
        return Ledger()
    parts: Counter[str] = Counter()
    growth = 0
    for case in cases:
        first, last = case.window.judged[0], case.window.judged[-1]
        growth += last.resident - first.resident
        parts.update({name: round(size) for name, size in parts_of(case).items()})
    return Ledger(growth, growth - sum(parts.values()), tuple(part for part in parts.most_common() if part[1]))
