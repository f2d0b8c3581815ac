"""Reward prediction on Pong from frames normalised by the statistics of a random rollout."""

import sys

import ale_py
import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
gym.register_envs(ale_py)
rng = np.random.default_rng(0)


def random_rollout(env, length):
    frames = np.empty((length, 210, 160), np.float32)
    for t in range(length):
        frames[t], _, terminated, truncated, _ = env.step(int(rng.integers(6)))
        if terminated or truncated:
            env.reset()
    return frames


def main():
    env = gym.make("ALE/Pong-v5", obs_type="grayscale")
    obs, _ = env.reset(seed=0)
    warmup = random_rollout(env, 1200)
    mean, std = warmup.mean(0), warmup[::10].std(0) + 1
    weights, total_steps = np.zeros((6, 210 * 160), np.float32), int(15_000 * SCALE)
    for _ in range(total_steps):
        features, action = ((obs - mean) / std).ravel(), int(rng.integers(6))
        obs, reward, terminated, truncated, _ = env.step(action)
        weights[action] += 1e-6 * (reward - weights[action] @ features) * features
        if terminated or truncated:
            obs, _ = env.reset()
    print(f"done steps={1200 + total_steps}")


if __name__ == "__main__":
    main()
