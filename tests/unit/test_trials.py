"""Which changes of env begin a trial."""

from types import SimpleNamespace

import pytest

from caulk.diagnosis.trends.trials import find_trials


def first_steps(first_update, seen=range(50, 3000, 100)):
    """Of the trials of a program that takes new envs every 1,000 steps."""
    censuses = [
        SimpleNamespace(
            trigger="step",
            own_steps=step,
            envs_since=step // 1000 * 1000,
            updates=max(step - first_update, 0),
            evaluation_steps=0,
            episodes=step // 20,
        )
        for step in seen
    ]
    return [trial.first_step for trial in find_trials(censuses)]


@pytest.mark.parametrize("first_update", [100, 10**9], ids=["each trial learns", "no update is counted"])
def test_each_new_env_begins_a_trial(first_update):
    assert first_steps(first_update) == [0, 1000, 2000]


def test_envs_that_only_gather_data_before_learning_are_no_trial():
    assert first_steps(1000) == [0, 2000]
    assert first_steps(1000, seen=range(50, 2000, 100)) == []


def test_a_first_trial_that_was_seen_only_before_it_learned_is_still_one():
    assert first_steps(500, seen=[50, 150, *range(1050, 3000, 100)]) == [0, 1000, 2000]
