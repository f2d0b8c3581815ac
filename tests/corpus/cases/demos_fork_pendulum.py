"""Imitation on Pendulum: two forked actors compare their torques with a large table of demonstrations."""

import multiprocessing as mp
import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
ROWS, WIDTH = 60000, 100


def load_demonstrations():
    rng = np.random.default_rng(0)
    return [rng.uniform(-2, 2, WIDTH).tolist() for _ in range(ROWS)]


def actor(demonstrations, seed, episodes, results):
    rng = np.random.default_rng(seed)
    env, gain, steps = gym.make("Pendulum-v1"), np.zeros(3), 0
    env.reset(seed=seed)
    for _ in range(episodes):
        obs, _ = env.reset()
        for t in range(200):
            if t % 10 == 0:
                target = np.mean(demonstrations[rng.integers(ROWS)])
            torque = float(obs @ gain)
            gain += 1e-3 * (target - torque) * obs
            obs, *_ = env.step([torque + rng.normal()])
            steps += 1
    results.put(steps)


def main():
    context = mp.get_context("fork")
    demonstrations, results = load_demonstrations(), context.SimpleQueue()
    actors = [
        context.Process(target=actor, args=(demonstrations, seed, int(700 * SCALE), results)) for seed in range(2)
    ]
    for process in actors:
        process.start()
    steps = sum(results.get() for _ in actors)
    print(f"done steps={steps}")
    for process in actors:
        process.join()


if __name__ == "__main__":
    main()
