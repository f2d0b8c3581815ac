"""A preallocated buffer that cannot fit the limit, known from its size alone, before its filling shows a trend."""

import dataclasses
import re

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes.filling import buffer_of
from caulk.diagnosis.growth.largest import largest_holders, locate
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import NOTE

# A sparse table may never be written in full. A buffer will be.
_BUFFER_WORDS = re.compile("buffer|replay|storage|memory", re.IGNORECASE)


def examine(run: RunData) -> None:
    for process in run.lasting(run.record.processes):
        data, censuses = run.data_of(process), run.censuses(process)
        census = data.window.judged[-1] if data else next(reversed(censuses), None)
        if census is None or (data and any(label.kind == "filling" for label in data.labels)):
            continue
        headroom = max(run.record.reading_at(census.time).headroom, thresholds.MIN_HEADROOM_BYTES)
        if sum(node.reserved for node in census.nodes) <= headroom:
            continue
        moment = run.snapshot(process, census)
        arrays = largest_holders(
            moment, thresholds.MIN_OVERFLOW_ARRAY_SHARE * headroom, lambda holder: holder.total("reserved")[0]
        )
        for buffer in dict.fromkeys(buffer_of(array) for array in arrays):
            words = " ".join(f"{link.latest.name} {link.latest.type}" for link in buffer.lineage[1:])
            size, to_come = buffer.total("bytes")[0], buffer.total("reserved")[0]
            if to_come > headroom and _BUFFER_WORDS.search(words.replace("memoryview", "")):
                end = units.size(size + to_come)
                evidence = f"{paths.variable(buffer)} is {size / (size + to_come):.0%} full, and ends at {end}."
                site, path = locate(moment, buffer)
                finding = run.builder.finding(
                    "filling", NOTE, process, [evidence], None, site, path, size, f"{end} once full"
                )
                run.findings.append(dataclasses.replace(finding, bytes_to_come=round(to_come)))
