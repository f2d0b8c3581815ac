"""Finds the trials of a sweep, which one process runs one after another, each with envs of its own."""

import dataclasses
import itertools
from typing import Any, NamedTuple

from caulk.diagnosis import thresholds
from caulk.record.census import OCCASIONS, Census

_UNCOUNTED: dict[str, Any] = {
    "updates": 0,
    "set_up_compiles": 0,
    "evaluation_steps": 0,
    "occasions": [0] * len(OCCASIONS),
}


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
    first = next((census for census in stepping if census.own_steps > census.evaluation_steps), stepping[-1])
    starts = [start for start in starts if not 0 < start <= first.evaluation_steps]  # it began with an evaluation
    starts = [start for start in starts if not _only_gathered_before(start, stepping)]
    trials = [
        Trial(start, [census for census in stepping if start < census.own_steps <= end])
        for start, end in itertools.pairwise([*starts, stepping[-1].own_steps])
    ]
    return trials if len(trials) > 1 and any(map(has_many_episodes, trials)) else []


def _only_gathered_before(step: int, stepping: list[Census]) -> bool:
    """Whether a program that trains was seen to make no update before that step, as when it first calibrates."""
    late = [census for census in stepping if thresholds.LATE_IN_GATHERING_SHARE * step < census.own_steps <= step]
    return bool(late and stepping[-1].updates) and not late[-1].updates


def folded(trials: list[Trial]) -> list[Census]:
    """The censuses of all the trials as if they were of one, in order of the step within it.

    A long sweep keeps only a few censuses of each trial. What all the trials do alike shows in them together.
    """
    every = [census for trial in trials for census in trial.censuses]
    pace = (every[-1].time - every[0].time) / max(every[-1].own_steps - every[0].own_steps, 1)
    episodes = every[-1].episodes / max(every[-1].own_steps, 1)
    censuses = [
        dataclasses.replace(
            census,
            time=pace * step,
            steps=step,
            own_steps=step,
            episodes=round(episodes * step),
            young=None,
            **_UNCOUNTED,
        )
        for trial in trials
        for census in trial.censuses
        for step in [census.own_steps - trial.first_step]
    ]
    return sorted(censuses, key=lambda census: census.steps)


def has_many_episodes(trial: Trial) -> bool:
    """Whether it is longer than a few episodes, or none ends at all."""
    if not trial.censuses:
        return False
    first, last = trial.censuses[0], trial.censuses[-1]
    return not last.episodes or last.episodes - first.episodes >= thresholds.MIN_TRIAL_EPISODES
