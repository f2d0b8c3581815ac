"""A store as it was at one moment, for a checkpoint that is written while the store goes on changing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from caulk.rl._buffer.blocks import CHUNK
from caulk.rl._fields import Array

if TYPE_CHECKING:
    from caulk.rl._buffer.store import Store


def filled_columns(store: Store) -> list[Array]:
    """The bytes of each column's filled rows, not copied."""
    filled = (column[: store.filled] for columns in store.columns for column in columns)
    return [rows.reshape(-1).view(np.uint8) for rows in filled if rows.nbytes]


class Snapshot:
    """A store's contents at one moment, in the store's own memory.

    Records never change, and the columns are copied only if the store is about to.
    """

    def __init__(self, store: Store, owner: dict[str, Any]) -> None:
        self.fields, self.spill_dir, self.owner = store.fields, store.spill_dir, owner
        self.facts = {name: getattr(store, name) for name in ("rows", "n_envs", "steps", "max_bytes", "reserved")}
        self.blocks = store.blocks.committed()
        self._columns = filled_columns(store)

    def detach(self) -> None:
        self._columns = [column.copy() for column in self._columns]

    def chunks(self) -> Iterator[bytes]:
        """The columns, then the blocks. It needs no lock."""
        for number in range(len(self._columns)):
            for at in range(0, len(self._columns[number]), CHUNK):
                columns = self._columns
                chunk = columns[number][at : at + CHUNK].tobytes()
                is_sound = columns is self._columns  # otherwise the store may have changed it meanwhile
                yield chunk if is_sound else self._columns[number][at : at + CHUNK].tobytes()
        for block, size in self.blocks:
            for at in range(0, size, CHUNK):
                yield block.data[at : min(at + CHUNK, size)]
