"""Live bytes are flat, and the allocator keeps more and more.

Small survivors scattered among freed blocks keep the heap from being reused. Where they are a leak of some size
themselves, the slack is part of that leak's cost and not a finding of its own.
"""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.process import Label, ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import HOST, LEAK, NOTE


def examine(data: ProcessData) -> None:
    _examine_resident(data)
    _examine_given_back(data)


def _examine_given_back(data: ProcessData) -> None:
    """Reports the holes that the governor has handed back to the kernel.

    They are not resident, but the allocator still counts them.
    """
    window, on_host = data.window, data.memory == HOST
    done = fix_log.done_in(data.builder, data.process, fix_log.TRIMS if on_host else fix_log.RELEASES)
    if done.bytes < (thresholds.MIN_FRAGMENTATION_BYTES if on_host else thresholds.MIN_GPU_FRAGMENTATION_BYTES):
        return
    account = fix_log.account_of(done, "trims of the heap" if on_host else "releases of the cache")
    if label := next((label for label in data.labels if label.kind == "fragmentation"), None):
        label.evidence.append(f"{account} The rest is in pages that are partly in use.")
    elif on_host and (trend := window.rise(data.free_bytes, thresholds.MIN_FRAGMENTATION_BYTES)):
        evidence = [f"The allocator's free memory grew by {units.size(trend.growth)}.", account]
        pin = _pin(data)
        summary = f"{units.size(done.bytes)} of holes, which the governor gave back"
        label = Label("fragmentation", [0.0] * len(window.moments), trend.slope, _fix(data, pin), evidence)
        label.severity, label.accumulates, label.governed = NOTE, False, summary
        if pin and pin.grower:
            evidence.append(f"The small blocks kept in {paths.variable(pin.grower.holder)} lie between the holes.")
            label.line, label.path = pin.line, pin.path
        data.labels.append(label)


def _pin(data: ProcessData) -> Label | None:
    """The growth whose blocks most likely lie between the holes."""
    pin = max(data.labels, key=lambda label: _survivors(data, label), default=None)
    return pin if pin and _survivors(data, pin) else None


def _examine_resident(data: ProcessData) -> None:
    window = data.window
    trend = window.rise(data.remainder, thresholds.MIN_SLACK_BYTES)
    if (
        not trend
        or data.slack_is_explained
        or window.growth(data.free_bytes) < thresholds.MIN_FREE_SHARE * window.growth(data.remainder)
    ):
        return
    if window.growth([census.resident for census in window.moments]) < thresholds.MIN_RESIDENT_SHARE * trend.growth:
        return  # live memory is shrinking, and the process is not
    slack = [value - data.remainder[window.start] for value in data.remainder]
    pin = _pin(data)
    live = window.growth(pin.series) if pin else 0
    if (
        pin
        and pin.severity == LEAK
        and (trend.growth < thresholds.DOMINANT_SLACK_RATIO * live or pin.kind != "retained")
    ):
        if trend.growth > thresholds.MIN_SLACK_TO_LEAK_RATIO * live:
            pin.evidence.append(f"The free heap that these blocks keep from reuse adds {units.size(trend.growth)}.")
            pin.add_growth(slack, trend.slope)
            data.slack_is_explained = True
    elif trend.growth >= max(
        thresholds.MIN_FRAGMENTATION_BYTES if data.memory == HOST else thresholds.MIN_GPU_FRAGMENTATION_BYTES, live
    ):
        evidence = [f"The allocator's free but resident memory grew by {units.size(trend.growth)}."]
        label = Label("fragmentation", slack, trend.slope, _fix(data, pin), evidence)
        label.slowing = window.is_slowing(
            data.remainder,
            thresholds.NEARLY_STOPPED_RATIO
            if trend.growth >= thresholds.LARGE_SLACK_BYTES
            else thresholds.SLOWING_RATIO,
        )
        if pin and pin.grower:
            name = paths.variable(pin.grower.holder)
            evidence.append(f"The small blocks kept in {name}, {units.size(live)} in all, lie between the holes.")
            label.line, label.path, label.bytes_to_come = pin.line, pin.path, pin.bytes_to_come
            if pin.bytes_to_come:
                label.bytes_to_come = pin.bytes_to_come * trend.slope / pin.slope
            if pin.severity == LEAK:  # one cause, one finding
                data.labels.remove(pin)
                label.add_growth(pin.series, pin.slope)
        data.labels.append(label)
        data.slack_is_explained = True


def _survivors(data: ProcessData, label: Label) -> float:
    """A rough count of the malloc blocks that a label's growth adds."""
    if label.slope <= 0:
        return 0
    if not label.grower:
        return 1
    count = sum(
        max(data.window.change(member.own("objects")), 0)
        * (1 if member.latest.detail or member.latest.opaque else thresholds.MALLOC_BLOCKS_PER_PLAIN_OBJECT)
        for member in label.grower.members
    )
    return count + (
        data.window.growth(label.series) / thresholds.GRAPH_BYTES_PER_BLOCK if label.grower.graph_lines else 0
    )


def _fix(data: ProcessData, pin: Label | None) -> str:
    setting = "MALLOC_MMAP_THRESHOLD_=65536 in the environment, which keeps large temporaries out of the heap"
    if data.memory != HOST:
        setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the pool join its free blocks"
    if not pin or not pin.grower:
        return f"Reuse buffers where sizes vary from step to step, or start the run with {setting}."
    kept = (data.below(pin.grower) or [pin.grower.holder])[-1].latest
    name = paths.variable(pin.grower.holder)
    plain = "plain numbers (.item() or .tolist())" if kept.detail else "fewer objects"
    return f"Keep {plain} in {name}, or copy its items into one preallocated array. Failing that, start with {setting}."
