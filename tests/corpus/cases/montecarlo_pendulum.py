"""Monte Carlo value estimation on Pendulum from a window of recent episodes."""

import gc
import sys
from collections import deque

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
basis = rng.standard_normal((3, 256))


class Episode:
    def __init__(self, horizon, discounted=True):
        self.features = np.zeros((horizon, 256))
        self.events = []
        self.returns = self.discounted_returns if discounted else self.plain_returns

    def add(self, obs, torque, reward):
        self.features[len(self.events)] = np.sin(obs @ basis) / 16
        self.events.append((float(torque), float(reward)))

    def plain_returns(self):
        return np.cumsum([reward for _, reward in reversed(self.events)])[::-1]

    def discounted_returns(self):
        discounts = 0.99 ** np.arange(len(self.events))
        return np.cumsum((discounts * [reward for _, reward in self.events])[::-1])[::-1] / discounts


def main():
    env = gym.make("Pendulum-v1", max_episode_steps=1000)
    window, weights, steps = deque(maxlen=12), np.zeros(256), 0
    gc.collect()
    for index in range(int(100 * SCALE)):
        episode, done = Episode(1000), False
        obs, _ = env.reset(seed=index)
        while not done:
            torque = rng.uniform(-2, 2)
            next_obs, reward, terminated, truncated, _ = env.step([torque])
            episode.add(obs, torque, reward)
            obs, done, steps = next_obs, terminated or truncated, steps + 1
        window.append(episode)
        for past in window:
            weights += 1e-3 * (past.returns() - past.features @ weights) @ past.features
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
