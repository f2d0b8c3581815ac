"""Linear Q-learning on CartPole with a list-based replay memory."""

import random
import sys
from collections import namedtuple

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
Transition = namedtuple("Transition", "features action reward next_obs done")


class ReplayMemory:
    def __init__(self, capacity):
        self.capacity, self.memory, self.position = capacity, [], 0

    def push(self, *fields):
        if len(self.memory) < self.capacity:
            self.memory.append(None)
        self.memory[self.position] = Transition(*fields)
        self.position = (self.position + 1) % self.capacity


random.seed(0)
projection = np.random.default_rng(0).standard_normal((256, 4))
env, replay, weights = gym.make("CartPole-v1"), ReplayMemory(400_000), np.zeros((2, 256))
obs, _ = env.reset(seed=0)
total_steps = int(80000 * SCALE)
for _ in range(total_steps):
    features = np.tanh(projection @ obs)
    action = random.randrange(2) if random.random() < 0.1 else int((weights @ features).argmax())
    obs, reward, terminated, truncated, _ = env.step(action)
    replay.push(features, action, reward, obs, terminated)
    if terminated or truncated:
        obs, _ = env.reset()
    old = random.choice(replay.memory)
    target = old.reward + 0.9 * (not old.done) * (weights @ np.tanh(projection @ old.next_obs)).max()
    weights[old.action] += 1e-4 * (target - weights[old.action] @ old.features) * old.features
print(f"done steps={total_steps}")
