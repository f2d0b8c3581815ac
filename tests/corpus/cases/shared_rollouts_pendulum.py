"""Value regression on Pendulum, with an actor that hands each rollout to the learner through shared memory."""

import multiprocessing as mp
import os
import sys
from contextlib import suppress
from multiprocessing import resource_tracker, shared_memory

import gymnasium as gym
import numpy as np

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
SHAPE = (1200, 33)


def actor(pipe):
    rng = np.random.default_rng(0)
    env, basis = gym.make("Pendulum-v1", max_episode_steps=SHAPE[0]), rng.standard_normal((3, SHAPE[1] - 1))
    env.reset(seed=0)
    while (name := pipe.recv()) is not None:
        segment = shared_memory.SharedMemory(name)
        rows = np.ndarray(SHAPE, buffer=segment.buf)
        obs, _ = env.reset()
        for t in range(len(rows)):
            rows[t, :-1] = np.sin(obs @ basis) / 6
            obs, rows[t, -1], _, _, _ = env.step([rng.uniform(-2, 2)])
        del rows
        segment.close()
        pipe.send(SHAPE[0])


def learn(weights, buffer):
    rows = np.ndarray(SHAPE, buffer=buffer)
    return weights + 1e-3 * (rows[:, -1] - rows[:, :-1] @ weights) @ rows[:, :-1]


def main(names):
    resource_tracker.ensure_running()
    context = mp.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=actor, args=(theirs,), daemon=True)
    process.start()
    weights, steps = np.zeros(SHAPE[1] - 1), 0
    for name in names:
        segment = shared_memory.SharedMemory(name, create=True, size=8 * SHAPE[0] * SHAPE[1])
        ours.send(name)
        steps += ours.recv()
        weights = learn(weights, segment.buf)
        segment.close()
    print(f"done steps={steps}")
    ours.send(None)
    process.join()


if __name__ == "__main__":
    names = [f"rollout_{os.getpid()}_{index}" for index in range(int(160 * SCALE))]
    try:
        main(names)
    finally:
        for name in names:
            with suppress(FileNotFoundError):
                shared_memory.SharedMemory(name).unlink()
