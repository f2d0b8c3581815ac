"""Evolution strategies on Pendulum, with two spawned actors that score perturbations."""

import multiprocessing as mp
import sys

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
HIDDEN = 16384


def actor(pipe, seed):
    rng = np.random.default_rng(seed)
    env = gym.make("Pendulum-v1")
    tried = []
    while (params := pipe.recv()) is not None:
        noise = rng.standard_normal(params.shape)
        weights = params + 0.05 * noise
        obs, _ = env.reset(seed=int(rng.integers(2**31)))
        total, length, done = 0.0, 0, False
        while not done:
            torque = np.maximum(obs @ weights[:3], 0) @ weights[3]
            obs, reward, terminated, truncated, _ = env.step([np.tanh(torque) * 2])
            total, length, done = total + reward, length + 1, terminated or truncated
        tried.append((total, noise))
        baseline = np.mean([entry[0] for entry in tried[-10:]])
        pipe.send(((total - baseline) * noise, length))


def main():
    context = mp.get_context("spawn")
    pipes, actors = [], []
    for seed in range(2):
        ours, theirs = context.Pipe()
        actors.append(context.Process(target=actor, args=(theirs, seed)))
        actors[-1].start()
        pipes.append(ours)
    params, steps = np.zeros((4, HIDDEN)), 0
    for _ in range(int(130 * SCALE)):
        for pipe in pipes:
            pipe.send(params)
        for pipe in pipes:
            gradient, length = pipe.recv()
            params, steps = params + 1e-5 * gradient, steps + length
    for pipe, process in zip(pipes, actors, strict=True):
        pipe.send(None)
        process.join()
    print(f"done steps={steps}")


if __name__ == "__main__":
    main()
