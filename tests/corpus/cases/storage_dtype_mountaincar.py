"""TD learning on MountainCar with a table of random features for each cell of a fine grid."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
BINS, WIDTH = 240, 1024


class FeatureTable:
    def __init__(self, rng):
        storage = rng.random((BINS, BINS, WIDTH))
        self.storage = storage.astype(np.float32)

    def __getitem__(self, obs):
        return self.storage[int((obs[0] + 1.2) / 1.81 * BINS), int((obs[1] + 0.07) / 0.141 * BINS)]


def main():
    rng = np.random.default_rng(0)
    env = gym.make("MountainCar-v0")
    table, weights = FeatureTable(rng), np.zeros(WIDTH, np.float32)
    obs, _ = env.reset(seed=0)
    total_steps = int(180_000 * SCALE)
    for _ in range(total_steps):
        features = table[obs]
        obs, reward, terminated, truncated, _ = env.step(int(rng.integers(3)))
        weights += 1e-4 * (reward + 0.9 * table[obs] @ weights - features @ weights) * features
        if terminated or truncated:
            obs, _ = env.reset()
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
