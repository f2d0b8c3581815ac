"""EnvPool, through its gym, Gymnasium and dm_env interfaces. Its XLA interface runs no Python."""

from __future__ import annotations

from caulk.probe import library, peek
from caulk.probe.libraries import dm_env

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _read(env: Any, result: Any) -> tuple[int, int]:
    """Counts the rows of a batch, less those that only reset an env, whose `elapsed_step` is 0."""
    if type(info := peek.item(result, -1)) is not dict:
        return dm_env.read_time_step(env, result)
    elapsed = peek.integers(info.get("elapsed_step"))
    return len(elapsed) - elapsed.count(0) if elapsed else library.count_flags(env, result), library.count_ended(result)


def _pools(module: Any) -> None:
    library.count_steps(module.EnvPoolMixin, _read, methods=("step", "recv"))
    library.batches(module.EnvPoolMixin, lambda env, result, ended: (*_read(env, result), 0))


HOOKS = {"envpool.python.envpool": _pools}
