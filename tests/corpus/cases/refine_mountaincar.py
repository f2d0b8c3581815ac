"""Q-learning on MountainCar that builds a fine lookup table of values after a warm-up."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TOTAL_STEPS = int(90000 * SCALE)
rng = np.random.default_rng(0)
env = gym.make("MountainCar-v0")
low, span = env.observation_space.low, env.observation_space.high - env.observation_space.low


def cell(obs, q):
    position, speed = (obs - low) / span * (len(q) - 1)
    return q[int(position), int(speed)]


q = np.zeros((20, 20, 3))
obs, _ = env.reset(seed=0)
for step in range(TOTAL_STEPS):
    if step == TOTAL_STEPS // 2:
        q = q.repeat(100, axis=0).repeat(100, axis=1)
    values = cell(obs, q)
    action = int(rng.integers(3)) if rng.random() < 0.1 else int(values.argmax())
    obs, reward, terminated, truncated, _ = env.step(action)
    values[action] += 0.1 * (reward + 0.99 * (not terminated) * cell(obs, q).max() - values[action])
    if terminated or truncated:
        obs, _ = env.reset()
print(f"done steps={TOTAL_STEPS}")
