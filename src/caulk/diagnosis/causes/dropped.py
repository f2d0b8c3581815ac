"""One large object was dropped, and a reference cycle keeps it."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.cycle_makers import describe_cycle
from caulk.diagnosis.growth.cycles import heaviest_garbage, is_kept_down_by_calls, left_to_the_governor
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.outliving import closing_line, end_of_long_stretch, still_held
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths


def examine(run: RunData) -> Iterator[Label]:
    for data in run.all_data:
        if data.garbage is None or is_kept_down_by_calls(run, data):
            continue
        sizes, least = data.garbage.series, max(thresholds.MIN_UNRELEASED_BYTES, left_to_the_governor(data))
        index = end_of_long_stretch(data, [size >= least for size in sizes])
        if index is None:
            continue
        start = heaviest_garbage(data.garbage.holder)
        line = closing_line(data, start, index)
        what = f"closed at {data.builder.where(line)} and dropped" if line else "dropped"
        cycle = describe_cycle(data, start)
        evidence = [
            f"This {paths.short_type(start.latest)} was {what}, but a reference cycle keeps it, so its "
            f"{units.size(sizes[index])} waits for a full garbage collection, which may be hours away.",
            *cycle.evidence,
        ]
        fix = "Call gc.collect() once, after the last reference to it is deleted."
        fix += "" if line or cycle.library else f" Or break the cycle: {cycle.fix}"
        finding = cycle.told_in(still_held(data, start, sizes[index], evidence, fix))
        finding = dataclasses.replace(finding, accumulates=False)
        yield Label(finding, data, (data.garbage,), has_rate=False)
