"""Keeps TorchRL's round-robin writers at the storage's position.

A writer moves its cursor before it writes. After a refusal or an interrupt, and in a checkpoint that a signal handler
takes, it would be ahead of the storage, and its next write would leave a gap.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchrl.data import RoundRobinWriter

if TYPE_CHECKING:
    from caulk.rl._adapters.torchrl import TorchRLStorage


class _Cursor:
    """Takes the place of the multiprocessing.Value in which a writer keeps its cursor."""

    def __init__(self, writer: RoundRobinWriter, storage: TorchRLStorage) -> None:
        self.storage, self._writer = storage, writer
        self._asked = storage._position  # counts only if the writer is given another storage

    @property
    def value(self) -> int:
        return self.storage._position if self._writer._storage is self.storage else self._asked

    @value.setter
    def value(self, position: int) -> None:
        self._asked = position


def follow(storage: TorchRLStorage) -> None:
    for buffer in storage._attached_entities:
        writer = getattr(buffer, "_writer", None)
        cursor = getattr(writer, "_cursor_value", None)
        if isinstance(cursor, _Cursor) and cursor.storage is storage:
            continue
        if isinstance(writer, RoundRobinWriter) and writer._storage is storage:
            writer._cursor = storage._position  # all that can be done for a compilable one, which keeps a plain int
            is_shared = getattr(buffer, "shared", False)  # then the cursor shows another process's write, to refuse it
            if hasattr(getattr(writer, "_cursor_value", None), "value") and not is_shared:
                writer._cursor_value = _Cursor(writer, storage)
