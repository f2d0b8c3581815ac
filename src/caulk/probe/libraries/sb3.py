"""Stable-Baselines3, and SBX, which uses its vector envs. Their buffers are preallocated arrays."""

from __future__ import annotations

from caulk.probe import library
from caulk.probe.library import CLOSE, RESET, STEP, VECTOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _read(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
    return library.count_flags(env, result), ended, 0  # it resets within the same step


def _vector_envs(module: Any) -> None:
    library.count_calls(module.VecEnv, VECTOR, _read, step=STEP, step_wait=STEP, reset=RESET, close=CLOSE)
    library.workers("vec_env/subproc_vec_env.py", "_worker")


HOOKS = {"stable_baselines3.common.vec_env.base_vec_env": _vector_envs}
