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
    ended = ended or library.count_ended(result)
    return library.count_flags(env, result), ended, ended if ended and _resets_in_next_step(env) else 0


def _resets_in_next_step(env: Any) -> bool:
    env = next((layer for layer in peek.layers(env) if not issubclass(type(layer), tuple(_wrappers))), env)
    mode, metadata = peek.attribute(env, "autoreset_mode"), peek.attribute(env, "metadata")
    for stored in (mode, metadata.get("autoreset_mode") if type(metadata) is dict else None):
        if type(name := stored if type(stored) is str else peek.attribute(stored, "_value_")) is str:
            return name == "NextStep"
    # Before 1.1 there was no choice: 1.0 resets in the next step, and 0.x in the same one.
    return not issubclass(type(env), tuple(_resets_at_once))


def _read_flags_of_one_env(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
    """The reader of a plain env's step whose flags are an array or a list.

    It may wrap a batch, as Gymnasium 0.x's RecordEpisodeStatistics does. Otherwise there is a flag for each agent.
    """
    slots, ended, is_batch = library.count_flags(env, result), ended or library.count_ended(result), False
    for layer in peek.layers(env):
        if reader := library.batch_reader(layer):
            return reader(layer, result, ended)
        size = peek.attribute(layer, "num_envs")
        is_batch |= type(size) is int and size == slots
    return (slots, ended, 0) if is_batch else (1, 0, 0)


# Under gym.make, Wrapper.step comes between the two, and is counted.
_RELAYS = ("gymnasium.wrappers.common.OrderEnforcing.step", "gymnasium.wrappers.common.PassiveEnvChecker.step")
_wrappers: list[type] = []
_resets_at_once: list[type] = []


def _envs(core: Any) -> None:
    roles = {"step": STEP, "reset": RESET, "render": RENDER, "close": CLOSE}
    library.count_calls(core.Env, ONE_ENV, _read_flags_of_one_env, _RELAYS, **roles)
    library.classes("envs", core.Env)
    library.classes("wrappers", core.Wrapper)


def _vector_envs(vector: Any) -> None:
    if hasattr(vector.VectorEnv, "step_wait") or ".experimental." in vector.__name__:
        _resets_at_once.append(vector.VectorEnv)
    _wrappers.extend(vars(vector)[name] for name in ("VectorWrapper", "VectorEnvWrapper") if name in vars(vector))
    library.count_calls(vector.VectorEnv, VECTOR, _read_vector, step=STEP, step_wait=STEP, reset=RESET, close=CLOSE)
    library.workers("vector/async_vector_env.py", "_async_worker", "_worker", "_worker_shared_memory")


HOOKS = {
    "gymnasium.core": _envs,
    "gymnasium.vector.vector_env": _vector_envs,
    "gymnasium.experimental.vector.vector_env": _vector_envs,
    "gym.core": _envs,
    "gym.vector.vector_env": _vector_envs,
}
