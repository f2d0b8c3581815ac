"""Reward prediction on Pong from short histories of stacked frames, kept in a replay array."""

import sys

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TransformObservation

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
CAPACITY = 6000
gym.register_envs(ale_py)


def make_env():
    env = gym.make("ALE/Pong-v5", obs_type="grayscale")
    env = TransformObservation(env, lambda frame: frame[34:194:2, ::2], gym.spaces.Box(0, 255, (80, 80), np.uint8))
    return FrameStackObservation(env, 4)


def main():
    rng = np.random.default_rng(0)
    env = FrameStackObservation(make_env(), 4)
    observations = np.zeros((CAPACITY, *env.observation_space.shape), np.uint8)
    rewards, weights = np.zeros(CAPACITY, np.float32), np.zeros(16 * 20 * 20, np.float32)
    obs, _ = env.reset(seed=0)
    total_steps = int(14_000 * SCALE)
    for step in range(total_steps):
        observations[step % CAPACITY] = obs
        obs, rewards[step % CAPACITY], terminated, truncated, _ = env.step(int(rng.integers(6)))
        if terminated or truncated:
            obs, _ = env.reset()
        if step % 16 == 15:
            rows = rng.integers(min(step, CAPACITY), size=8)
            histories = observations[rows]
            features = histories[..., ::4, ::4].reshape(8, -1) / np.float32(255)
            weights += 1e-5 * (rewards[rows] - features @ weights) @ features
    print(f"done steps={total_steps}")


if __name__ == "__main__":
    main()
