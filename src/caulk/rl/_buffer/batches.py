"""Reads the transitions of a batch from a ReplayBuffer's store, with their n-step returns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from caulk.rl._buffer import draws, transitions
from caulk.rl._buffer.store import Store
from caulk.rl._buffer.transitions import FIRST, REWARD, TERMINATED, TRUNCATED
from caulk.rl._fields import Array, Path, whole_number


class Batch(NamedTuple):
    """Arrays with a leading axis (batch), or two (batch, time) for sequences. A dict comes back as a dict of them."""

    obs: Any
    action: Any
    reward: Any  # the discounted sum, over n steps
    next_obs: Any
    terminated: Any
    truncated: Any
    first: Any  # obs begins an episode
    discount: Any  # the target is reward + discount * value(next_obs); 0 where terminated
    weight: Any  # for importance sampling; 1 unless the draw was prioritized
    extras: dict[str, Any]
    index: Any  # for update_priorities() and get(); always NumPy


def gather(store: Store, own: int, index: Array, n_step: int, gamma: float, weight: Array | None) -> dict[str, Any]:
    """All the members of a Batch but `index`, in NumPy. `own` is the number of fields before the user's."""
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be from 0 to 1, not {gamma}")
    n_step = whole_number("n_step", n_step)
    slots = last = draws.slots_of(store, index)
    taken: Any = 1
    if n_step == 1:
        [reward] = store.read(REWARD, slots)
    else:
        window, ahead = draws.windows(store, index, n_step), np.arange(n_step)
        taken = draws.steps_taken(store, window)
        last = draws.slots_of(store, index + (taken - 1) * store.n_envs)
        [rewards] = store.read(REWARD, draws.slots_of(store, window))
        rewards[ahead >= taken[..., None]] = 0
        reward = (rewards * float(gamma) ** ahead).sum(axis=-1).astype(rewards.dtype)
    leaves: list[tuple[Path, Array]] = []
    for number, field in enumerate(store.fields[own:], own):
        if field.parts == 1 or last is slots:
            parts = store.read(number, slots)
        else:
            parts = store.read(number, slots, 0) + store.read(number, last, 1)
        leaves += zip((field.path, ("next_obs", *field.path[1:])), parts, strict=False)
    [terminated], [truncated] = store.read(TERMINATED, last), store.read(TRUNCATED, last)
    tree: dict[str, Any] = {"obs": {}, "next_obs": {}, "action": {}, "extras": {}, **transitions.unflatten(leaves)}
    tree.update(reward=reward, terminated=terminated, truncated=truncated, first=store.read(FIRST, slots)[0])
    tree["discount"] = (~terminated * float(gamma) ** taken).astype(reward.dtype)
    tree["weight"] = np.ones(index.shape, reward.dtype) if weight is None else weight.astype(reward.dtype)
    return tree


Batch.__module__ = "caulk.rl"  # pickles then name it by its public path
