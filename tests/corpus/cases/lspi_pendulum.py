"""Least-squares value fitting on Pendulum, refitted on the latest episodes."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
env = gym.make("Pendulum-v1")
env.action_space.seed(0)
basis = rng.standard_normal((3, 127))
dataset = np.empty((0, 128))
steps = 0

for episode in range(int(180 * SCALE)):
    obs, _ = env.reset(seed=episode)
    rows, done = [], False
    while not done:
        obs, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        rows.append(np.append(np.sin(obs @ basis), reward))
        done, steps = terminated or truncated, steps + 1
    dataset = np.concatenate([dataset, rows])
    features, rewards = dataset[-1000:, :-1].copy(), dataset[-1000:, -1].copy()
    system = features[:-1].T @ (features[:-1] - 0.9 * features[1:]) + np.eye(127)
    weights = np.linalg.solve(system, features[:-1].T @ rewards[1:])
    if episode % 50 == 0:
        print(f"steps={steps} value={(features @ weights).mean():.1f}")
print(f"done steps={steps}")
