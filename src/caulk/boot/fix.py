"""Applies the plan of `caulk run --fix` in one process. A remedy is loaded only when its moment comes."""

from __future__ import annotations

import time

from caulk.faults import described
from caulk.imports import unshadowed
from caulk.native import _core
from caulk.probe import imports, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# As in rl/_adapters/substitute.py. To import that now would load modules, such as typing, ahead of the user's own.
REPLAY_MODULES = ("stable_baselines3.common.off_policy_algorithm", "sbx.common.off_policy_algorithm")


def apply(plan: list[str]) -> None:
    if "governor" in plan:
        _core.call_at_steps(_Governing())
    if "replay" in plan:
        imports.watch(dict.fromkeys(REPLAY_MODULES, _substitute_buffers))


def _substitute_buffers(module: object) -> None:
    with unshadowed():
        from caulk.rl._adapters.substitute import attach

    attach(module, _tell_of_buffer)


def _tell_of_buffer(facts: dict[str, str | int | None]) -> None:
    library.event("buffer", **facts)


class _Governing:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._step: Callable[[bool], float] | None = None

    def __call__(self, is_at_a_step: bool) -> float:
        try:
            if self._step is None:
                with unshadowed():
                    from caulk.remedy.governor import Automatic

                    self._step = Automatic(self._began)
            return self._step(is_at_a_step)
        except library.own_errors() as error:
            _core.tell(f"problem caulk's governor switched itself off ({described(error)}).")
            return float("inf")
