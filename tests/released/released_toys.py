"""The env, the policies and the data that the stored pickles were made with. The pickles name these too."""

import gymnasium
import numpy as np


class Counter(gymnasium.Env):
    """Counts its steps, in episodes of three."""

    observation_space = gymnasium.spaces.Box(0, 9, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.array([self.count, action], np.float32), 1.0, self.count == 3, False, {}


def policy(obs):
    return np.ones(len(obs), np.int64)


def recurrent_policy(obs, state):
    return policy(obs), state + 1, {"value": obs[:, 0]}


def frame(step):
    """Large enough to be packed."""
    return np.full((8, 8), step, np.uint8)
