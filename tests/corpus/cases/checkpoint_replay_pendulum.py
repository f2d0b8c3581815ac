"""Reward regression on Pendulum from a replay buffer of features that is saved with every checkpoint."""

import pickle
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class Replay:
    def __init__(self, capacity, width):
        self.features = np.full((capacity, width), np.nan, np.float32)
        self.rewards, self.count = np.zeros(capacity, np.float32), 0

    def add(self, features, reward):
        row = self.count % len(self.rewards)
        self.features[row], self.rewards[row] = features, reward
        self.count += 1


def save_checkpoint(path, weights, replay):
    with open(path, "wb") as file:
        pickle.dump({"weights": weights, "replay": replay}, file, protocol=4)


def main(folder):
    rng = np.random.default_rng(0)
    env, basis = gym.make("Pendulum-v1"), rng.standard_normal((3, 1024), np.float32)
    replay, weights = Replay(75_000, 1024), np.zeros(1024, np.float32)
    obs, _ = env.reset(seed=0)
    total_steps = int(140_000 * SCALE)
    for step in range(1, total_steps + 1):
        features = np.sin(obs @ basis) / 32
        obs, reward, terminated, truncated, _ = env.step([rng.uniform(-2, 2)])
        replay.add(features, reward)
        if terminated or truncated:
            obs, _ = env.reset()
            rows = rng.integers(min(replay.count, len(replay.rewards)), size=64)
            weights += 1e-2 * (replay.rewards[rows] - replay.features[rows] @ weights) @ replay.features[rows]
        if step % 40_000 == 0:
            save_checkpoint(folder / "checkpoint.pkl", weights, replay)
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
