"""TD(0) on Pendulum in torch, with each episode stored as a chain of steps and replayed backwards."""

import gc
import sys

import gymnasium as gym
import numpy as np
import torch

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
torch.manual_seed(0)
BASIS = torch.randn(3, 4096)


class Step:
    def __init__(self, obs, reward, previous):
        self.features = torch.sin(torch.from_numpy(obs) @ BASIS) / 64
        self.reward, self.previous = float(reward), previous
        if previous is not None:
            previous.following = self


def play(env, rng, weights):
    step, done = Step(env.reset()[0], 0.0, None), False
    while not done:
        obs, reward, terminated, truncated, _ = env.step([rng.uniform(-2, 2)])
        step, done = Step(obs, reward, step), terminated or truncated
    while (before := step.previous) is not None:
        weights += 0.1 * (step.reward + (0.9 * step.features - before.features) @ weights) * before.features
        step = before


def main():
    rng = np.random.default_rng(0)
    env, weights = gym.make("Pendulum-v1", max_episode_steps=500), torch.zeros(4096)
    env.reset(seed=0)
    episodes = int(60 * SCALE)
    for _ in range(episodes):
        play(env, rng, weights)
        gc.collect()
    print(f"done steps={episodes * 500}")


if __name__ == "__main__":
    main()
