"""A container that the program's own code will empty or trim, although it has not been seen to yet."""

import dataclasses
import itertools
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.episodes import OpenEpisode, open_episode
from caulk.diagnosis.growth.label import Label, label_holder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import NOTE, Inconclusive
from caulk.record.census import EACH_ROUND, Eviction, Place

_END_EPISODES = "Make its episodes end, as with gymnasium.wrappers.TimeLimit, or keep less of each step."


def examine(run: RunData) -> Iterator[Label]:
    for data in (*run.all_data, *run.trial_data):
        for holder in data.growers:
            if not holder.trend.is_rising or holder.shares_with:
                continue
            if holder.eviction and holder.eviction.when != EACH_ROUND:
                label = _trimmed_at_a_size(data, holder, holder.eviction)
            else:
                label = None if holder.trend.swing else _scratch(run, data, holder)
            if label:
                yield label


def _where(data: ProcessData, eviction: Eviction) -> str:
    return data.builder.where(Place(eviction.file, eviction.line, "", 1))


def _items_each(holder: HolderComponent) -> list[float]:
    """Its length at each census. One holder may stand for the same container of several envs."""
    return [items / max(holder.holder.latest.objects, 1) for items in holder.holder.own("items")]


def _was_emptied_by_episodes(holder: HolderComponent, episode: OpenEpisode) -> bool:
    """Whether it shrank again and again while episodes ended, and has only grown since the last one did."""
    items = _items_each(holder)
    falls = sum(later < earlier for earlier, later in itertools.pairwise(items))
    return episode.usual_steps is not None and episode.is_unusual and falls > 1


def _is_skipped(run: RunData, data: ProcessData, holder: HolderComponent, eviction: Eviction) -> bool:
    """Whether many episodes or rounds have ended without the container being emptied."""
    if eviction.limit:
        return _items_each(holder)[-1] > thresholds.SKIPPED_EVICTION_RATIO * eviction.limit
    window = data.window
    since = next(census for census in window.judged if window.x(census) >= (holder.trend.onset or 0))
    episodes_each = (window.judged[-1].episodes - since.episodes) / max(holder.holder.latest.objects, 1)
    return episodes_each >= thresholds.MIN_EPISODES_WITHOUT_EMPTYING and not run.has_yet_to_learn


def _scratch(run: RunData, data: ProcessData, holder: HolderComponent) -> Label | None:
    """The label of a container that is emptied with each episode or round, by what it did before or by its code."""
    name, eviction = paths.variable(holder.holder), holder.eviction
    episode, grown = open_episode(run.record, data.window.judged[-1].time), data.window.change(holder.series)
    if eviction and not _is_skipped(run, data, holder, eviction):
        evidence = f"{name} is emptied at {_where(data, eviction)}, when an episode or a round ends."
    elif _was_emptied_by_episodes(holder, episode):
        evidence = f"{name} was emptied for as long as episodes ended."
    else:
        return None
    is_stuck = episode.is_unusual and not (eviction and eviction.limit)
    evidence += f" {episode.sentence}" if is_stuck else " This one has not ended yet."
    label = label_holder(data, holder, "retained", _END_EPISODES if is_stuck else None, [evidence], NOTE)
    if grown < thresholds.MAX_FLAT_BYTES:
        return dataclasses.replace(label, is_silent=not is_stuck, is_slowing=False)
    reason = f"Memory grew by {units.size(grown)} in a container that has yet to be emptied: {evidence}"
    if is_stuck:
        return dataclasses.replace(label, inconclusive=Inconclusive(f"{reason} {_END_EPISODES}"))
    return dataclasses.replace(label, inconclusive=Inconclusive(reason, 2 * run.record.header.seconds))


def _trimmed_at_a_size(data: ProcessData, holder: HolderComponent, eviction: Eviction) -> Label | None:
    """The label of a container whose limit is in an unknown unit, unless it is past that in every unit."""
    if eviction.limit and _items_each(holder)[-1] > thresholds.MAX_CAPACITY_CHANGE_RATIO * eviction.limit + 1:
        return None
    name, limit = paths.variable(holder.holder), units.count(eviction.limit)
    size = f"some size passes {limit}" if eviction.limit else "it reaches a size that caulk cannot read"
    evidence = f"{name} is growing, and {_where(data, eviction)} would evict from it once {size}."
    seconds = 2 * data.record.header.seconds
    if soonest := min(_waits(data, holder, eviction.limit), default=None):
        wait, unit = soonest
        end = holder.series[-1] + wait * (data.window.per("time", holder.trend.slope) or 0)
        evidence += f" If that counts {unit}, and eviction keeps up, it stops growing at about {units.size(end)}."
        seconds = thresholds.PAST_THE_LIMIT_RATIO * (wait + data.record.header.seconds) - data.record.header.seconds
    so_far = f"It has {units.count(_items_each(holder)[-1])} items, and none has been evicted so far."
    label = label_holder(data, holder, "retained", None, [so_far, evidence], NOTE)
    return dataclasses.replace(label, inconclusive=Inconclusive(evidence, seconds))


def _waits(data: ProcessData, holder: HolderComponent, limit: int) -> Iterator[tuple[float, str]]:
    """The seconds until the limit is reached, in each unit in which it has not been."""
    steps = [census.steps for census in data.window.moments]
    for unit, series in (("items", _items_each(holder)), ("steps", steps), ("bytes", holder.series)):
        if series[-1] < limit and (rate := data.window.per("time", data.window.slope(series)) or 0) > 0:
            yield (limit - series[-1]) / rate, unit
