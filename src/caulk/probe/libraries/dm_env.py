"""DeepMind's dm_env, and with it dm_control."""

from __future__ import annotations

from caulk.probe import library, peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIRST, _LAST = 0, 2


def read_time_step(env: Any, result: Any) -> tuple[int, int]:
    """The steps and the ended episodes in a TimeStep, which may hold a batch. A FIRST one only resets its env."""
    is_tuple = issubclass(type(result), tuple) and peek.of_class(type(result), "step_type") is not None
    kinds = peek.integers(peek.item(result, 0) if is_tuple else peek.attribute(result, "step_type"))
    return (len(kinds) - kinds.count(_FIRST), kinds.count(_LAST)) if kinds else (1, 0)


HOOKS = {"dm_env._environment": lambda module: library.count_steps(module.Environment, read_time_step)}
