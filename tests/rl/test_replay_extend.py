"""ReplayBuffer.extend, and the budget as text."""

import numpy as np
import pytest
from replay_tools import GAMES, assert_same_batch, noise

from caulk import units
from caulk.rl import BudgetError, ReplayBuffer


def steps(start, count, envs):
    times = np.arange(start, start + count).reshape(-1, *[1] * len(envs)) + 50 * np.arange(np.prod(envs, dtype=int))
    frames = np.array([GAMES["stack first"](time, 0) for time in range(200)])
    return frames[times], times % 3, times / 2, frames[times + 1], times % 7 == 0, times % 5 == 0


@pytest.mark.parametrize("envs", [(), (2,)])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.6, "autoreset_mode": "NextStep"}])
@pytest.mark.filterwarnings("ignore")  # these steps do not look like an env's
def test_extend_does_what_add_does(envs, options):
    added, extended = (ReplayBuffer(24, n_envs=envs[0] if envs else None, seed=0, **options) for _ in range(2))
    start = 0
    for count in 5, 0, 1, 11, 60, 3:
        arguments = steps(start, count, envs)
        extended.extend(*arguments, extras={"time": arguments[2]})
        for step in zip(*arguments, strict=True):
            added.add(*step, extras={"time": step[2]})
        start += count
        assert len(extended) == len(added)
        assert_same_batch(extended.get(n_step=2), added.get(n_step=2))
        assert_same_batch(extended.sample(9), added.sample(9))


def test_a_refused_extend_adds_nothing():
    buffer, (obs, action, *rest) = ReplayBuffer(24), steps(0, 5, ())
    buffer.extend(obs, action, *rest)
    with pytest.raises(ValueError, match="action has shape"):
        buffer.extend(obs, action[:4], *rest)
    with pytest.raises(ValueError, match=r"For one step, use add\(\)"):
        buffer.extend(obs[0], action[0], *(part[0] for part in rest))
    assert len(buffer) == 5


@pytest.mark.parametrize("text", ["8GB", "1.5 GiB", "512m", "2000000"])
def test_a_size_means_what_it_does_on_the_command_line(text, tmp_path):
    ReplayBuffer(9, max_bytes=text).save(tmp_path / "saved")
    for buffer in ReplayBuffer.load(tmp_path / "saved"), ReplayBuffer.load(tmp_path / "saved", max_bytes=text):
        assert buffer._store.max_bytes == units.parse_size(text)


def test_a_budget_that_is_far_too_small_is_refused_after_a_hundred_transitions():
    def fill(buffer):
        for time in range(buffer.capacity):
            buffer.add(noise(time, (40, 40)), 0, 0, noise(time + 1, (40, 40)), False)

    small = ReplayBuffer(5000, max_bytes="2MB")
    with pytest.raises(BudgetError) as caught:
        fill(small)
    fill(enough := ReplayBuffer(5000, max_bytes=caught.value.needed))
    assert len(small) <= 110 and caught.value.needed < 1.25 * enough.nbytes
