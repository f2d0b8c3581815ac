"""Hill climbing on the readout of a random network, on Acrobot."""

import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
rng = np.random.default_rng(0)
projection = rng.standard_normal((512, 6))


def rollout(env, readout, seed, visited=[]):  # noqa: B006
    obs, _ = env.reset(seed=seed)
    length, done = 0, False
    while not done:
        hidden = np.tanh(projection @ obs)
        visited.append(hidden)
        obs, _, terminated, truncated, _ = env.step(int((readout @ hidden).argmax()))
        length, done = length + 1, terminated or truncated
    return length, np.std(visited[-length:])


def main():
    env = gym.make("Acrobot-v1")
    best, best_length, steps, episode = np.zeros((3, 512)), 500, 0, 0
    while steps < int(45000 * SCALE):
        readout = best + 0.1 * rng.standard_normal(best.shape)
        length, spread = rollout(env, readout, episode)
        steps, episode = steps + length, episode + 1
        if length <= best_length:
            best, best_length = readout, length
            print(f"steps={steps} length={length} spread={spread:.2f}")
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
