"""A gradient bandit on Breakout that collects small patches of the screen for a later classifier."""

import sys

import ale_py
import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TOTAL_STEPS = int(8000 * SCALE)
gym.register_envs(ale_py)
rng = np.random.default_rng(0)
env = gym.make("ALE/Breakout-v5")
preferences = np.zeros(4)
patches, labels = [], []

env.reset(seed=0)
for step in range(TOTAL_STEPS):
    policy = np.exp(preferences) / np.exp(preferences).sum()
    action = rng.choice(4, p=policy)
    frame, reward, terminated, truncated, _ = env.step(action)
    preferences += 0.01 * reward * (np.eye(4)[action] - policy)
    if step % 4 == 0:
        patches.append(frame[188:192, 76:84])
        labels.append(int(action))
    if terminated or truncated:
        env.reset()
    if step % 2000 == 0:
        print(f"steps={step} patches={len(patches)}")
print(f"done steps={TOTAL_STEPS}")
env.close()
