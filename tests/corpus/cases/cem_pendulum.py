"""Cross-entropy search for a radial-basis policy on Pendulum."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
env = gym.make("Pendulum-v1")
centres = rng.uniform(-1, 1, (256, 3)) * [1, 1, 8]
mean, candidates = np.zeros(256), []
trajectories = {}
steps = 0

for episode in range(int(360 * SCALE)):
    weights = mean + 0.3 * rng.standard_normal(256)
    obs, _ = env.reset(seed=episode)
    activations, total, done = [], 0.0, False
    while not done:
        features = np.exp(-np.square(centres - obs).sum(1))
        obs, reward, terminated, truncated, _ = env.step(np.clip([features @ weights], -2, 2))
        activations.append(features)
        total, done, steps = total + reward, terminated or truncated, steps + 1
    trajectories[episode] = {"return": total, "features": np.stack(activations)}
    candidates.append((total, weights))
    if len(candidates) == 20:
        candidates.sort(key=lambda pair: pair[0])
        mean = np.mean([w for _, w in candidates[-5:]], axis=0)
        candidates.clear()
        coverage = (trajectories[episode]["features"].max(0) > 0.5).mean()
        print(f"steps={steps} return={total:.0f} coverage={coverage:.2f}")
print(f"done steps={steps}")
