"""TorchRL: envs, batched or not, collectors and replay storages."""

from __future__ import annotations

from caulk.probe import library
from caulk.probe.library import CLOSE, READ_STEP, RESET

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
        steps = data.batch_size.numel()
        try:  # a tenth of the time of get()
            done = data._tensordict["next"]._tensordict["done"]
        except library.READING_ERRORS:
            done = data.get(("next", "done"), None)
        if done is not None and done.is_cpu:  # on a GPU, reading it would wait for the device
            ended = int(done.item() if done.numel() == 1 else done.count_nonzero())
    except library.READING_ERRORS:
        pass
    return steps, ended, 0


def _envs(common: Any) -> None:
    library.count_calls(common.EnvBase, _read, step=READ_STEP, step_and_maybe_reset=READ_STEP, reset=RESET, close=CLOSE)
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
