"""CompactArray and CompactDeque beside np.zeros and a deque, on random play of Atari: memory, and time.

    python benchmarks/compact.py [GAME ...]

It exits 1 unless each takes at least 50 times less memory.
"""

import collections
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
from replay_workloads import ATARI, WORKLOADS, record, replay

from caulk.rl import CompactArray, CompactDeque

LEAST_SAVING = 50
BATCH = 32


class Rows:
    """One array of (rows, envs, ...), in which the next observation is the next row."""

    def __init__(self, is_compact, size, space):
        self.rows = (CompactArray if is_compact else np.zeros)((size + 1, 1, *space.shape), space.dtype)
        self.count = 0

    def add(self, obs, next_obs, action, reward, done):
        self.rows[self.count], self.rows[self.count + 1] = obs, next_obs
        self.count += 1

    def sample(self):
        rows, envs = np.random.randint(self.count, size=BATCH), np.zeros(BATCH, int)
        return self.rows[rows, envs, :], self.rows[rows + 1, envs, :]


class Transitions:
    """Tuples, of which each shares its observation with the one before, as a training loop's do."""

    def __init__(self, is_compact, size, space):
        self.items, self.latest = (CompactDeque if is_compact else collections.deque)(maxlen=size), None

    def add(self, obs, next_obs, action, reward, done):
        obs, next_obs = obs[0] if self.latest is None else self.latest, next_obs[0]
        self.items.append((obs, int(action[0]), float(reward[0]), next_obs, bool(done[0])))
        self.latest = None if done[0] else next_obs

    def sample(self):
        return [np.array(column) for column in zip(*random.sample(self.items, BATCH), strict=True)]


def anonymous_memory():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def measure(kind, is_compact, path, size):
    """Gives bytes a transition, and the microseconds of CPU time in an add and in a sample."""
    steps = replay(path)
    space, _ = next(steps)
    before, adding = anonymous_memory(), 0.0
    buffer = kind(is_compact, size, space)
    for *step, _ in steps:
        began = time.process_time()
        buffer.add(*step)
        adding += time.process_time() - began
    each, began = (anonymous_memory() - before) / size, time.process_time()
    for _ in range(100):
        buffer.sample()
    return each, adding / size * 1e6, (time.process_time() - began) / 100 * 1e6


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def compare(game):
    is_met = True
    with tempfile.NamedTemporaryFile() as file:
        in_new_process(record, game, file.name)
        for kind in Rows, Transitions:
            plain, compact = (in_new_process(measure, kind, it, file.name, WORKLOADS[game][0]) for it in (False, True))
            print(
                f"{game}, {kind.__name__}: {plain[0]:,.0f} to {compact[0]:,.0f} bytes a transition "
                f"({plain[0] / compact[0]:.0f}x less); add {plain[1]:.0f} to {compact[1]:.0f} µs; "
                f"sample {plain[2]:,.0f} to {compact[2]:,.0f} µs",
                flush=True,
            )
            is_met &= plain[0] >= LEAST_SAVING * compact[0]
    return is_met


if __name__ == "__main__":
    sys.exit(0 if all([compare(game) for game in sys.argv[1:] or ATARI]) else 1)
