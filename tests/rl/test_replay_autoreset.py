"""The buffer, fed from Gymnasium's vector envs in each autoreset mode."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from paths import RELEASED_RL
from replay_tools import assert_same_batch

from caulk.rl import Collector, ReplayBuffer

pytestmark = pytest.mark.filterwarnings("error:This buffer")


class Clock(gym.Env):
    """Shows its name, its episode and its time. Episodes last from 1 to 5 steps."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (3,), np.float64), gym.spaces.Discrete(2)

    def __init__(self, name):
        self.name, self.episode = name, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.array([self.name, self.episode, 0.0]), {}

    def step(self, action):
        self.time += 1
        ends, odd = self.time > (self.episode + self.name) % 5, self.episode % 2 == 1
        return np.array([self.name, self.episode, self.time], float), 1.0, ends and odd, ends and not odd, {}


def clocks(mode=AutoresetMode.NEXT_STEP):
    return gym.vector.SyncVectorEnv([lambda name=name: Clock(name) for name in range(3)], autoreset_mode=mode)


class Loop:
    def __init__(self, envs, gives_final=True):
        self.envs, self.mode, self.gives_final = envs, envs.metadata["autoreset_mode"], gives_final
        self.obs = envs.reset(seed=0)[0]
        envs.action_space.seed(0)

    def feed(self, steps, *buffers):
        for _ in range(steps):
            action = self.envs.action_space.sample()
            obs, reward, terminated, truncated, info = self.envs.step(action)
            next_obs, ended = obs.copy(), terminated | truncated
            if self.mode == AutoresetMode.SAME_STEP and self.gives_final:
                for env in np.flatnonzero(ended):
                    next_obs[env] = info["final_obs"][env]
            for buffer in buffers:
                buffer.add(self.obs, action, reward, next_obs, terminated, truncated)
            if self.mode == AutoresetMode.DISABLED and ended.any():
                obs = self.envs.reset(options={"reset_mask": ended})[0]
            self.obs = obs
        return buffers[0]


def assert_real(batch):
    steps = batch.next_obs[..., 2] - batch.obs[..., 2]
    assert (batch.next_obs[..., :2] == batch.obs[..., :2]).all() and (steps > 0).all()
    assert (batch.reward == steps).all() and (batch.first == (batch.obs[..., 2] == 0)).all()


@pytest.mark.parametrize("alpha", [None, 0.6])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_only_real_transitions_come_out_and_all_of_them(mode, alpha):
    loop = Loop(clocks(mode))
    buffer = ReplayBuffer(60, n_envs=3, autoreset_mode=loop.mode, alpha=alpha, seed=0)
    with_resets = ReplayBuffer(60, n_envs=3, autoreset_mode="Disabled")
    for _ in range(45):
        held, everything = loop.feed(1, buffer, with_resets).get(), with_resets.get()
        assert held.index.tolist() == everything.index[everything.reward == 1].tolist()
        assert len(buffer) == len(held.index)
        if alpha:
            buffer.update_priorities(everything.index, np.ones(len(everything.index)))
        assert_real(held)
        assert_real(buffer.sample(32, n_step=3, gamma=1))
    assert set(buffer.sample(3000).index) == set(held.index)


@pytest.mark.parametrize("cross_episodes", [True, False])
@pytest.mark.parametrize("length", [1, 2, 5, 15])
def test_sequences_skip_the_resets(length, cross_episodes):
    buffer = Loop(clocks()).feed(33, ReplayBuffer(60, n_envs=3, autoreset_mode="NextStep", seed=0))
    held, expected = buffer.get(), set()
    for env in range(3):
        index, first = (column[held.index % 3 == env].tolist() for column in (held.index, held.first))
        starts = [at for at in range(len(index) - length + 1) if cross_episodes or not any(first[at + 1 : at + length])]
        expected |= {tuple(index[at : at + length]) for at in starts}
    if not expected:
        with pytest.raises(ValueError, match="No episode"):
            buffer.sample_sequences(1, length, cross_episodes=cross_episodes)
        return
    batch = buffer.sample_sequences(2000, length, cross_episodes=cross_episodes)
    assert set(map(tuple, batch.index.tolist())) == expected
    assert_real(batch)


def test_what_it_refuses():
    loop = Loop(clocks())
    buffer = loop.feed(4, ReplayBuffer(60, n_envs=3, autoreset_mode="NextStep"))
    with pytest.raises(IndexError, match="Index 6 is of a reset step"):
        buffer.get([0, 6])
    with pytest.raises(ValueError, match="too few transitions"):
        loop.feed(9, buffer).sample_sequences(1, 13)
    with pytest.raises(ValueError, match=r"pass envs.metadata\['autoreset_mode'\]"):
        ReplayBuffer(60, n_envs=3, autoreset_mode="next")


