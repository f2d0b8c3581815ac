"""A preallocated buffer that cannot fit the limit, known from its size alone, before its filling shows a trend."""

import dataclasses
import re

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.causes.filling import buffer_of
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.largest import largest_holders, locate
from caulk.diagnosis.ledger import sample_at
from caulk.diagnosis.verdict import NOTE

# A sparse table may never be written in full. A buffer will be.
_BUFFER_WORDS = re.compile("buffer|replay|storage|memory", re.IGNORECASE)


def examine(inquiry: Inquiry) -> None:
    for process in inquiry.lasting(inquiry.record.processes):
        case, censuses = inquiry.case_of(process), inquiry.censuses(process)
        census = case.window.judged[-1] if case else next(reversed(censuses), None)
        if census is None or (case and any(claim.kind == "filling" for claim in case.claims)):
            continue
        headroom = max(sample_at(inquiry.record, census.time).headroom, 16e6)
        if sum(node.reserved for node in census.nodes) <= headroom:
            continue
        moment = inquiry.snapshot(process, census)
        arrays = largest_holders(moment, headroom / 10, lambda holder: holder.total("reserved")[0])
        for buffer in dict.fromkeys(buffer_of(array) for array in arrays):
            words = " ".join(f"{link.latest.name} {link.latest.type}" for link in buffer.lineage[1:])
            size, to_come = buffer.total("bytes")[0], buffer.total("reserved")[0]
            if to_come > headroom and _BUFFER_WORDS.search(words.replace("memoryview", "")):
                end = units.size(size + to_come)
                evidence = f"{naming.variable(buffer)} is {size / (size + to_come):.0%} full, and ends at {end}."
                site, path = locate(moment, buffer)
                finding = inquiry.scene.finding(
                    "filling", NOTE, process, [evidence], None, site, path, size, f"{end} once full"
                )
                inquiry.findings.append(dataclasses.replace(finding, bytes_to_come=round(to_come)))
