"""Which transitions make a batch. An index counts transitions from the first ever added: step * n_envs + env."""

from __future__ import annotations

import numpy as np

from caulk.rl._fields import Array
from caulk.rl._store import Store
from caulk.rl._transitions import TERMINATED, TRUNCATED

_ATTEMPTS = 8


def held(store: Store) -> range:
    return range((store.steps - store.filled) * store.n_envs, store.steps * store.n_envs)


def slots_of(store: Store, index: Array) -> Array:
    return index % (store.rows * store.n_envs)


def windows(store: Store, index: Array, length: int) -> Array:
    """Each index, and those of the same env's next steps."""
    return index[..., None] + store.n_envs * np.arange(length)


def ends(store: Store, index: Array) -> Array:
    slots = slots_of(store, index)
    ended: Array = store.read(TERMINATED, slots)[0] | store.read(TRUNCATED, slots)[0]
    return ended


def steps_taken(store: Store, window: Array) -> Array:
    """How much of each window an n-step return covers: it stops at an episode's end, and at the newest step."""
    stops = ends(store, window) | (window >= (store.steps - 1) * store.n_envs)
    stops[..., -1] = True
    taken: Array = stops.argmax(axis=-1) + 1
    return taken


def sequence_starts(store: Store, random: np.random.Generator, count: int, length: int, cross_episodes: bool) -> Array:
    if store.filled < length:
        raise ValueError(f"The buffer holds {store.filled} steps of each env, too few for a sequence of {length}")
    low, high = held(store).start, held(store).stop - (length - 1) * store.n_envs
    if cross_episodes:
        return random.integers(low, high, count)
    found = np.zeros(0, np.int64)
    for _ in range(_ATTEMPTS):
        starts = random.integers(low, high, 2 * count)
        found = np.append(found, starts[~ends(store, windows(store, starts, length - 1)).any(axis=1)])
        if len(found) >= count:
            return found[:count]
    # Such sequences are rare, so list them all.
    ended = ends(store, np.arange(low, held(store).stop)).reshape(-1, store.n_envs)
    before = ended.cumsum(axis=0, dtype=np.int32) - ended
    starts = low + np.flatnonzero(before[length - 1 :] == before[: len(before) - length + 1])
    if not len(starts):
        raise ValueError(f"No episode in the buffer has {length} steps: ask for fewer, or pass cross_episodes=True")
    return random.choice(starts, count)
