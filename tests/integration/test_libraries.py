"""Steps, episodes and updates on real releases of each library: its oldest common one, and its newest.

Each script prints the truth on its last line, counted by the library or inside the env.
"""

import json
import os
import shlex

import pytest
from isolation import isolated
from project import CAULK
from releases import installed

pytestmark = [pytest.mark.slow, pytest.mark.libraries]

NUMPY_1 = "numpy==1.26.4"
GYM = f"gym-notices==0.0.8 {NUMPY_1}"


def run(project, releases, source):
    """The report on a script that runs with these releases and no network, and the numbers that it printed last."""
    project.environment |= {"PYTHONPATH": os.pathsep.join(map(installed, releases.split())), "HF_HUB_OFFLINE": "1"}
    done = project.execute(*isolated(shlex.join([*CAULK, "run", project.write(source)])))
    assert done.returncode == 0, done.stderr
    return project.report(), json.loads(done.stdout.splitlines()[-1])


def check(project, releases, source, keys=("steps", "episodes")):
    report, truth = run(project, releases, source)
    assert all(truth) and [report[key] for key in keys] == truth
    assert report["blind_spots"] == []


# Counts inside the innermost env, in memory that forked workers share.
TALLY = """
    import multiprocessing
    tally = multiprocessing.Array("q", 2)
    def count(steps, episodes):
        with tally.get_lock():
            tally[0] += int(steps)
            tally[1] += int(episodes)
    def tallied(gym):
        class Tallied(gym.Wrapper):
            def step(self, action):
                result = self.env.step(action)
                count(1, any(result[2:-1]))
                return result
        return lambda: Tallied(gym.make("CartPole-v1"))
"""


@pytest.fixture(autouse=True)
def tally(project):
    project.write(TALLY, "tally.py")


@pytest.mark.parametrize(
    "releases",
    [
        f"gym==0.21.0 {NUMPY_1}",
        f"gym==0.22.0 {GYM}",
        f"gym==0.26.2 {GYM}",
        f"gymnasium==0.26.3 gymnasium-notices==0.0.1 {NUMPY_1}",
        "gymnasium==0.29.1",
        "gymnasium==1.0.0",
        "gymnasium==1.4.0",
    ],
    ids=lambda releases: releases.split()[0],
)
def test_gym(project, releases):
    source = f"""
        import {releases.partition("==")[0]} as gym
        from tally import tally, tallied
        make = tallied(gym)
        env = make()
        env.reset()
        for _ in range(100):
            if any(env.step(0)[2:-1]): env.reset()

        wrappers = gym.wrappers.vector if gym.__version__ >= "1" else gym.wrappers
        batches = [
            gym.vector.SyncVectorEnv([make] * 3),
            gym.vector.AsyncVectorEnv([make] * 2),
            gym.vector.AsyncVectorEnv([make] * 2, shared_memory=False),
            wrappers.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([make] * 5)),
            wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(gym.vector.AsyncVectorEnv([make] * 2))),
        ]
        if gym.__version__.startswith("0.29"):
            import gymnasium.experimental.vector as vector
            batches += [vector.VectorWrapper(vector.SyncVectorEnv([make] * 3)), vector.AsyncVectorEnv([make] * 2)]
        for envs in batches:
            envs.reset()
            for _ in range(100): envs.step(envs.action_space.sample())
        for _ in range(50):
            batches[1].step_async(batches[1].action_space.sample())
            batches[1].step_wait()
        for envs in batches: envs.close()
        print(list(tally))
    """
    check(project, releases, source)
