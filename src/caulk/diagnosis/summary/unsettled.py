"""Holders and lines with no label that may be a leak, seen too seldom to tell."""

import itertools

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import Component, HolderComponent, SiteComponent
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.trends.trials import Trial, find_trials
from caulk.diagnosis.verdict import FLAT, UNDECIDED


def is_unsettled(run: RunData, data: ProcessData, component: Component) -> bool:
    """Whether a holder or a line may be a leak that was seen too seldom."""
    if not isinstance(component, (HolderComponent, SiteComponent)) or component is data.garbage:
        return False
    if isinstance(component, HolderComponent) and (component.bound or _was_a_buffer(component)):
        return False
    if is_still_rising(component) and component.trend.growth >= thresholds.MIN_UNDECIDED_BYTES:
        if _came_in_many_pieces(data, component):
            return True
    if data.trial:
        return component.trend.state != FLAT and component.trend.growth >= thresholds.MAX_FLAT_BYTES
    if not (trials := find_trials(data.window.moments)):
        return component.trend.state == UNDECIDED or _grew_for_a_stretch(data, component)
    # A trial that had too few censuses to be judged by itself leaves a doubt about what grew most in it.
    judged = {id(census) for trial in run.trial_data for census in trial.window.moments}
    top = data.window.moments[max(range(len(component.series)), key=component.series.__getitem__)]
    if id(top) in judged:
        return component.trend.state == UNDECIDED and not component.trend.swing
    if component.trend.state == UNDECIDED:
        return True
    if not component.trend.swing:
        return _grew_gradually(data, component)
    return any(_rose_only_in(data, component, trial) for trial in trials if any(one is top for one in trial.censuses))


def _grew_for_a_stretch(data: ProcessData, component: Component) -> bool:
    """Whether a container of the program's was level, took in much bit by bit, and has not been touched since.

    That is how a leak looks in one stage of a program, or in one trial of a sweep whose trials share an env.
    """
    if not isinstance(component, HolderComponent) or component.holder.latest.library or component.trend.swing:
        return False
    series = component.series
    if not _grew_gradually(data, component):
        return False
    first = next(index for index, size in enumerate(series) if size - min(series) > thresholds.MIN_SWING_BYTES)
    began_late = (
        data.window.x(data.window.moments[max(first - 1, 0)]) > thresholds.MIN_LEVEL_START_SHARE * data.window.xs[-1]
    )
    lasting = data.sites.lasting(list(series), component.members, ())
    evicts = lasting is not None and series[-1] - lasting[-1] > thresholds.MIN_TROUGH_BYTES
    return began_late and not evicts


def has_ended(data: ProcessData, component: Component) -> bool:
    """Whether its growth is over, so that running longer would show no more of it."""
    is_in_past_trial = data.trial is not None and data.trial[0] != data.trial[1]
    return is_in_past_trial or (component.trend.state == FLAT and not is_still_rising(component))


def _was_a_buffer(component: HolderComponent) -> bool:
    """Whether what has been given back had a capacity, or pages that were not yet written."""
    reserved = max(component.figure("reserved"))
    had_a_bound = any(component.holder.own("capacity")) or reserved >= thresholds.MIN_SWING_BYTES
    return had_a_bound and component.series[-1] < max(component.series) / 2


def _rose_only_in(data: ProcessData, component: Component, trial: Trial) -> bool:
    """Whether a component rose high in this trial, and in no other."""
    within = {id(census) for census in trial.censuses}
    sizes = list(zip(data.window.moments, component.series, strict=True))
    inside = [size for census, size in sizes if id(census) in within and size]
    outside = max((size for census, size in sizes if id(census) not in within), default=0)
    is_high = max(inside, default=0) >= max(thresholds.MIN_LONE_TOOTH_BYTES, outside / thresholds.MIN_FALL_SHARE)
    return is_high and len(inside) > 1 and inside == sorted(inside)


def _grew_gradually(data: ProcessData, component: Component) -> bool:
    steps = [high - low for low, high in itertools.pairwise(component.series[data.window.start :])]
    return sum(steps) - max(steps) >= thresholds.MAX_FLAT_BYTES


def _came_in_many_pieces(data: ProcessData, component: HolderComponent | SiteComponent) -> bool:
    """Whether what it gained since the census before the last is many items or blocks, and no single large thing."""
    if isinstance(component, HolderComponent):
        items = component.holder.own("items")
        return items[-1] - items[-2] >= thresholds.MIN_GROWER_OBJECTS
    blocks = data.sites.large_blocks[component.line]
    return not 0 < blocks[-1] - blocks[-2] < thresholds.MIN_GROWER_OBJECTS


def is_still_rising(component: Component) -> bool:
    """Whether its one rise came between the last two censuses, and so may be the start of more."""
    return component.series[-1] - component.series[-2] > component.trend.growth / 2
