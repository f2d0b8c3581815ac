"""On-policy value regression on CartPole: fill a rollout buffer, shuffle it and go through it in minibatches."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HORIZON, WIDTH = 20_000, 4096


def fit(weights, features, returns, rng):
    order = rng.permutation(HORIZON)
    features, returns = features[order], returns[order]
    for start in range(0, HORIZON, 250):
        batch, target = features[start : start + 250], returns[start : start + 250]
        weights += 1e-3 * (target - batch @ weights) @ batch


def main():
    rng = np.random.default_rng(0)
    env, basis = gym.make("CartPole-v1"), rng.standard_normal((4, WIDTH), np.float32)
    features, returns = np.full((HORIZON, WIDTH), np.nan, np.float32), np.zeros(HORIZON, np.float32)
    weights, alive, steps = np.zeros(WIDTH, np.float32), np.zeros(HORIZON), 0
    obs, _ = env.reset(seed=0)
    for _ in range(max(1, int(8 * SCALE))):
        for t in range(HORIZON):
            features[t] = np.sin(obs @ basis) / 64
            obs, _, terminated, truncated, _ = env.step(int(rng.integers(2)))
            alive[t] = not terminated
            if terminated or truncated:
                obs, _ = env.reset()
        running, steps = 0.0, steps + HORIZON
        for t in reversed(range(HORIZON)):
            returns[t] = running = 1 + 0.9 * alive[t] * running
        fit(weights, features, returns, rng)
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
