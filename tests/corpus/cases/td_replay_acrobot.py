"""TD learning on Acrobot from a replay list that overwrites its oldest entry."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class Buffer:
    def __init__(self, size):
        self._storage = []
        self._maxsize = size
        self._next_idx = 0

    def add(self, item):
        if self._next_idx >= len(self._storage):
            self._storage.append(item)
        else:
            self._storage[self._next_idx] = item
        self._next_idx = (self._next_idx + 1) % self._maxsize

    def sample(self, rng):
        return self._storage[rng.integers(len(self._storage))]


def train(total_steps):
    rng = np.random.default_rng(0)
    env, buffer = gym.make("Acrobot-v1"), Buffer(200_000)
    basis, weights = rng.standard_normal((384, 6)), np.zeros(384)
    obs, _ = env.reset(seed=0)
    for _ in range(total_steps):
        next_obs, reward, terminated, truncated, _ = env.step(int(rng.integers(3)))
        buffer.add({"features": np.sin(basis @ obs), "reward": reward, "next_obs": next_obs})
        obs = env.reset()[0] if terminated or truncated else next_obs
        item = buffer.sample(rng)
        error = item["reward"] + weights @ (0.9 * np.sin(basis @ item["next_obs"]) - item["features"])
        weights += 1e-4 * error * item["features"]
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    train(int(30000 * SCALE))
