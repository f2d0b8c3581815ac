"""Running statistics of observations."""

from __future__ import annotations

import copy
import math
import os
import sys
import threading
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from caulk.rl._errors import CheckpointError
from caulk.rl._fields import Array, whole_number
from caulk.rl._files import replacing
from caulk.rl._training.acting import on_host, without_gradients

_FORMAT = 1
_FLOAT64_BYTES = 8
_CHUNK_BYTES = 4_000_000  # as float64
_UPDATING = threading.RLock()  # so that no thread's update is lost; it is here so that a normalizer can be pickled


class ObservationNormalizer:
    """The mean and variance of all the observations that it was shown, in constant memory.

    Calling it gives (obs - mean) / sqrt(var + epsilon) within +-`clip`, as float32 in the framework and on the device
    of `obs`. Only `update` changes the statistics.
    """

    def __init__(self, shape: Sequence[int], *, clip: float | None = 10.0, epsilon: float = 1e-8) -> None:
        if not isinstance(shape, Sequence):
            raise TypeError(
                f"shape must be one observation's, such as (4,), not {shape!r}; a Dict needs a normalizer for each key"
            )
        if not (clip is None or clip > 0) or not epsilon > 0:
            raise ValueError(f"clip must be positive or None, and epsilon positive, not {clip} and {epsilon}")
        self._statistics = RunningMeanStd(epsilon=0, shape=tuple(shape))  # type: ignore[no-untyped-call]
        self._clip, self._epsilon = math.inf if clip is None else float(clip), float(epsilon)
        self._is_frozen = False
        self._cached: dict[Any, tuple[Any, Any]] = {}  # the mean and the scale, for each device and width

    @classmethod
    def from_rollout(
        cls,
        env: Any,
        steps: int,
        policy: Callable[[Any], Any] | None = None,
        *,
        seed: int | None = None,
        clip: float | None = 10.0,
        epsilon: float = 1e-8,
    ) -> ObservationNormalizer:
        """Steps a plain env, at random or by `policy(obs)`, and keeps no observation. The env stays open."""
        if hasattr(env, "num_envs"):
            raise TypeError("from_rollout takes a plain env: for a vector env, pass a Collector's batches to update()")
        normalizer = cls(env.observation_space.shape, clip=clip, epsilon=epsilon)
        if seed is not None:
            env.action_space.seed(seed)
        obs = env.reset(seed=seed)[0]
        with without_gradients():
            for _ in range(whole_number("steps", steps)):
                normalizer.update(obs)
                obs, _, terminated, truncated, _ = env.step(policy(obs) if policy else env.action_space.sample())
                if terminated or truncated:
                    obs = env.reset()[0]
        return normalizer

    @property
    def mean(self) -> Array:
        return np.array(self._statistics.mean)

    @property
    def var(self) -> Array:
        return np.array(self._statistics.var)

    @property
    def count(self) -> int:
        return int(self._statistics.count)

    @property
    def frozen(self) -> bool:
        return self._is_frozen

    def freeze(self, frozen: bool = True) -> None:
        """Freezes the statistics, or with False thaws them. While they are frozen, `update` does nothing."""
        self._is_frozen = frozen

    def _check(self, given: tuple[int, ...]) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._statistics.mean.shape
        if len(given) < len(shape) or given[len(given) - len(shape) :] != shape:
            raise ValueError(f"obs has shape {given}, which does not end in this normalizer's {shape}")
        return shape

    def update(self, obs: Any) -> None:
        """Adds one observation to the statistics, or an array of them with any leading axes."""
        if self._is_frozen:
            return
        array = on_host(obs)
        shape = self._check(array.shape)
        rows, count = array.reshape(-1, *shape), max(_CHUNK_BYTES // (_FLOAT64_BYTES * math.prod(shape)), 1)
        chunks = [rows[start : start + count] for start in range(0, len(rows), count)]
        if array.dtype.kind not in "biu" and not all(np.isfinite(chunk).all() for chunk in chunks):
            raise ValueError(
                "obs has a NaN or an infinity, which would spoil the statistics for good: none was changed"
            )
        with _UPDATING:
            statistics = copy.copy(self._statistics)  # replaced whole, so that no one sees a part of an update
            for chunk in chunks:
                statistics.update(chunk.astype(np.float64))  # type: ignore[no-untyped-call]
            vars(self).update(_statistics=statistics, _cached={})

    def __call__(self, obs: Any) -> Any:
        torch = sys.modules.get("torch")
        is_tensor = bool(torch and isinstance(obs, torch.Tensor))
        obs = obs if hasattr(obs, "clip") else np.asarray(obs)
        self._check(tuple(obs.shape))
        # Far from zero, rounding a float64 first would cost more than the deviation that is left.
        key = obs.device if is_tensor else None, obs.dtype.itemsize == _FLOAT64_BYTES
        cached, statistics = self._cached, self._statistics  # in this order, so a new cache never gets old figures
        if key not in cached:
            figures = statistics.mean, 1 / np.sqrt(statistics.var + self._epsilon)
            mean, scale = (np.asarray(part, np.float64 if key[1] else np.float32) for part in figures)
            if torch and is_tensor:
                with torch.inference_mode(False):  # they may be needed in a graph later
                    mean, scale = (torch.tensor(part, device=obs.device) for part in (mean, scale))
            cached[key] = mean, scale
        mean, scale = cached[key]
        result = ((obs - mean) * scale).clip(-self._clip, self._clip)
        return result.float() if is_tensor else result.astype(np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cached": {}}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NumPy .npz file with no pickle in it. If that fails, the file that was there before stays whole."""
        settings = {"clip": self._clip, "epsilon": self._epsilon, "frozen": self._is_frozen}
        statistics = self._statistics
        figures = {"mean": statistics.mean, "var": statistics.var, "count": int(statistics.count)}
        with replacing(path) as file:
            np.savez(file, caulk_normalizer=_FORMAT, **figures, **settings)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ObservationNormalizer:
        with open(os.path.expanduser(path), "rb") as file:
            try:
                saved = dict(np.load(file, allow_pickle=False))
                if (version := int(saved["caulk_normalizer"])) > _FORMAT:
                    raise CheckpointError(f"{os.fspath(path)!r} has format {version}: upgrade caulk to read it")
                normalizer = cls(saved["mean"].shape, clip=float(saved["clip"]), epsilon=float(saved["epsilon"]))
                statistics = normalizer._statistics
                statistics.mean, statistics.var = saved["mean"], saved["var"].reshape(saved["mean"].shape)
                statistics.count, normalizer._is_frozen = int(saved["count"]), bool(saved["frozen"])
            except CheckpointError:
                raise
            except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
                raise CheckpointError(f"{os.fspath(path)!r} is not a whole saved normalizer: load another") from None
        return normalizer


ObservationNormalizer.__module__ = "caulk.rl"
