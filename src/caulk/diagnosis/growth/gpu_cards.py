"""The GPUs of a run, and the room on each. They are told apart by UUID, since each process may number them its way."""

import dataclasses
from typing import Any

from caulk.diagnosis.growth.gpu_pools import PoolData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import Memory
from caulk.record.run import Reading


def memories_of(run: RunData) -> list[Memory]:
    """A Memory for each card, named as the first process on it names it, or by the driver's number."""
    memories: dict[str, Memory] = {}
    for pool in run.pools:
        memories.setdefault(pool.memory.card, pool.memory)
    for reading in run.record.readings:
        for uuid, card in reading.gpus.items():
            memories.setdefault(uuid, Memory(f"cuda:{card['index']}", uuid))
    return list(memories.values())


def pools_on(run: RunData, memory: Memory) -> list[PoolData]:
    return [pool for pool in run.pools if pool.memory.card == memory.card]


def card_at(run: RunData, memory: Memory, time: float) -> dict[str, Any]:
    """The driver's latest figures by then, or else its first."""
    seen = [(reading.time, reading.gpus[memory.card]) for reading in run.record.readings if memory.card in reading.gpus]
    return next((card for moment, card in reversed(seen) if moment <= time), seen[0][1] if seen else {})


def _reserved(pool: PoolData, card: dict[str, Any]) -> int:
    """What a pool has of the card. JAX's cuda_async allocator may have its whole share, and gives only that limit."""
    last = pool.last
    if last.pool or not last.limit or not card:
        return last.pool or last.in_use
    at_most = card["by_process"].get(str(pool.process.number), card["total"] - card["free"])
    return max(last.limit if at_most >= last.limit else 0, last.in_use)


def room_on(run: RunData, memory: Memory, time: float) -> Reading | None:
    """The card as a Reading: its limit, and what its pools can still hand out. None if its size is unknown."""
    pools, card = [pool.last for pool in pools_on(run, memory)], card_at(run, memory, time)
    total = card.get("total") or next((pool.total for pool in pools if pool.total), None)
    if total is None:
        return None
    in_use = sum(pool.in_use for pool in pools) or sum(card.get("by_process", {}).values())
    taken = sum(_reserved(pool, card) for pool in pools_on(run, memory))
    limit, source, headroom = total, memory.name, card.get("free", total - taken) + (taken - in_use if pools else 0)
    if len(pools) == 1 and pools[0].limit and pools[0].limit - in_use < headroom:
        limit, source, headroom = pools[0].limit, f"JAX's share of {memory.name}", pools[0].limit - in_use
    then = run.record.reading_at(time)
    return dataclasses.replace(then, bytes=in_use, limit=limit, limit_source=source, headroom=headroom)
