"""Risk-aware control of MountainCar, recording the worst sampled outcomes of each action."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TOTAL_STEPS, PARTICLES, TAIL = int(160000 * SCALE), 12000, 4
rng = np.random.default_rng(0)
env = gym.make("MountainCar-v0")
worst_cases = []


def assess(speed):
    outcomes = [rng.normal(speed + 0.001 * push, 0.01, PARTICLES) for push in (-1, 0, 1)]
    for sample in outcomes:
        sample.sort()
        sample.resize(TAIL, refcheck=False)
        worst_cases.append(sample)
    return np.mean(worst_cases[-3:])


obs, _ = env.reset(seed=0)
for step in range(TOTAL_STEPS):
    if step % 200 == 0:
        margin = 0.01 * assess(obs[1])
    obs, _, terminated, truncated, _ = env.step(2 if obs[1] > margin else 0)
    if terminated or truncated:
        obs, _ = env.reset()
print(f"done steps={TOTAL_STEPS}")
