"""A2C on CartPole in two worker processes, with a bonus for rarely visited states."""

import sys

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import SubprocVecEnv

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0


class VisitBonus(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.counts = np.zeros((48, 48))
        self.heatmaps = []

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        cell = tuple(np.clip(obs[2:] * [100, 8] + 24, 0, 47).astype(int))
        self.counts[cell] += 1
        self.heatmaps.append(self.counts / self.counts.sum())
        bonus = -0.01 * np.log(self.heatmaps[-1][cell])
        return obs, reward + bonus, terminated, truncated, info


def make_env():
    return VisitBonus(gym.make("CartPole-v1"))


if __name__ == "__main__":
    envs = SubprocVecEnv([make_env, make_env], start_method="fork")
    model = A2C("MlpPolicy", envs, n_steps=16, seed=0, device="cpu")
    model.learn(int(4800 * SCALE))
    print(f"done steps={model.num_timesteps}")
    envs.close()
