"""Gymnasium, and the older gym."""

from __future__ import annotations

from caulk.probe import library, peek
from caulk.probe.library import CLOSE, ONE_ENV, RENDER, RESET, STEP, VECTOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _read_vector(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
    """The reader of a vector step.

    By default the step after an episode's end only resets that env, and so is no step.
    """
    return library.count_flags(env, result), ended, ended if ended and _resets_in_next_step(env) else 0


def _resets_in_next_step(env: Any) -> bool:
    for _ in range(_MOST_WRAPPERS):
        if not issubclass(type(env), tuple(_wrappers)):
            break
        env = peek.attribute(env, "env")
    mode, metadata = peek.attribute(env, "autoreset_mode"), peek.attribute(env, "metadata")
    for stored in (mode, metadata.get("autoreset_mode") if type(metadata) is dict else None):
        if type(name := stored if type(stored) is str else peek.attribute(stored, "_value_")) is str:
            return name == "NextStep"
    # Before 1.1 there was no choice: 1.0 resets in the next step, and 0.x (with step_wait) in the same one.
    return not _resets_at_once


# Under gym.make, Wrapper.step comes between the two, and is counted.
_RELAYS = ("gymnasium.wrappers.common.OrderEnforcing.step", "gymnasium.wrappers.common.PassiveEnvChecker.step")
_MOST_WRAPPERS = 100
_wrappers: list[type] = []
_resets_at_once: list[type] = []


def _envs(core: Any) -> None:
    library.count_calls(core.Env, ONE_ENV, relays=_RELAYS, step=STEP, reset=RESET, render=RENDER, close=CLOSE)
    library.classes("envs", core.Env)
    library.classes("wrappers", core.Wrapper)


def _vector_envs(vector: Any) -> None:
    if hasattr(vector.VectorEnv, "step_wait"):
        _resets_at_once.append(vector.VectorEnv)
    if hasattr(vector, "VectorWrapper"):
        _wrappers.append(vector.VectorWrapper)
    library.count_calls(vector.VectorEnv, VECTOR, _read_vector, step=STEP, step_wait=STEP, reset=RESET, close=CLOSE)
    library.workers("vector/async_vector_env.py", "_async_worker", "_worker_shared_memory")


HOOKS = {
    "gymnasium.core": _envs,
    "gymnasium.vector.vector_env": _vector_envs,
    "gym.core": _envs,
    "gym.vector.vector_env": _vector_envs,
}
