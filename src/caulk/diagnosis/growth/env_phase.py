"""Gives growth its rate in the unit that it comes in: a reset, a render, an evaluation, or a step of training."""

import dataclasses

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.heap.sites import AllocationSites
from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.fit import Series
from caulk.diagnosis.trends.window import CensusWindow
from caulk.diagnosis.verdict import Finding
from caulk.record.census import OCCASIONS, Place

# The most telling first.
_WORDS = {"render": "It grows at render", "evaluation": "It grows at each evaluation", "reset": "It grows at reset"}


def with_occasion(
    finding: Finding, window: CensusWindow, lines: AllocationSites, line: Place | None, holder: HolderComponent | None
) -> Finding:
    """The finding with its rate for each reset, render or evaluation, if that is when it grows."""
    if finding.kind == "filling" or not finding.bytes_per_second:
        return finding
    counts = {name: [census.occasions[index] for census in window.judged] for index, name in enumerate(OCCASIONS)}
    frequent = [name for name in _WORDS if counts[name][-1] - counts[name][0] >= thresholds.MIN_ENV_PHASE_TIMES]
    during = (name for name in frequent if line and lines.share_at(line, name) >= thresholds.MIN_ENV_PHASE_SHARE)
    alongside = [name for name in frequent if holder and _gains_one_each_time(window, holder, counts[name])]
    occasion = "evaluation" if "evaluation" in alongside else next(during, next(iter(alongside), None))
    if occasion is None:
        return finding
    times = counts[occasion][-1] - counts[occasion][0]
    each = finding.bytes_per_second * window.seconds / times
    sentence = f"{_WORDS[occasion]}: {units.size(each)} each time, over {units.count(times)} {occasion}s."
    return dataclasses.replace(finding, grows_at=occasion, bytes_each=each, evidence=(*finding.evidence, sentence))


def by_training_steps(finding: Finding, window: CensusWindow, sites: AllocationSites, line: Place | None) -> Finding:
    """The finding with its rate for each step outside evaluations, if those add nothing to it."""
    share = _idle_share(window, sites, line)
    if not finding.bytes_per_step or not share:
        return finding
    return dataclasses.replace(finding, bytes_per_step=finding.bytes_per_step / (1 - share))


def slope_across_evaluations(
    window: CensusWindow, sites: AllocationSites, line: Place | None, series: Series, onset: float | None
) -> float | None:
    """The mean slope of growth that pauses in long evaluations, or None if it is not such growth.

    Along all the steps it is a staircase, whose fit may be that of one flight. Along those of training it is straight.
    """
    share = _idle_share(window, sites, line)
    if window.axis != "steps" or share < thresholds.MIN_LONG_EVALUATION_SHARE:
        return None
    pairs = zip(window.judged, series[window.start :], strict=True)
    points = {one.own_steps - one.evaluation_steps: size for one, size in pairs if one.steps >= (onset or 0)}
    if len(points) < thresholds.MIN_TREND_POINTS:
        return None
    slope = fit.slope(list(points), list(points.values()))
    return slope * (1 - share) * window.span("own_steps") / window.span() if slope > 0 else None


def _idle_share(window: CensusWindow, sites: AllocationSites, line: Place | None) -> float:
    """The share of the judged steps that are evaluations', if the line allocates little in those. Otherwise 0."""
    steps = window.span("own_steps")
    share = window.span("evaluation_steps") / steps if steps > 0 else 0
    return share if line and 0 < share < 1 and sites.share_at(line, "evaluation") <= share / 2 else 0.0


def _gains_one_each_time(window: CensusWindow, holder: HolderComponent, counts: list[int]) -> bool:
    """Whether the holder gains one item at each such occasion.

    False if the occasion comes at most steps, since anything that grows by the step then keeps pace with it.
    """
    if window.axis == "steps" and 2 * (counts[-1] - counts[0]) > window.xs[-1] - window.xs[0]:
        return False
    leads = [items - count for items, count in zip(holder.holder.own("items")[window.start :], counts, strict=True)]
    return max(leads) - min(leads) <= 1
