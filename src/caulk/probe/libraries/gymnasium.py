"""Gymnasium, and the older gym."""

from __future__ import annotations

from caulk.probe import library
from caulk.probe.library import CLOSE, RENDER, RESET, STEP, VECTOR_STEP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _read_vector(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
    """By default the step after an episode's end only resets that env, and so is no step."""
    try:
        base = env.unwrapped
        mode = getattr(base, "autoreset_mode", None) or base.metadata.get("autoreset_mode")
        # Before 1.1 there was no choice: 1.0 resets in the next step, and 0.x (with step_wait) in the same one.
        next_step = getattr(mode, "value", mode) == "NextStep" if mode else not _resets_at_once
    except library.READING_ERRORS:
        next_step = False
    return library.count_flags(result), ended, ended if next_step else 0


_resets_at_once: list[type] = []


def _envs(core: Any) -> None:
    library.count_calls(core.Env, step=STEP, reset=RESET, render=RENDER, close=CLOSE)
    library.classes("envs", core.Env)
    library.classes("wrappers", core.Wrapper)


def _vector_envs(vector: Any) -> None:
    if hasattr(vector.VectorEnv, "step_wait"):
        _resets_at_once.append(vector.VectorEnv)
    library.count_calls(
        vector.VectorEnv, _read_vector, step=VECTOR_STEP, step_wait=VECTOR_STEP, reset=RESET, close=CLOSE
    )
    library.workers("vector/async_vector_env.py", "_async_worker", "_worker_shared_memory")


HOOKS = {
    "gymnasium.core": _envs,
    "gymnasium.vector.vector_env": _vector_envs,
    "gym.core": _envs,
    "gym.vector.vector_env": _vector_envs,
}
