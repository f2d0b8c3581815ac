"""oneDNN keeps a kernel for each shape that a convolution or a recurrent layer meets on the CPU, up to a capacity."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import SiteComponent
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import add, line_of
from caulk.diagnosis.verdict import NOTE, Inconclusive
from caulk.record.census import Place

_SETTING, _DEFAULT_CAPACITY = "ONEDNN_PRIMITIVE_CACHE_CAPACITY", 1024
_UPPER_SETTING = "LRU_CACHE_CAPACITY"  # of ideep's cache, through which torch calls oneDNN for convolutions
_CONVOLUTIONS, _BACKWARD = "torch/nn/modules/conv.py", "torch/autograd/graph.py"
_ABOUT_THE_UPPER = (
    "torch keeps up to 1,024 more descriptions of convolutions, one for each shape. If memory is flat with "
    f"{_UPPER_SETTING}=64, that was the cause, and it has an end."
)
# Never 0 for LRU_CACHE_CAPACITY, with which a convolution crashes.
_FIX = (
    f"Pad to a few fixed lengths, or start the run with {_SETTING}=64 LRU_CACHE_CAPACITY=64, which is slower if more "
    "than about 30 shapes take turns."
)


def examine(run: RunData) -> Iterator[Label]:
    for data in run.host_data:
        kernels = _kernels_by_line(data)
        sites = [site for site in data.unheld if site.line in kernels and not site.trend.swing]
        if not sites:
            yield from _without_kernels(run, data)
            continue
        sites.sort(key=lambda site: -data.window.change(site.series))
        if label := _label(data, sites, add(*kernels.values()), _capacity(run, _SETTING)):
            yield label


def _kernels_by_line(data: ProcessData) -> dict[Place | None, list[float]]:
    counts: dict[Place | None, list[float]] = {}
    for index, census in enumerate(data.window.moments):
        for stack, count in census.kernels.items():
            line = line_of(census.stacks.get(stack, ()))
            counts.setdefault(line, [0] * len(data.window.moments))[index] += count
    return counts


def _capacity(run: RunData, setting: str) -> int:
    values = [event.facts["value"] for event in run.events("setting") if event.facts["name"] == setting]
    value = values[-1] if values else run.record.header.settings.get(setting)
    return int(value) if value and value.isdecimal() else _DEFAULT_CAPACITY


def _without_kernels(run: RunData, data: ProcessData) -> Iterator[Label]:
    """With oneDNN's cache switched off, nothing counts the entries of the one above it, which still fills."""
    if _capacity(run, _SETTING) or _capacity(run, _UPPER_SETTING) < _DEFAULT_CAPACITY:
        return
    files = {site: data.sites.callee_of(site.line).file for site in data.unheld if site.trend.is_rising}
    forward = [site for site in files if files[site].endswith(_CONVOLUTIONS)]
    sites = forward + [site for site in files if files[site].endswith(_BACKWARD)]
    if forward and sum(site.trend.growth for site in sites) < thresholds.MAX_KERNEL_DESCRIPTIONS_BYTES:
        reason = f"C memory grows at a convolution. {_ABOUT_THE_UPPER}"
        label = label_at(data, sites, "filling", _FIX, [reason], (forward[0].line, False), severity=NOTE)
        yield dataclasses.replace(label, is_slowing=False, inconclusive=Inconclusive(reason))


def _label(data: ProcessData, sites: list[SiteComponent], kernels: list[float], capacity: int) -> Label | None:
    """The label on these lines' growth, unless it is more than new kernels can account for."""
    window, sizes = data.window, add(*(site.series for site in sites))
    growth, is_full = window.change(sizes), kernels[-1] >= thresholds.FULL_CACHE_SHARE * capacity
    middle = next(
        index for index, census in enumerate(window.moments) if 2 * window.x(census) >= window.xs[0] + window.xs[-1]
    )
    each = (sizes[middle] - sizes[0]) / max(kernels[middle] - kernels[0], 1)
    expected = thresholds.KERNEL_SIZE_RATIO * each * (kernels[-1] - kernels[middle]) + thresholds.MIN_NATIVE_BYTES
    expected += thresholds.MAX_KERNEL_DESCRIPTIONS_BYTES if is_full else 0
    if growth <= 0 or each > thresholds.MAX_KERNEL_BYTES or sizes[-1] - sizes[middle] > expected:
        return None
    to_come = 0.0 if is_full else each * (capacity - kernels[-1])
    count, most = units.count(min(kernels[-1], capacity)), units.count(capacity)
    evidence = (
        f"oneDNN keeps a kernel for each shape of a layer's input: it has {count} of at most {most} ({_SETTING})."
    )
    evidence += "" if is_full else f" These alone will take about {units.size(sizes[-1] + to_come)}."
    label = label_at(data, sites, "filling", _FIX, [evidence], (sites[0].line, False), severity=NOTE)
    label = dataclasses.replace(label, is_slowing=False).ending_in(to_come)
    if is_full and sum(site.trend.growth for site in sites if site.trend.is_rising) >= thresholds.MIN_NATIVE_BYTES:
        reason = f"{evidence} Memory at that line has not been seen to level off. {_ABOUT_THE_UPPER}"
        return dataclasses.replace(label, inconclusive=Inconclusive(reason))
    return label
