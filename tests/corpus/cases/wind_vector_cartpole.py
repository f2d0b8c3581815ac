"""TD learning on four CartPoles, each pushed about by a wind field that is drawn anew for every episode."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class Wind(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.fields = []

    def reset(self, *, seed=None, options=None):
        result = self.env.reset(seed=seed, options=options)
        self.fields.append(self.np_random.normal(0, 0.01, (64, 64)))
        return result

    def step(self, action):
        state = self.unwrapped.state
        state[1] += self.fields[-1][int(state[0] * 12) + 32, int(state[2] * 120) + 32]
        return self.env.step(action)


rng = np.random.default_rng(0)
envs = gym.vector.SyncVectorEnv([lambda: Wind(gym.make("CartPole-v1"))] * 4)
obs, _ = envs.reset(seed=0)
weights, restarting, steps = np.zeros(4), np.zeros(4, bool), 0
for _ in range(int(45_000 * SCALE)):
    next_obs, rewards, terminated, truncated, _ = envs.step(rng.integers(2, size=4))
    errors = rewards + 0.9 * ~terminated * (np.abs(next_obs) @ weights) - np.abs(obs) @ weights
    weights += 1e-3 * (errors * ~restarting) @ np.abs(obs)
    steps += int((~restarting).sum())
    obs, restarting = next_obs, terminated | truncated
print(f"done steps={steps}")
envs.close()
