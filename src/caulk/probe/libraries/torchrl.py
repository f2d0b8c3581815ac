"""TorchRL: envs, batched or not, collectors and replay storages."""

from __future__ import annotations

from caulk.native import _core
from caulk.probe import library, peek
from caulk.probe.library import CLOSE, OTHER, RESET, STEP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_stored = object.__getattribute__  # vars() would make Python build a __dict__ for each TensorDict


def _read(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
    """The reader of a step. It runs none of TensorDict's Python for a plain one, since that would show in the speed."""
    data = result[0] if isinstance(result, tuple) else result  # step_and_maybe_reset returns two
    try:
        batch_size = _stored(data, "_batch_size")
        flags = _core.read_flags(_stored(_stored(data, "_tensordict")["next"], "_tensordict")["done"])
    except library.own_errors():
        flags = None
    batch_size, ended = (batch_size, flags[1]) if flags else _read_any_kind(data, ended)
    steps = 1
    for length in batch_size:
        if type(length) is not int:  # a tracer's symbol: no env has stepped, and to use it would add a guard
            return 0, 0, 0
        steps *= length
    return steps, ended, 0


def _read_any_kind(data: Any, ended: int) -> tuple[tuple[Any, ...], int]:
    """The batch size and the ended episodes of a step's result, as far as they can be read."""
    batch_size: tuple[Any, ...] = ()
    try:
        batch_size = tuple(data.batch_size)
        ended = _count_true(data, "next", "done")
    except library.own_errors():
        pass
    return batch_size, ended


def _count_true(data: Any, *keys: str) -> int:
    """Counts the true flags under a nested key, if they are on the CPU.

    It calls no torch function, which a mode or a tracer would see.
    """
    if type(data) is dict:
        return _count_true(data[keys[0]], *keys[1:])
    if flags := _core.read_flags(data):
        return flags[1]
    stored = vars(data)
    if "tensordicts" in stored:  # a lazy stack
        return sum(_count_true(part, *keys) for part in stored["tensordicts"])
    return _count_true(stored["_tensordict"], *keys)


def _world_models(package: Any) -> None:
    """Leaves out the steps that a world model imagines, under transforms too."""
    world_model, transformed = package.ModelBasedEnvBase, package.TransformedEnv

    def read_if_real(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
        inner = env
        while transformed in (bases := peek.bases(type(inner))):
            inner = _stored(inner, "_modules").get("base_env")
        return (0, 0, 0) if world_model in bases else _read(env, result, ended)

    for base in (world_model, transformed):
        _core.add_family(base, OTHER, read_if_real)


def _envs(common: Any) -> None:
    library.count_calls(common.EnvBase, OTHER, _read, step=STEP, step_and_maybe_reset=STEP, reset=RESET, close=CLOSE)
    library.workers("envs/batched_envs.py", "_run_worker_pipe_shared_mem", "_run_worker_pipe_direct")


def _storages(module: Any) -> None:
    library.bounded("_storage", "max_size")


def _collectors(package: Any) -> None:
    library.count_calls(getattr(package, "BaseCollector", None) or package.DataCollectorBase, shutdown=CLOSE)


HOOKS = {
    "torchrl.collectors": _collectors,
    "torchrl.envs.common": _envs,
    "torchrl.envs": _world_models,
    "torchrl.data.replay_buffers.storages": _storages,
}
