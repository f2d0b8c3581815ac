"""Tries a stand-in against the installed library's own buffer, which may be a version that caulk has never met."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common import buffers

from caulk.rl._adapters.sb3_stand_ins import stand_in_for

_ROWS, _STEPS, _EPISODE, _BATCH = 4, 7, 3, 8
_METHODS = ("__init__", "add", "sample", "_get_samples", "reset", "to_torch")


def is_patched(stock_class: type) -> bool:
    methods = (vars(owner)[name] for owner in stock_class.__mro__[:-1] for name in _METHODS if name in vars(owner))
    return any(getattr(method, "__globals__", None) is not vars(buffers) for method in methods)


def agrees(like: Any, options: dict[str, Any]) -> bool:
    """Do a small stock buffer like this one and its stand-in give the same batches, and draw the same numbers?"""
    n_envs = min(like.n_envs, 2)
    stock = type(like)(
        _ROWS * n_envs,
        like.observation_space,
        like.action_space,
        device="cpu",
        n_envs=n_envs,
        optimize_memory_usage=like.optimize_memory_usage,
        **options,
    )
    compact = stand_in_for(stock, _ROWS * n_envs)
    if not all(hasattr(type(compact), name) or hasattr(compact, name) for name in vars(stock)):
        return False
    random = np.random.default_rng(0)

    def made_up(array: Any) -> Any:
        if isinstance(array, dict):
            return {key: made_up(part) for key, part in array.items()}
        return random.integers(0, 100, array.shape[1:], np.uint8).astype(array.dtype)

    state = np.random.get_state(legacy=False)
    try:
        for step in range(_STEPS):
            done = np.arange(step, step + n_envs) % _EPISODE == _EPISODE - 1
            infos = [{"TimeLimit.truncated": bool(ended and step % 2)} for ended in done]
            arrays = [made_up(array) for array in (stock.observations, stock.observations, stock.actions)]
            transition: Any = (*arrays, random.normal(size=n_envs), done, infos)
            results = []
            for buffer in stock, compact:
                buffer.add(*copy.deepcopy(transition))
                np.random.seed(step)
                results.append([*_described(buffer.sample(_BATCH)), np.random.random(), buffer.pos, buffer.full])
            if results[0] != results[1]:
                return False
    finally:
        np.random.set_state(state)
    return True


def _described(value: Any) -> Iterator[Any]:
    yield type(value)
    if isinstance(value, dict):
        yield list(value)
        value = tuple(value.values())
    if isinstance(value, tuple):
        for part in value:
            yield from _described(part)
    elif value is not None:
        yield value.dtype, value.shape, value.stride(), value.numpy().tobytes()  # torch picks kernels by the strides
