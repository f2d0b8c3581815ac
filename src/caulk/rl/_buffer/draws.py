"""Which transitions make a batch. An index counts transitions from the first ever added: step * n_envs + env.

In next-step mode some indices are of reset steps, which are never drawn. `resets` says for each slot whether it has
one, and is None in the other modes. A reset step is stored as truncated, so no episode runs into or out of it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from caulk.rl._buffer.store import Store
from caulk.rl._buffer.transitions import TERMINATED, TRUNCATED
from caulk.rl._fields import Array
from caulk.rl._frameworks import to_array

_ATTEMPTS = 8


def indices(index: Any) -> Array:
    array = np.atleast_1d(to_array(index))
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"Indices must be whole numbers, not {array.dtype}")
    return array.astype(np.int64)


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


def transitions(store: Store, resets: Array | None) -> Array:
    index = np.arange(held(store).start, held(store).stop)
    return index if resets is None else index[~resets[slots_of(store, index)]]


def uniform(store: Store, resets: Array | None, random: np.random.Generator, count: int) -> Array:
    """Draws `count` indices with equal chances, leaving out reset steps. The store must hold a transition."""
    low, high = held(store).start, held(store).stop
    index = random.integers(low, high, count)
    while resets is not None and (again := resets[slots_of(store, index)]).any():
        index[again] = random.integers(low, high, np.count_nonzero(again))
    return index


def steps_taken(store: Store, window: Array) -> Array:
    """How much of each window an n-step return covers: it stops at an episode's end, and at the newest step."""
    stops = ends(store, window) | (window >= (store.steps - 1) * store.n_envs)
    stops[..., -1] = True
    taken: Array = stops.argmax(axis=-1) + 1
    return taken


def sequences(
    store: Store, resets: Array | None, random: np.random.Generator, count: int, length: int, cross_episodes: bool
) -> Array:
    """The indices of `count` runs of transitions."""
    if store.filled < length:
        raise ValueError(f"The buffer holds {store.filled} steps of each env, too few for a sequence of {length}")
    low, high = held(store).start, held(store).stop - (length - 1) * store.n_envs
    if cross_episodes and resets is None:
        return windows(store, random.integers(low, high, count), length)

    def runs_from(starts: Array) -> Array:
        if resets is not None:
            starts = starts[~resets[slots_of(store, starts)]]
            if cross_episodes:
                return _skipping_resets(store, resets, starts, length)
        runs = windows(store, starts, length)
        return runs[~ends(store, runs[:, :-1]).any(axis=1)]

    found = np.zeros((0, length), np.int64)
    for _ in range(_ATTEMPTS):
        found = np.concatenate([found, runs_from(random.integers(low, high, 2 * count))])
        if len(found) >= count:
            return found[:count]
    # Such sequences are rare, so list them all.
    if cross_episodes:
        starts = runs_from(np.arange(low, high))[:, 0]
        if not len(starts):
            raise ValueError(f"The buffer holds too few transitions of each env for a sequence of {length}")
    else:
        starts = _starts_within_episodes(store, length)
        starts = starts if resets is None else starts[~resets[slots_of(store, starts)]]
        if not len(starts):
            raise ValueError(f"No episode in the buffer has {length} steps: ask for fewer, or pass cross_episodes=True")
    return runs_from(random.choice(starts, count))


def _skipping_resets(store: Store, resets: Array, starts: Array, length: int) -> Array:
    """The runs from those starts that have enough transitions after them. At most every other step is a reset."""
    steps = windows(store, starts, 2 * length)
    usable = (steps < held(store).stop) & ~resets[slots_of(store, steps)]
    counts = usable.cumsum(axis=1)
    runs: Array = steps[usable & (counts <= length) & (counts[:, -1:] >= length)]
    return runs.reshape(-1, length)


def _starts_within_episodes(store: Store, length: int) -> Array:
    low = held(store).start
    ended = ends(store, np.arange(low, held(store).stop)).reshape(-1, store.n_envs)
    before = ended.cumsum(axis=0, dtype=np.int32) - ended
    return low + np.flatnonzero(before[length - 1 :] == before[: len(before) - length + 1])
