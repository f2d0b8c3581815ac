"""Tianshou's vector envs. A step may be of only some of the envs, and resets none."""

from __future__ import annotations

from caulk.probe import library, peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _read(env: Any, result: Any) -> tuple[int, int]:
    for layer in peek.layers(env, "venv"):
        worker: Any = peek.attributes(layer).get("worker_class")
        if issubclass(type(worker), type) and peek.of_class(worker, "__module__") == "tianshou.env.worker.ray":
            return 0, 0  # each actor counts its own
    return library.count_flags(env, result), library.count_ended(result)


def _vector_envs(module: Any) -> None:
    library.count_steps(module.BaseVectorEnv, _read)
    library.workers("tianshou/env/worker/subproc.py", "_worker")


HOOKS = {"tianshou.env.venvs": _vector_envs}
