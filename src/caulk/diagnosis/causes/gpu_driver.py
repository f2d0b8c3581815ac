"""Growth that only the GPU's driver sees, in a process with no torch or JAX pool."""

from collections.abc import Iterator
from functools import partial

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.gpu_cards import memories_of
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import LEAK, Memory
from caulk.record.run import Process, Reading


def examine(run: RunData) -> Iterator[Label]:
    for memory in memories_of(run):
        yield from _outside_pools(run, memory)


def _outside_pools(run: RunData, memory: Memory) -> Iterator[Label]:
    window = run.window
    pooled = {pool.process.number for pool in run.pools}
    for process in run.lasting(run.record.processes):
        if window is None or process.number in pooled:
            continue
        curve = window.lowest(partial(_drivers_figure, memory, process))
        if (trend := curve.rise(thresholds.MIN_DRIVER_BYTES)) and not curve.is_slowing:
            evidence = (
                f"The driver's figure for {process.name} (pid {process.pid}) grew by {units.size(trend.growth)}, and "
                "no torch or JAX pool was seen in it."
            )
            fix = (
                "Close each renderer, simulator or session that it makes. For torch or JAX, start it with `caulk run`."
            )
            finding = run.builder.finding(
                "unattributed", LEAK, process, [evidence], fix, size=trend.growth, memory=memory
            )
            yield Label(window.add_rates(finding, trend.slope))


def _drivers_figure(memory: Memory, process: Process, reading: Reading) -> int | None:
    by_process: dict[str, int] = reading.gpus.get(memory.card, {}).get("by_process", {})
    return by_process.get(str(process.number))
