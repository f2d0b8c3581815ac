"""Verdicts on programs that use caulk.rl's compact buffers and its RecycledEnv."""

import pytest
from known_answers import alarms_in

BUFFERS = """
import numpy as np
from caulk.rl import CompactArray, CompactDeque, ReplayBuffer
from pace import paced

array, deque, replay = CompactArray((20_000, 100, 100), np.uint8), CompactDeque(maxlen=20_000), ReplayBuffer(20_000)
random = np.random.default_rng(0)
obs = random.integers(0, 256, (100, 100), np.uint8)
for step in paced({steps}, 6):
    following = random.integers(0, 256, (100, 100), np.uint8)
    array[step] = obs
    deque.append((obs, 1, 0.0, following, False))
    replay.add(obs, 1, 0.0, following, False)
    obs = following
"""
RECYCLED = """
import time
import gymnasium as gym
from caulk.rl import RecycledEnv

class Simulator(gym.Env):
    observation_space, action_space, kept = gym.spaces.Discrete(2), gym.spaces.Discrete(2), []

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        time.sleep(0.003)
        self.kept.append(b"x" * (40_000 + action))
        return 0, 0.0, False, False, {{}}

with RecycledEnv(Simulator, "{max_growth}") as env:
    for step in range(2500):
        if step % {episode} == 0:
            env.reset()
        env.step(1)
"""


@pytest.mark.parametrize("steps", [120, 3000])
def test_compact_buffers_fill_and_their_end_is_known_early(project, steps):
    report = project.judge(BUFFERS.format(steps=steps))
    assert report["verdict"] == "bounded" and not alarms_in(report), project.done.stderr
    assert {finding["capacity"] for finding in report["findings"]} == {20_000}
    to_come = report["forecast"]["plateau_bytes"] - report["peak_bytes"]
    assert to_come == pytest.approx(3 * 10_000 * (21_500 - steps), rel=0.1)


@pytest.mark.parametrize("max_growth", ["8MB", "60MB", "1GB"])
def test_a_recycled_env_is_no_leak(project, max_growth):
    report = project.judge(RECYCLED.format(max_growth=max_growth, episode=20))
    assert report["verdict"] in ("steady", "bounded") and not alarms_in(report), project.done.stderr
    assert report["steps"] == 2500
    if max_growth == "1GB":
        assert 1e9 < report["forecast"]["plateau_bytes"] < 1.2e9


def test_a_recycled_env_that_is_never_reset_leaks(project):
    leak = project.only_leak(RECYCLED.format(max_growth="8MB", episode=9999))
    assert "kept" in leak["holder"]
