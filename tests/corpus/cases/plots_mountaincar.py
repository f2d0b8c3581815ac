"""Tabular Q-learning on MountainCar, with a picture of the value function saved now and then."""

import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
plt.switch_backend("Agg")


def cell(obs):
    return int((obs[0] + 1.2) / 1.81 * 30), int((obs[1] + 0.07) / 0.141 * 30)


def plot_values(table, path):
    figure, axes = plt.subplots(figsize=(8, 6))
    axes.imshow(table.max(-1).T, origin="lower")
    axes.set(xlabel="position", ylabel="velocity")
    figure.savefig(path)


def main(folder):
    rng = np.random.default_rng(0)
    env, table = gym.make("MountainCar-v0"), np.zeros((30, 30, 3))
    state = cell(env.reset(seed=0)[0])
    total_steps = int(150_000 * SCALE)
    for step in range(1, total_steps + 1):
        action = int(rng.integers(3)) if rng.random() < 0.1 else int(table[state].argmax())
        obs, reward, terminated, truncated, _ = env.step(action)
        table[state][action] += 0.2 * (reward + 0.99 * table[cell(obs)].max() - table[state][action])
        state = cell(env.reset()[0] if terminated or truncated else obs)
        if step % 3000 == 0:
            plot_values(table, folder / "values.png")
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
