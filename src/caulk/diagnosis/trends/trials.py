"""Finds the trials of a sweep, which one process runs one after another, each with envs of its own."""

import itertools
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.record.census import Census


class Trial(NamedTuple):
    first_step: int  # by the process's own count
    censuses: list[Census]


def find_trials(censuses: list[Census]) -> list[Trial]:
    """The trials that a process's censuses show, or none if its envs last, or are made anew for each episode or so."""
    stepping = [census for census in censuses if census.trigger == "step"]
    if not stepping:
        return []
    # An env that lasts makes the newer ones an interlude, and no trial.
    starts = sorted({0, *itertools.accumulate((census.envs_since for census in reversed(stepping)), min)})
    trials = [
        Trial(start, [census for census in stepping if start < census.own_steps <= end])
        for start, end in itertools.pairwise([*starts, stepping[-1].own_steps])
    ]
    return trials if len(trials) > 1 and any(map(has_many_episodes, trials)) else []


def has_many_episodes(trial: Trial) -> bool:
    """Whether it is longer than a few episodes, or none ends at all."""
    if not trial.censuses:
        return False
    first, last = trial.censuses[0], trial.censuses[-1]
    return not last.episodes or last.episodes - first.episodes >= thresholds.MIN_TRIAL_EPISODES
