"""Says when growth comes at a reset, at a render or once an evaluation, and gives its rate in that unit."""

import dataclasses

from caulk import units
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.heap.sites import AllocationSites
from caulk.diagnosis.trends.window import Window
from caulk.diagnosis.verdict import Finding
from caulk.record.census import OCCASIONS, Place

_LEAST_SHARE = 0.7
_FEWEST = 3
_WORDS = {"render": "It grows at render", "evaluation": "It grows once an evaluation", "reset": "It grows at reset"}


def with_occasion(
    finding: Finding, window: Window, lines: AllocationSites, line: Place | None, grower: Grower | None
) -> Finding:
    if finding.kind == "filling" or not finding.bytes_per_second:
        return finding
    counts = {name: [census.occasions[index] for census in window.judged] for index, name in enumerate(OCCASIONS)}
    frequent = [name for name in _WORDS if counts[name][-1] - counts[name][0] >= _FEWEST]  # the most telling first
    during = (name for name in frequent if line and lines.share_at(line, name) >= _LEAST_SHARE)
    alongside = [name for name in frequent if grower and _gains_one_each_time(window, grower, counts[name])]
    occasion = "evaluation" if "evaluation" in alongside else next(during, next(iter(alongside), None))
    if occasion is None:
        return finding
    times = counts[occasion][-1] - counts[occasion][0]
    each = finding.bytes_per_second * window.seconds / times
    sentence = f"{_WORDS[occasion]}: {units.size(each)} each time, over {units.count(times)} {occasion}s."
    return dataclasses.replace(finding, grows_at=occasion, bytes_each=each, evidence=(*finding.evidence, sentence))


def _gains_one_each_time(window: Window, grower: Grower, counts: list[int]) -> bool:
    """What comes at every step keeps pace with a render at every step, and that says nothing."""
    if window.axis == "steps" and 2 * (counts[-1] - counts[0]) > window.xs[-1] - window.xs[0]:
        return False
    leads = [items - count for items, count in zip(grower.holder.own("items")[window.start :], counts, strict=True)]
    return max(leads) - min(leads) <= 1
