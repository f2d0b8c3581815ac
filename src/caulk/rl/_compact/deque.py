"""A stand-in for the deque or the list that holds a hand-written buffer's transitions."""

from __future__ import annotations

import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from typing import Any, NoReturn

from caulk.rl._compact.cells import DEAD_SHARE, FORMAT, check_format
from caulk.rl._compact.items import Items
from caulk.rl._fields import whole_number
from caulk.rl._signals import interrupts_itself

_LEAST_SWEPT = 16  # items dropped before their memory is looked for


class CompactDeque(MutableSequence[Any]):
    """A deque that stores its items exactly, with whatever repeats in their arrays stored once.

    It copies an item as it is added. Reading one gives a copy that is read-only, and `pop` one that is yours.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, iterable: Iterable[Any] = (), maxlen: int | None = None) -> None:
        self._maxlen = None if maxlen is None else whole_number("maxlen", maxlen, 0)
        self._records: deque[bytes] = deque(maxlen=self._maxlen)
        self._items = Items(self._maxlen)
        self._lock = threading.RLock()
        self._is_changing = False
        self._dropped = 0  # items, since their memory was last freed
        self._sweeps = 0
        self._progress = 0
        self.extend(iterable)

    @property
    def maxlen(self) -> int | None:
        return self._maxlen

    @property
    def nbytes(self) -> int:
        """The memory in use now."""
        with self._lock:
            return self._items.nbytes + sys.getsizeof(self._records) + sum(map(sys.getsizeof, self._records))

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return f"<CompactDeque: {len(self):,} items, maxlen={self._maxlen}>"

    def __getitem__(self, index: Any) -> Any:
        """A slice gives a list, as a list's does."""
        with self._lock:
            if isinstance(index, slice):
                return [self._items.unpack(record, True) for record in list(self._records)[index]]
            return self._items.unpack(self._records[index], True)

    def __iter__(self) -> Iterator[Any]:
        return self._unpacked(iter(self._records), self._sweeps)

    def __reversed__(self) -> Iterator[Any]:
        return self._unpacked(reversed(self._records), self._sweeps)

    def _unpacked(self, records: Iterator[bytes], sweeps: int) -> Iterator[Any]:
        while True:
            with self._lock:
                if sweeps != self._sweeps:
                    raise RuntimeError("CompactDeque mutated during iteration")
                if (record := next(records, None)) is None:
                    return
                item = self._items.unpack(record, True)
            yield item

    def _change(self, change: Callable[[], Any], added: int) -> Any:
        """Makes a change that adds that many items. It takes effect in one call on the records."""
        with self._lock:
            if self._is_changing and interrupts_itself(self):
                raise RuntimeError(
                    "A signal handler cannot change a CompactDeque while it interrupts a change. It can pickle it."
                )
            try:
                self._is_changing = True
                if self._dropped >= max(len(self._records) // DEAD_SHARE, _LEAST_SWEPT):
                    self._dropped = 0
                    self._items.keep_only(self._records, self._replace)
                before = len(self._records)
                result = change()
                self._dropped += before + added - len(self._records)
                self._progress = self._progress + added if before == self._maxlen else len(self._records)
                self._items.note_progress(self._progress)
                return result
            finally:
                self._is_changing = False

    def _replace(self, records: list[bytes]) -> None:
        self._records, self._sweeps = deque(records, self._maxlen), self._sweeps + 1

    def append(self, item: Any) -> None:
        self._change(lambda: self._records.append(self._items.pack(item)), 1)

    def appendleft(self, item: Any) -> None:
        self._change(lambda: self._records.appendleft(self._items.pack(item)), 1)

    def extendleft(self, items: Iterable[Any]) -> None:
        for item in list(items) if items is self else items:
            self.appendleft(item)

    def insert(self, index: int, item: Any) -> None:
        self._change(lambda: self._records.insert(index, self._items.pack(item)), 1)

    def __setitem__(self, index: Any, item: Any) -> None:
        self._change(lambda: self._records.__setitem__(operator.index(index), self._items.pack(item)), 1)

    def __delitem__(self, index: Any) -> None:
        def delete_slice() -> None:
            records = list(self._records)
            del records[index]
            self._replace(records)

        self._change(delete_slice if isinstance(index, slice) else lambda: self._records.__delitem__(index), 0)

    def pop(self, index: int = -1) -> Any:
        def take() -> Any:
            item = self._items.unpack(self._records[index], False)
            del self._records[index]
            return item

        return self._change(take, 0)

    def popleft(self) -> Any:
        return self.pop(0)

    def rotate(self, n: int = 1) -> None:
        self._change(lambda: self._records.rotate(n), 0)

    def reverse(self) -> None:
        self._change(lambda: self._records.reverse(), 0)

    def clear(self) -> None:
        def empty() -> None:
            self._records.clear()
            self._items = Items(self._maxlen)

        self._change(empty, 0)

    def _refuse_search(self, *arguments: Any) -> NoReturn:
        raise TypeError(
            "A CompactDeque holds copies, so it cannot be searched or compared by its items. Use an item's index."
        )

    __contains__ = __eq__ = __ne__ = count = index = remove = _refuse_search

    def copy(self) -> CompactDeque:
        return _unpickled(*self.__reduce__()[1])

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _unpickled, (FORMAT, self._maxlen, list(self._records), *self._items.saved())


def _unpickled(version: int, *state: Any) -> CompactDeque:
    """Saved pickles refer to it by name."""
    check_format(version, "CompactDeque")
    maxlen, records, forms, packed = state
    result = CompactDeque(maxlen=maxlen)
    result._items.restore(forms, packed)
    result._records.extend(records)
    result._progress = len(records)
    return result


CompactDeque.__module__ = "caulk.rl"
