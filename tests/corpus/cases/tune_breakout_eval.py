"""Hill climbing on a linear policy over Breakout's RAM, with an evaluation after every trial."""

import sys

import ale_py
import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
gym.register_envs(ale_py)


def play(env, weights, length):
    obs, _ = env.reset()
    total = 0.0
    for _ in range(length):
        obs, reward, terminated, truncated, _ = env.step(int(np.argmax(obs @ weights)))
        total += reward
        if terminated or truncated:
            obs, _ = env.reset()
    return total


class Evaluator:
    def __init__(self):
        self.envs = []
        self.best = -np.inf

    def evaluate(self, weights):
        env = gym.make("ALE/Breakout-v5", obs_type="ram")
        self.envs.append(env)
        self.best = max(self.best, play(env, weights, 50))


def main():
    rng = np.random.default_rng(0)
    env, evaluator = gym.make("ALE/Breakout-v5", obs_type="ram"), Evaluator()
    env.reset(seed=0)
    weights, score, steps = np.zeros((128, 4)), -np.inf, 0
    for _ in range(int(40 * SCALE)):
        trial = weights + rng.standard_normal(weights.shape)
        if (result := play(env, trial, 100)) >= score:
            weights, score = trial, result
        evaluator.evaluate(weights)
        steps += 150
    env.close()
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
