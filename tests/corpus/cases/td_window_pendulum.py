"""TD learning on Pendulum from a sliding window of transitions."""

import sys
from collections import deque

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
env = gym.make("Pendulum-v1")
basis, weights = rng.standard_normal((1024, 3)), np.zeros(1024)
window = deque(maxlen=5000)
obs, _ = env.reset(seed=0)
total_steps = int(50000 * SCALE)
for _ in range(total_steps):
    next_obs, reward, terminated, truncated, _ = env.step(rng.uniform(-2, 2, 1))
    window.append((np.tanh(basis @ obs), reward, next_obs))
    obs = env.reset()[0] if terminated or truncated else next_obs
    features, reward, later = window[rng.integers(len(window))]
    weights += 1e-4 * (reward + weights @ (0.9 * np.tanh(basis @ later) - features)) * features
print(f"done steps={total_steps}")
