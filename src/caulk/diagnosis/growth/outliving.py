"""Memory that stays for long after the program is done with it."""

import dataclasses
from collections.abc import Sequence

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.largest import locate
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import storing_of
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import WASTE, Finding
from caulk.record.census import Place


def end_of_long_stretch(data: ProcessData, holds: Sequence[bool]) -> int | None:
    """The last census of the longest stretch in which something holds, if that is long."""
    window, best, start = data.window, (0.0, 0), None
    for index in range(window.start, len(window.moments)):
        start = (index if start is None else start) if holds[index] else None
        if start is not None and index - start + 1 >= thresholds.MIN_UNRELEASED_CENSUSES:
            best = max(best, (window.moments[index].time - window.moments[start].time, index))
    return best[1] if best[0] >= thresholds.MIN_UNRELEASED_SHARE * window.seconds > 0 else None


def closing_line(data: ProcessData, holder: Holder, index: int) -> Place | None:
    """The line that closed the env or collector which a holder has at that census."""
    node = holder.nodes[index]
    return line_of(data.window.moments[index].stacks.get(node.closed_by, ())) if node and node.closed else None


def still_held(data: ProcessData, holder: Holder, size: float, evidence: list[str], fix: str) -> Finding:
    """An `unreleased` finding."""
    site, path = locate(data, holder, by_size=True)
    summary = f"{units.size(size)} still held"
    finding = data.builder.finding(
        "unreleased", WASTE, data.process, evidence, fix, site, path, size, summary, data.memory
    )
    return dataclasses.replace(finding, library=storing_of(data, holder, list(holder.subtree())).keeper)
