"""Linear Q-learning on MountainCar from a preallocated replay, with gradient diagnostics."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class Replay:
    def __init__(self, capacity, width):
        self.capacity, self.size, self.pos = capacity, 0, 0
        self.features = np.zeros((capacity, width), np.float32)
        self.outcomes = np.zeros((capacity, 4), np.float32)

    def add(self, features, action, reward, next_obs):
        self.features[self.pos], self.outcomes[self.pos] = features, (action, reward, *next_obs)
        self.pos, self.size = (self.pos + 1) % self.capacity, min(self.size + 1, self.capacity)


rng = np.random.default_rng(0)
basis = (rng.standard_normal((1536, 2)) * [3, 40]).astype(np.float32)
env, replay, weights = gym.make("MountainCar-v0"), Replay(200_000, 1536), np.zeros((3, 1536), np.float32)
gradient_log = []
obs, _ = env.reset(seed=0)
total_steps = int(50000 * SCALE)
for step in range(total_steps):
    action = int(rng.integers(3))
    next_obs, reward, terminated, truncated, _ = env.step(action)
    replay.add(np.cos(basis @ obs), action, reward, next_obs)
    obs = env.reset()[0] if terminated or truncated else next_obs
    i = rng.integers(replay.size)
    taken, target = int(replay.outcomes[i, 0]), replay.outcomes[i, 1]
    target += 0.9 * (weights @ np.cos(basis @ replay.outcomes[i, 2:])).max()
    gradient = (target - weights[taken] @ replay.features[i]) * replay.features[i]
    weights[taken] += 1e-5 * gradient
    if step % 10 == 0:
        gradient_log.append(gradient)
    if step % 10000 == 0:
        print(f"steps={step} gradient_spread={np.std(gradient_log[-100:]):.3f}")
print(f"done steps={total_steps}")
