"""A GPU's pool grows because the peak in use does, which is no fragmentation: a pool keeps what it once needed."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.verdict import HOST, NOTE, Inconclusive


def examine(data: ProcessData) -> Iterator[Label]:
    window, free = data.window, data.free_heap.trend
    if data.memory == HOST or not free.is_rising or free.growth < thresholds.MIN_GPU_FRAGMENTATION_BYTES:
        return
    pools = [census.pools[0] for census in window.moments]
    peaks = [float(pool.peak) for pool in pools]
    beyond_kept = window.change(peaks) - max(window.growth([pool.in_use for pool in pools]), 0)
    if beyond_kept < thresholds.MIN_PEAK_SHARE_OF_POOL_GROWTH * free.growth:
        return
    reason = (
        f"The peak in use on {data.memory.name} rose from {units.size(peaks[window.start])} to "
        f"{units.size(peaks[-1])}, and torch's memory pool grew with it, though the tensors are freed each time. "
        "Batches or sequences get larger: check that the largest will fit."
    )
    garbage = max(data.garbage.series) if data.garbage else 0
    is_garbage = 2 * garbage >= beyond_kept or fix_log.useful_collections(data.builder, data.process)
    finding = data.builder.finding("spike", NOTE, data.process, [reason], None, memory=data.memory)
    doubt = None if is_garbage else Inconclusive(reason)  # garbage has a finding of its own
    yield Label(finding, data, (data.free_heap,), is_silent=True, inconclusive=doubt)
