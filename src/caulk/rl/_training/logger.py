"""Logs plain numbers, in bounded windows."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from caulk.rl._fields import USER_DEFINED, whole_number
from caulk.rl._signals import call_at_once
from caulk.rl._training.acting import on_host
from caulk.rl._training.events import Events
from caulk.rl._training.table import Table

_MOST_NAMES = 2000
_LOGGING = threading.RLock()  # guards the windows; it is here so that a logger can be pickled


class Logger:
    """Keeps the last `window` values of each name, and writes their means.

    With a `folder` it writes progress.csv there, and TensorBoard events if asked. `console` is True, False, or a
    function that takes a line, such as tqdm.write. `extra` is called at each write for more, as caulk.metrics is.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        window: int = 100,
        console: bool | Callable[[str], object] = True,
        tensorboard: bool = False,
        extra: Callable[[], Mapping[str, Any]] | None = None,
    ) -> None:
        if tensorboard and folder is None:
            raise ValueError("tensorboard=True needs a folder to write in: pass one first")
        if extra is not None and not callable(extra):
            raise TypeError("extra must be a function that returns a dict: pass caulk.metrics, and do not call it")
        self._window, self._extra = whole_number("window", window), extra
        self._print = console if callable(console) else print if console else None
        self._values: dict[str, deque[float]] = {}
        self._fresh: dict[str, None] = {}
        self._table = self._events = None
        self._is_closed = False
        if folder is not None:
            folder = Path(folder).expanduser().absolute()
            folder.mkdir(parents=True, exist_ok=True)
            self._table = Table(folder / "progress.csv")
            self._events = Events(folder) if tensorboard else None

    def __enter__(self) -> Logger:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def log(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Adds numbers, tensors or arrays to their names' windows.

        Each becomes one float at once: the mean, if it has many. An empty one is left out.
        """
        numbers = _numbers({**(values or {}), **more})
        if len(self._values) + sum(name not in self._values for name in numbers) > _MOST_NAMES:
            raise ValueError(f"There are more than {_MOST_NAMES} names: leave the step or the episode out of each")
        with _LOGGING:
            windows = {name: self._values.get(name) or deque(maxlen=self._window) for name in numbers}
            call_at_once(
                map(deque.append, windows.values(), numbers.values()),
                map(self._values.update, [windows]),
                map(self._fresh.update, [dict.fromkeys(numbers)]),
            )

    def mean(self, name: str) -> float:
        """The mean of the values in a name's window."""
        if name not in self._values:
            raise KeyError(f"Nothing has been logged as {name!r}")
        return sum(self._values[name]) / len(self._values[name])

    def write(self, step: int, values: Mapping[str, Any] | None = None) -> dict[str, float]:
        """Writes and returns a row: the mean of each name that was logged since the last, `values`, and the extras.

        `values` go into no window, as suits an evaluation's result.
        """
        if self._is_closed:
            raise RuntimeError("This logger is closed: make a new one")
        step = whole_number("step", step, 0)
        row = {name: self.mean(name) for name in list(self._values) if name in self._fresh}
        row |= _numbers({**(values or {}), **(self._extra() if self._extra else {})})
        mark_written = map(dict.clear, [self._fresh])
        if self._table:
            self._table.add(step, row, mark_written)
        else:
            call_at_once(mark_written)
        if events := self._events:
            events.add(step, row)
        if self._print:
            line = "  ".join([f"step {step:,}", *(f"{name} {number:.4g}" for name, number in row.items())])
            self._print("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line))
        return row

    def close(self) -> None:
        self._is_closed = True
        self._events = None

    def __getstate__(self) -> dict[str, Any]:
        with _LOGGING:
            values = {name: window.copy() for name, window in self._values.items()}
            return {**vars(self), "_values": values, "_fresh": self._fresh.copy()}


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    numbers = {}
    for name, value in values.items():
        if not isinstance(name, str) or name == "step":
            raise ValueError(f"{name!r} cannot be a name: use a string, and give the step to write()")
        if (number := _number(name, value)) is not None:
            numbers[name] = number
    return numbers


def _number(name: str, value: Any) -> float | None:
    if isinstance(value, int | float):
        return float(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):  # one number leaves the device
        values = value.detach()
        return float((values if values.dtype == torch.float64 else values.float()).mean()) if values.numel() else None
    if isinstance(value, list | tuple):
        value = [number for part in value if (number := _number(name, part)) is not None]
    array = on_host(value)
    if array.dtype.kind not in "biuf" and array.dtype.isbuiltin != USER_DEFINED:
        raise TypeError(f"{name!r} is {type(value).__name__}: log numbers, tensors or arrays. Nothing was logged.")
    return float(array.mean(dtype=np.float64)) if array.size else None


Logger.__module__ = "caulk.rl"
