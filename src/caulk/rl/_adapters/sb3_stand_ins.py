"""The buffers that `caulk run --fix` puts in place of the stock ones. Nobody asked for them, so they give way.

Only a real array can be all that a program may expect of `observations`: torch and memoryview take its address, with
no call that could be seen. So a stand-in turns back into the stock buffer when the program reaches for one.

Saved pickles refer to these classes by name, so the names must stay. See rl/_old_names.py.
"""

from __future__ import annotations

import contextlib
import copy
import copyreg
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common import buffers

from caulk.rl._adapters.next_use import only_describes
from caulk.rl._adapters.sb3 import COLUMNS, OBSERVATIONS, SB3ReplayBuffer
from caulk.rl._adapters.sb3_views import Observations
from caulk.rl._buffer.pickling import Pickled
from caulk.rl._signals import call_at_once, callers
from caulk.rl._trees import each

_OWN_ATTRIBUTES = ("_store", "_shapes", "_discounted", "_on_restore")
_RL_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_said: set[str] = set()


def _say_once(message: str) -> None:
    if message not in _said and sys.stderr:
        _said.add(message)
        with contextlib.suppress(OSError, ValueError):  # no warning: the program may have made those errors
            sys.stderr.write(f"caulk: {message}\n")


def _until_restored(method: Callable[..., Any]) -> Callable[..., Any]:
    """Goes to the stock method once the buffer is that again: the program may have kept this one."""

    @functools.wraps(method)
    def either(self: Any, *arguments: Any, **options: Any) -> Any:
        if store := getattr(self, "_store", None):
            with store.lock:
                if hasattr(self, "_store"):
                    return method(self, *arguments, **options)
        return getattr(self, method.__name__)(*arguments, **options)

    return either


def _stock_observations(name: str) -> property:
    def get(self: CompactReplayBuffer) -> Any:
        packed = getattr(SB3ReplayBuffer, name).fget(self)
        if isinstance(packed, Observations) and only_describes(sys._getframe(1), name):
            return packed
        return self._stock_attributes(f"the program reached for its {name}")[name]

    return property(get)


class CompactReplayBuffer(SB3ReplayBuffer):
    _stock: Any = buffers.ReplayBuffer
    _on_restore: Callable[[str], None] | None = None

    observations, next_observations = map(_stock_observations, OBSERVATIONS)
    add = _until_restored(SB3ReplayBuffer.add)
    sample = _until_restored(SB3ReplayBuffer.sample)
    reset = _until_restored(SB3ReplayBuffer.reset)
    _get_samples = _until_restored(SB3ReplayBuffer._get_samples)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """The stock buffer's attributes, for vars(), dir() and their like."""
        return self._stock_attributes("the program listed its attributes")

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the stock buffer's attributes, for the program alone: pickle asks `__reduce_ex__`."""
        return self.__dict__.copy()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (*OBSERVATIONS, "__dict__", "__class__"):
            self._allow_write(name)
            setattr(self, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._allow_write(name)
        delattr(self, name)

    def _allow_write(self, name: str) -> None:
        self._restore(f"the program wrote to its {name}")

    def _stock_attributes(self, reason: str) -> dict[str, Any]:
        """Turns into the stock buffer, and returns its attributes.

        A signal handler that has interrupted the buffer, as a rule to save the arrays, gets read-only copies.
        """
        if not self._is_interrupted():
            self._restore(reason)
            return self.__dict__
        attributes = self._unpacked()
        for name in attributes.keys() & OBSERVATIONS:
            attributes[name] = each(_read_only, attributes[name])
        return attributes

    def _is_interrupted(self) -> bool:
        """Whether one of its methods is running, further up than the code that called it now."""
        has_left = False
        for frame in callers():
            if not frame.f_code.co_filename.startswith(_RL_FOLDER):
                has_left = True
            elif has_left and frame.f_locals.get("self") is self:
                return True
        return False

    def _restore(self, reason: str) -> None:
        """Turns into the stock buffer, where anything works. That takes the memory that the program had expected."""
        if self._is_interrupted():
            raise RuntimeError(
                "Under caulk run --fix, a signal handler can read or save the replay buffer that it interrupted, but "
                "not change it like this. Set a flag that the training loop reads, or run without --fix."
            )
        on_restore = getattr(self, "_on_restore", None)
        if not (store := getattr(self, "_store", None)):
            return
        with store.lock:
            if not isinstance(self, CompactReplayBuffer):  # another thread was first
                return
            store.commit([])  # the stock buffer takes over the columns, so no snapshot may go on sharing them
            names, values = ("__class__", "__dict__"), (self._stock, self._unpacked())
            call_at_once(map(object.__setattr__, (self, self), names, values))
        _say_once(f"the replay buffer is the stock one again, at its full size, since {reason}.")
        if on_restore:
            on_restore(reason)

    def _unpacked(self) -> dict[str, Any]:
        """The attributes that the stock buffer would have now."""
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
        state: dict[str, Any] = vars(stock) | super().__dict__
        state |= {part: getattr(self, part) for part in (*COLUMNS, "pos", "full")}
        rows = np.arange(min(store.filled + self.optimize_memory_usage, store.rows))

        def unpacked(ours: Any, theirs: Any) -> Any:
            if not isinstance(ours, Observations):
                return ours
            ours.copy_rows(rows, theirs[: len(rows)])
            return theirs

        for part, name in enumerate(OBSERVATIONS[: 1 if self.optimize_memory_usage else 2]):
            state[name] = each(unpacked, self._observations(name, part), state[name])
        for name in (*_OWN_ATTRIBUTES, *({"n_steps", "gamma"} - vars(stock).keys())):
            state.pop(name, None)
        return state

    def _state(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__dict__.items() if name != "_on_restore"}
        return {**state, "_store": Pickled(state["_store"].snapshot())}

    def __reduce_ex__(self, protocol: Any) -> Any:
        _say_once("the replay buffer is saved in compact form. Loading it needs caulk installed.")
        return copyreg.__newobj__, (type(self),), self._state()  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__dict__.update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        other: Any = object.__new__(type(self))
        memo[id(self)] = other
        other.__setstate__(copy.deepcopy(self._state(), memo))
        return other

    def __copy__(self) -> Any:
        self._restore("the program made a shallow copy of it")
        return copy.copy(self)


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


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
