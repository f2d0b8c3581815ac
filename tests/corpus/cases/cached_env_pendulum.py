"""Fit a value function on Pendulum with memoised features, then go on with a plain env under lower gravity."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
BASIS = np.random.default_rng(0).standard_normal((3, 4096)).astype(np.float32)


class CachedFeatures(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-1, 1, (4096,))
        self.slots, self.cache = {}, np.zeros((20_000, 4096), np.float32)

    def observation(self, obs):
        key = obs.round(2).tobytes()
        if key not in self.slots:
            self.slots[key] = len(self.slots)
            self.cache[self.slots[key]] = np.sin(obs @ BASIS) / 64
        return self.cache[self.slots[key]]


class Trainer:
    def __init__(self):
        self.rng, self.weights, self.steps = np.random.default_rng(1), np.zeros(4096, np.float32), 0
        self.source_env = CachedFeatures(gym.make("Pendulum-v1"))
        self.target_env = gym.make("Pendulum-v1", g=5.0)

    def episode(self, env, encode):
        obs, _ = env.reset(seed=self.steps)
        for _ in range(200):
            features = encode(obs)
            obs, reward, _, _, _ = env.step([self.rng.uniform(-2, 2)])
            self.weights += float(0.1 * (reward - features @ self.weights)) * features
        self.steps += 200

    def pretrain(self):
        for _ in range(50):
            self.episode(self.source_env, lambda features: features)
        self.source_env.close()

    def finetune(self):
        for _ in range(int(650 * SCALE)):
            self.episode(self.target_env, lambda obs: np.sin(obs @ BASIS) / 64)


trainer = Trainer()
trainer.pretrain()
trainer.finetune()
print(f"done steps={trainer.steps}")
