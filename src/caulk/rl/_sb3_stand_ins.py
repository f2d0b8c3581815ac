"""The buffers that `caulk run --fix` puts in place of the stock ones. Nobody asked for them, so they give way.

Saved pickles refer to these classes by name, so the names must stay.
"""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common import buffers

from caulk.rl._sb3 import COLUMNS, SB3ReplayBuffer
from caulk.rl._sb3_views import Observations

_said_what_loading_needs = False


class CompactReplayBuffer(SB3ReplayBuffer):
    _stock: Any = buffers.ReplayBuffer
    _on_restore: Callable[[str], None] | None = None

    def _allow_write(self, name: str) -> None:
        self._restore(f"the program wrote to its {name}")

    def _restore(self, reason: str) -> None:
        """Turns into the stock buffer, where any write works. That takes the memory that the program had expected."""
        store = self._store
        stock = self._stock(
            store.rows * store.n_envs,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=store.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            handle_timeout_termination=self.handle_timeout_termination and not self.optimize_memory_usage,
        )
        state = vars(stock) | vars(self) | {part: getattr(self, part) for part in (*COLUMNS, "pos", "full")}
        rows = np.arange(min(store.filled + self.optimize_memory_usage, store.rows))

        def unpacked(ours: Any, theirs: Any) -> Any:
            if isinstance(ours, dict):
                return {key: unpacked(ours[key], theirs[key]) for key in ours}
            if not isinstance(ours, Observations):
                return ours  # the program may have a reference to it
            ours.copy_rows(rows, theirs[: len(rows)])
            return theirs

        for part in ("observations", "next_observations")[: 1 if self.optimize_memory_usage else 2]:
            state[part] = unpacked(getattr(self, part), state[part])
        on_restore = self._on_restore
        for part in ("_store", "_shapes", "_discounted", "_on_restore", *({"n_steps", "gamma"} - vars(stock).keys())):
            state.pop(part, None)
        object.__setattr__(self, "__class__", self._stock)
        self.__dict__ = state
        if on_restore:
            on_restore(reason)

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_on_restore"}

    def __getstate__(self) -> dict[str, Any]:
        global _said_what_loading_needs
        if not _said_what_loading_needs and sys.stderr:
            _said_what_loading_needs = True
            with contextlib.suppress(OSError, ValueError):  # no warning: the program may have made those errors
                sys.stderr.write(
                    "caulk: the replay buffer is saved in compact form. Loading it needs caulk installed.\n"
                )
        return self._state()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        other: Any = object.__new__(type(self))
        memo[id(self)] = other
        other.__dict__.update(copy.deepcopy(self._state(), memo))
        return other

    def __copy__(self) -> Any:
        self._restore("the program made a shallow copy of it")
        return copy.copy(self)


class CompactDictReplayBuffer(CompactReplayBuffer, buffers.DictReplayBuffer):  # type: ignore[misc]
    _stock = buffers.DictReplayBuffer


STAND_INS: dict[type, type[CompactReplayBuffer]] = {
    buffers.ReplayBuffer: CompactReplayBuffer,
    buffers.DictReplayBuffer: CompactDictReplayBuffer,
}

if hasattr(buffers, "NStepReplayBuffer"):  # from 2.7 on

    class CompactNStepReplayBuffer(CompactReplayBuffer, buffers.NStepReplayBuffer):  # type: ignore[misc]
        _stock = buffers.NStepReplayBuffer

    STAND_INS[buffers.NStepReplayBuffer] = CompactNStepReplayBuffer


def stand_in_for(stock: Any, buffer_size: int) -> CompactReplayBuffer:
    """An empty buffer with the settings of this stock one, and another size."""
    buffer = STAND_INS[type(stock)](
        buffer_size,
        stock.observation_space,
        stock.action_space,
        stock.device,
        stock.n_envs,
        stock.optimize_memory_usage,
        stock.handle_timeout_termination,
        n_steps=getattr(stock, "n_steps", 1),
        gamma=getattr(stock, "gamma", 0.99),
    )
    buffer._discounted = hasattr(stock, "n_steps")
    return buffer
