"""Growth in the workers of a RecycledEnv, which are replaced before it goes far."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import NOTE


def examine(run: RunData) -> Iterator[Label]:
    if not run.recycled or not run.window:
        return
    now = run.window.judged[-1].time
    grown = seconds = to_come = 0.0
    living = []
    for worker in run.recycled:
        number = str(worker.process.number)
        seen = [one for one in run.record.readings if worker.since <= one.time <= now and one.by_process.get(number)]
        growth = max(max(one.by_process[number] for one in seen) - seen[0].by_process[number], 0) if seen else 0
        grown, seconds = grown + growth, seconds + (seen[-1].time - seen[0].time if seen else 0)
        if seen and seen[-1].time == now:
            living.append(growth)
            to_come += max(worker.max_growth - growth, 0)
    if grown < thresholds.MAX_FLAT_BYTES or not seconds:
        return
    latest = run.recycled[-1]
    evidence = (
        f"The workers of a RecycledEnv have grown by {units.size(grown)} in all. Each is replaced at a reset once it "
        f"has grown by {units.size(latest.max_growth)}. To see what grows in them, run the env by itself."
    )
    finding = run.builder.finding("filling", NOTE, latest.process, [evidence], None, size=sum(living))
    rate = max(len(living), 1) * grown / seconds
    slope = rate * run.window.seconds / run.window.span() if run.window.span() else 0.0
    finding = run.window.add_rates(dataclasses.replace(finding, bytes_to_come=round(to_come)), slope)
    yield Label(finding, has_own_evidence=True)
