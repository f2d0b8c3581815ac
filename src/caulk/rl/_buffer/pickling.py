"""Sends a store through pickle, which is how Stable-Baselines3 saves a buffer.

Pickle remembers every bytes object until it is done, at both ends, which would double the memory and undo a budget.
It does not remember numbers. So the checkpoint travels as a list of large ints, which is never whole at either end.

Saved pickles refer to `Receiver` and `received` by name, so those names must stay. See rl/_old_names.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from caulk.rl._buffer.checkpoint import Loader, serialize
from caulk.rl._buffer.snapshot import Snapshot
from caulk.rl._buffer.store import Folder, Store

_PIECE = 1536  # bytes; the oldest protocols write an int in decimal, which Python limits to 4300 digits
_KIND = "pickle"


class Pickled:
    """Stands for a store's snapshot in its owner's state, and comes back from pickle or deepcopy as a store."""

    def __init__(self, snapshot: Snapshot, version: int = 1) -> None:
        self._sender = _Sender(snapshot, version)

    def __reduce__(self) -> tuple[Any, ...]:
        return received, (self._sender,)


class _Sender:
    def __init__(self, snapshot: Snapshot, version: int) -> None:
        self._snapshot, self._version = snapshot, version

    def __reduce__(self) -> tuple[Any, ...]:
        return Receiver, (self._snapshot.spill_dir,), None, self._numbers()

    def _numbers(self) -> Iterator[int]:
        for chunk in serialize(self._snapshot, _KIND, self._version):
            for at in range(0, len(chunk), _PIECE):
                yield int.from_bytes(chunk[at : at + _PIECE] + b"\1", "little")  # the 1 keeps zeros at the end


class Receiver:
    def __init__(self, spill_dir: Folder) -> None:
        self.loader = Loader("The pickled replay buffer", _KIND, None, spill_dir)

    def append(self, number: int) -> None:
        self.loader.feed(number.to_bytes((number.bit_length() + 7) // 8, "little")[:-1])

    def extend(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.append(number)


def received(receiver: Receiver) -> Store:
    return receiver.loader.finish()[0]
