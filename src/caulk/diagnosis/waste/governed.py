"""The cycles and the holes behind the governor's work. They no longer accumulate, but the cause is still there."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes import fragmentation
from caulk.diagnosis.growth import fix_log
from caulk.diagnosis.growth.cycles import before_collections
from caulk.diagnosis.heap import paths
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import NOTE, Finding


def examine(resolution: Resolution) -> Iterator[Finding]:
    yield from _collected(resolution)
    yield from _trimmed(resolution)


def _collected(resolution: Resolution) -> Iterator[Finding]:
    run = resolution.run
    for process in run.record.processes:
        done = fix_log.useful_collections(run.builder, process)
        labels = (label for data in run.data_in_each_memory(process) for label in resolution.of(data))
        if not done or any(label.kind == "cycle" for label in labels):
            continue
        cycle, site, path, _, memory = before_collections(run, process)
        evidence = [fix_log.account_of(done, "collections"), *cycle.evidence]
        summary = f"{units.size(done.bytes)} of garbage, which caulk's governor collected"
        finding = run.builder.finding(
            "cycle", NOTE, process, evidence, cycle.fix, site, path, done.bytes, summary, memory
        )
        finding = cycle.told_in(finding)
        steps = run.record.readings[-1].steps
        rate = done.bytes / steps if steps else None
        yield dataclasses.replace(finding, bytes_per_step=rate, accumulates=False, governed=True, graded_by_rate=False)


def _trimmed(resolution: Resolution) -> Iterator[Finding]:
    """The holes that the governor has handed back to the kernel. The allocator still counts them."""
    for data in resolution.run.host_data:
        done, labels = fragmentation.given_back(data), resolution.of(data)
        if not done or any(label.kind == "fragmentation" for label in labels):
            continue
        if not (trend := data.window.rise(data.free_bytes, thresholds.MIN_FRAGMENTATION_BYTES)):
            continue
        evidence = [
            f"Freed memory that malloc keeps grew by {units.size(trend.growth)}.",
            fragmentation.account_of(data, done),
        ]
        pin = fragmentation.likeliest_pin(data, [*labels, *(label for label in resolution.minor if label.data is data)])
        site, path = (pin.finding.site, pin.finding.path) if pin and pin.holder else (None, ())
        if pin and pin.holder:
            evidence.append(f"The small blocks kept in {paths.variable(pin.holder.holder)} lie between the gaps.")
        summary = f"{units.size(done.bytes)} of freed memory, which caulk's governor gave back"
        fix = fragmentation.fix_for(data, pin)
        finding = data.builder.finding("fragmentation", NOTE, data.process, evidence, fix, site, path, 0, summary)
        yield dataclasses.replace(
            data.window.add_rates(finding, trend.slope), accumulates=False, governed=True, graded_by_rate=False
        )
