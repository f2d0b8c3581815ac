"""TorchRL: envs, batched or not, collectors and replay storages."""

from __future__ import annotations

from caulk.native import _core
from caulk.probe import library
from caulk.probe.library import CLOSE, OTHER, RESET, STEP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_imagined: list[type] = []  # envs that are a world model


def _read(env: Any, result: Any, ended: int) -> tuple[int, int, int]:
    if _imagined and issubclass(type(env), tuple(_imagined)):
        return 0, 0, 0
    steps = 1
    try:
        data = result[0] if isinstance(result, tuple) else result  # step_and_maybe_reset returns two
        for length in data.batch_size:
            if type(length) is not int:  # a tracer's symbol: no env has stepped, and to use it would add a guard
                return 0, 0, 0
            steps *= length
        ended = _count_true(data, "next", "done")
    except library.own_errors():
        pass
    return steps, ended, 0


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
    "torchrl.envs.model_based.common": lambda module: _imagined.append(module.ModelBasedEnvBase),
    "torchrl.data.replay_buffers.storages": _storages,
}
