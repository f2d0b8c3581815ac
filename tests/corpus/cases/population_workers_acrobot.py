"""A (1, 8) evolution strategy on Acrobot, with each generation scored by a worker process."""

import multiprocessing as mp
import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HORIZON = 400


def worker(pipe):
    env = gym.make("Acrobot-v1")
    features = np.random.default_rng(0).standard_normal((6, 32))
    env.reset(seed=0)
    while (weights := pipe.recv()) is not None:
        obs, _ = env.reset()
        height = 0.0
        for _ in range(HORIZON):
            obs, _, terminated, truncated, _ = env.step(int(np.argmax(np.tanh(obs @ features) @ weights)))
            height -= float(obs[0])
            if terminated or truncated:
                obs, _ = env.reset()
        pipe.send(height)


def score(population):
    context = mp.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=worker, args=(theirs,), daemon=True)
    process.start()
    scores = []
    for weights in population:
        ours.send(weights)
        scores.append(ours.recv())
    return scores


def main():
    rng = np.random.default_rng(0)
    parent, steps = np.zeros((32, 3)), 0
    for _ in range(int(26 * SCALE)):
        population = parent + 0.1 * rng.standard_normal((8, 32, 3))
        parent = population[np.argmax(score(population))]
        steps += len(population) * HORIZON
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
