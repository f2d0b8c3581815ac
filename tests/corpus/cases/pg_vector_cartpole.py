"""Batch policy gradient on four CartPoles with random features."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
envs = gym.make_vec("CartPole-v1", num_envs=4, vectorization_mode="sync")
projection, weights = rng.standard_normal((4, 512)), np.zeros(512)
rollout, steps = [], 0
obs, _ = envs.reset(seed=0)
resetting = np.zeros(4, bool)

for iteration in range(int(7 * SCALE)):
    for _ in range(3000):
        features = np.tanh(obs @ projection)
        probability = 1 / (1 + np.exp(-features @ weights))
        actions = (rng.random(4) < probability).astype(int)
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        steps += int((~resetting).sum())
        resetting = terminated | truncated
        rollout.append((features * (actions - probability)[:, None], rewards, resetting))
    returns = np.zeros(4)
    for score, rewards, done in reversed(rollout):
        returns = rewards + 0.95 * returns * ~done
        weights += 1e-7 * (returns - 10) @ score
    rollout.clear()
    print(f"steps={steps} iteration={iteration}")
print(f"done steps={steps}")
envs.close()
