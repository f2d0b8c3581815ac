"""A framework's pool on a GPU, recast as censuses of its own, so that the causes judge it as they judge the host."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.finding_builder import FindingBuilder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.trends.selection import census_window
from caulk.diagnosis.trends.window import Window
from caulk.diagnosis.verdict import Memory
from caulk.record.census import FRAMELESS, UNHELD_NATIVE, Blocks, Census, Pool
from caulk.record.run import Process


@dataclass(frozen=True)
class PoolData:
    process: Process
    memory: Memory
    seen: list[tuple[Census, Pool]]
    data: ProcessData | None  # None if too little was seen

    @property
    def last(self) -> Pool:
        """The pool's figures at the end of the evidence. At exit, a program has often given all back."""
        end = self.data.window.judged[-1].time if self.data else float("inf")
        return next(pool for census, pool in reversed(self.seen) if census.time <= end)

    def snapshot(self, builder: FindingBuilder, index: int = -1) -> ProcessData:
        return ProcessData(self.process, Window([recast(*self.seen[index])], 0, "time"), builder, self.memory)


def find_pools(builder: FindingBuilder, stall_share: float) -> Iterator[PoolData]:
    for number, censuses in builder.record.censuses.items():
        by_key: dict[tuple[str, int], list[tuple[Census, Pool]]] = {}
        for census in censuses if number in builder.processes else ():
            for pool in census.pools:
                by_key.setdefault((pool.framework, pool.ordinal), []).append((census, pool))
        for seen in by_key.values():
            pool, process = seen[-1][1], builder.processes[number]
            memory = Memory(f"cuda:{pool.ordinal}", pool.uuid)
            window = census_window([recast(census, pool) for census, pool in seen], stall_share)
            yield PoolData(process, memory, seen, ProcessData(process, window, builder, memory) if window else None)


def recast(census: Census, pool: Pool) -> Census:
    """The census as if the pool were the process's only memory."""
    held = {node: (size, pinned) for node, size, pinned in pool.held}
    nodes = [
        node._replace(bytes=size, pinned=pinned, reserved=0, opaque=0, envs=0, handles=0)
        for number, node in enumerate(census.nodes, 1)
        for size, pinned in [held.get(number, (0, 0))]
    ]
    # A tensor's host half comes from the same line as its data.
    hints = [
        blocks._replace(bytes=blocks.bytes // thresholds.HOST_SAMPLE_DISCOUNT_RATIO + 1)
        for blocks in census.blocks
        if blocks.node
    ]
    placed = sum(size for size, _ in held.values()) + sum(blocks.bytes for blocks in pool.blocks if not blocks.node)
    live = pool.in_use - (pool.rounding or 0)
    rest = Blocks(0, FRAMELESS, UNHELD_NATIVE, max(live - placed, 0), 0)
    return dataclasses.replace(
        census,
        nodes=nodes,
        blocks=[*pool.blocks, *hints, rest],
        resident=pool.taken,
        malloc_free=pool.taken - live,
        arena_free=0,
        minor_bytes=0,
        young=None,
        repeats=[],
        openings=[],
        native_blocks=[],
        pools=[pool],
    )