def test_a_checkpoint_remembers_the_mode_and_which_resets_are_due(tmp_path):
    loop, buffer = Loop(clocks()), ReplayBuffer(30, n_envs=3, autoreset_mode=AutoresetMode.NEXT_STEP, seed=0)
    for _ in range(15):
        buffer.save(tmp_path / "buffer")
        others = ReplayBuffer.load(tmp_path / "buffer"), pickle.loads(pickle.dumps(buffer))
        expected = loop.feed(1, buffer, *others).sample(50)
        for other in others:
            assert len(other) == len(buffer)
            assert_same_batch(other.sample(50), expected)


def test_a_checkpoint_of_format_2_opens_whole_and_only_next_step_mode_needs_it(tmp_path):
    loop, kept = Loop(clocks()), ReplayBuffer.load(RELEASED_RL / "format-2.caulk")
    buffer = loop.feed(14, ReplayBuffer(30, n_envs=3, autoreset_mode="NextStep", alpha=0.6, seed=0))
    loop.feed(1, buffer, kept)
    assert_same_batch(kept.sample(200), buffer.sample(200))
    for mode, version in (None, 1), ("SameStep", 1), ("NextStep", 2):
        ReplayBuffer(3, autoreset_mode=mode).save(tmp_path / "buffer")
        assert (tmp_path / "buffer").read_bytes()[16] == version


def test_after_a_reset_by_hand_no_step_is_left_out_and_clear_keeps_those_due():
    for steps in range(1, 8):
        loop, buffer = Loop(clocks()), ReplayBuffer(99, n_envs=3, autoreset_mode="NextStep")
        count = len(loop.feed(steps, buffer))
        buffer.end_episodes()
        assert len(Loop(loop.envs).feed(1, buffer)) == count + 3
        assert_real(buffer.get())
        buffer.end_episodes()
        (loop := Loop(loop.envs)).feed(steps, buffer).clear()
        assert loop.feed(5, buffer).get().reward.all()


@pytest.mark.parametrize("wrap", [gym.vector.VectorWrapper, lambda envs: envs], ids=["with resets", "without"])
def test_a_collector_says_which_steps_are_resets(wrap):
    buffer, valid = ReplayBuffer(99, n_envs=3, autoreset_mode="NextStep"), 0
    with Collector(wrap(clocks()), lambda obs: np.zeros(3, int), 4) as collector:
        for _ in range(5):
            (batch := collector.collect()).add_to(buffer)
            valid += batch.valid.sum()
    assert len(buffer) == valid
    assert_real(buffer.get())


GAMES = {
    "CartPole-v1": {},
    "Pendulum-v1": {"max_episode_steps": 20},
    "FrozenLake-v1": {},  # nearly every reward is 0
    "CliffWalking-v1": {"max_episode_steps": 5},
}


def game(name, mode, **options):
    return gym.make_vec(name, 4, "sync", vector_kwargs={"autoreset_mode": mode}, **GAMES[name] | options)


@pytest.mark.parametrize("name", GAMES)
def test_it_warns_once_of_resets_that_it_was_not_told_of(name):
    with pytest.warns(UserWarning, match="storing resets as transitions.*autoreset_mode=") as caught:
        buffer = Loop(game(name, AutoresetMode.NEXT_STEP)).feed(100, ReplayBuffer(400, n_envs=4))
    assert [warning.filename for warning in caught] == [__file__] and len(buffer) == 400


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.parametrize("limit", [1, 2, 20])
def test_the_other_modes_get_no_warning(name, limit):
    for mode, gives_final in ("SameStep", True), ("SameStep", False), ("Disabled", True):
        Loop(game(name, mode, max_episode_steps=limit), gives_final).feed(100, ReplayBuffer(400, n_envs=4))


def test_a_lost_life_that_counts_as_an_ending_gets_no_warning():
    buffer, random = ReplayBuffer(2000, n_envs=4), np.random.default_rng(0)
    path = random.normal(size=(401, 4, 6)).cumsum(axis=0)
    for step in range(400):
        buffer.add(path[step], np.zeros(4), np.full(4, step % 10 == 5), path[step + 1], np.full(4, step % 10 == 9))


def test_it_warns_if_next_step_mode_is_not_the_envs():
    with pytest.warns(UserWarning, match="looks like a real transition"):
        Loop(game("CartPole-v1", "SameStep")).feed(100, ReplayBuffer(400, n_envs=4, autoreset_mode="NextStep"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        envs = gym.wrappers.vector.TransformReward(game("CartPole-v1", "NextStep"), lambda reward: reward - 2)
        assert Loop(envs).feed(100, ReplayBuffer(400, n_envs=4, autoreset_mode="NextStep")).get().reward.max() == -1
