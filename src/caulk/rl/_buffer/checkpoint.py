"""A store as a stream of bytes, and as a file. docs/internals/file-formats.md has the format."""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from caulk.rl._buffer.blocks import CHUNK
from caulk.rl._buffer.snapshot import Snapshot, filled_columns
from caulk.rl._buffer.store import Folder, Store
from caulk.rl._errors import CheckpointError
from caulk.rl._fields import LARGEST_PACKED, PAIR, Field, whole_number
from caulk.rl._files import replacing
from caulk.rl._signals import is_from_system

MAGIC = b"\x89caulk-replay\r\n\n"
VERSION = 2  # the newest that this reads. A checkpoint is written as the oldest that can hold it.
_START = struct.Struct("<III")  # the version, and the header's length and checksum
_CHECKSUM = struct.Struct("<I")
_LONGEST_HEADER = 1 << 26
_MOST_TRANSITIONS = 1 << 52
MISFITS = (ArithmeticError, LookupError, RecursionError, SyntaxError, TypeError, ValueError)  # of a header's values

File = str | os.PathLike[str]


def serialize(snapshot: Snapshot, kind: str, version: int = 1) -> Iterator[bytes]:
    fields = [field._replace(dtype=np.lib.format.dtype_to_descr(field.dtype))._asdict() for field in snapshot.fields]  # type: ignore[arg-type]
    blocks = [(block.number, block.start, size) for block, size in snapshot.blocks]
    parts = {"fields": fields, "blocks": blocks, "owner": snapshot.owner}
    header = json.dumps({"kind": kind, **snapshot.facts, **parts}).encode()
    yield MAGIC + _START.pack(version, len(header), zlib.crc32(header)) + header
    checksum = 0
    for chunk in snapshot.chunks():
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
    yield _CHECKSUM.pack(checksum)


def refusal(name: str, what: str) -> CheckpointError:
    return CheckpointError(f"{name} {what}. Load an earlier checkpoint, or copy this one again.")


class Loader:
    """Builds a store from a stream, without holding the stream. Feed it every byte, then call `finish`."""

    store: Store
    owner: dict[str, Any]

    def __init__(
        self, name: str, kind: str, max_bytes: int | str | None, spill_dir: Folder, size: int | None = None
    ) -> None:
        self._name, self._kind, self._max_bytes, self._spill_dir, self._size = name, kind, max_bytes, spill_dir, size
        self._targets = self._read()
        self._target: memoryview | None = next(self._targets)

    def feed(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            if self._target is None:
                raise self._refusal("has bytes after its end")
            count = min(len(rest), len(self._target))
            self._target[:count] = rest[:count]
            rest, self._target = rest[count:], self._target[count:] or next(self._targets, None)

    def finish(self) -> tuple[Store, dict[str, Any]]:
        if self._target is not None:
            self._targets.close()  # its frame refers to this object
            raise self._refusal("is cut short")
        return self.store, self.owner

    def _refusal(self, what: str) -> CheckpointError:
        return refusal(self._name, what)

    def _read(self) -> Any:
        for expected in MAGIC:  # byte by byte, so that a short foreign file is not taken for a truncated checkpoint
            yield (byte := memoryview(bytearray(1)))
            if byte[0] != expected:
                raise CheckpointError(
                    f"{self._name} is not a checkpoint of a caulk replay buffer. Pass a file that its save() wrote; "
                    "one from Stable-Baselines3's save_replay_buffer() goes to load_replay_buffer()."
                )
        yield (start := memoryview(bytearray(_START.size)))
        version, length, checksum = _START.unpack(start)
        if version > VERSION:
            raise CheckpointError(f"{self._name} has format {version}, and this caulk reads {VERSION}. Upgrade caulk.")
        if not version or not 0 < length <= _LONGEST_HEADER:
            raise self._refusal("is damaged")
        yield (text := memoryview(bytearray(length)))
        if zlib.crc32(text) != checksum:
            raise self._refusal("is damaged")
        blocks = self._prepare(bytes(text))
        checksum = 0
        for targets in [column.data for column in filled_columns(self.store)], self.store.blocks.restore(blocks):
            for target in targets:
                yield target
                checksum = zlib.crc32(target, checksum)
        yield (end := memoryview(bytearray(_CHECKSUM.size)))
        if _CHECKSUM.unpack(end)[0] != checksum:
            raise self._refusal("is damaged")

    def _prepare(self, text: bytes) -> list[tuple[int, int, int]]:
        try:
            header = json.loads(text)
            kind, self.owner, fields = header["kind"], dict(header["owner"]), list(map(_field, header["fields"]))
            rows, n_envs = (whole_number(name, header[name]) for name in ("rows", "n_envs"))
            steps, reserved = (whole_number(name, header[name], 0) for name in ("steps", "reserved"))
            blocks = _blocks(header["blocks"], bool(steps) and any(field.tail for field in fields))
            max_bytes = None if header["max_bytes"] is None else whole_number("max_bytes", header["max_bytes"])
            if len({field.path for field in fields}) < len(fields):
                raise ValueError(fields)
        except MISFITS as error:
            raise self._refusal("is damaged") from error
        if kind != self._kind:
            raise CheckpointError(f"{self._name} was saved by caulk.rl.{kind}. Load it with that class.")
        columns = min(steps, rows) * n_envs * sum(8 if field.tail else field.parts * field.size for field in fields)
        size = len(MAGIC) + _START.size + len(text) + columns + sum(block[2] for block in blocks) + _CHECKSUM.size
        if self._size is not None and self._size < size:
            raise self._refusal(f"is cut short: it has {self._size:,} of its {size:,} bytes")
        if max(rows, steps) * n_envs >= _MOST_TRANSITIONS or reserved >= _MOST_TRANSITIONS:
            raise self._refusal("is damaged")
        budget = max_bytes if self._max_bytes is None else self._max_bytes
        self.store = Store(fields, rows, n_envs, budget, self._spill_dir, reserved)
        self.store.steps = steps
        return blocks


def _blocks(saved: Any, are_needed: bool) -> list[tuple[int, int, int]]:
    blocks = [
        (whole_number("number", number, 0), whole_number("start", start, 0), whole_number("size", size))
        for number, start, size in saved
    ]
    first = blocks[0][0] if blocks else 0
    if (are_needed and not blocks) or first >> 32 or any(block[0] != at for at, block in enumerate(blocks, first)):
        raise ValueError(blocks)
    return blocks


def _field(saved: dict[str, Any]) -> Field:
    shape = tuple(whole_number("shape", length, 0) for length in saved["shape"])
    dtype = np.lib.format.descr_to_dtype(saved["dtype"])
    field = Field(
        tuple(map(str, saved["path"])),
        shape,
        dtype,
        whole_number("parts", saved["parts"]),
        whole_number("tail", saved["tail"], 0),
    )
    # The bytes of an object array would be taken for pointers.
    if dtype.hasobject or field.parts not in (1, PAIR) or field.tail > field.size or not field.path:
        raise ValueError(field)
    if field.tail and (field.size > LARGEST_PACKED or field.size % field.tail or field.tail % dtype.itemsize):
        raise ValueError(field)
    np.empty((0, 0, *shape), dtype)  # NumPy has limits of its own
    return field


def load(path: File, kind: str, max_bytes: int | str | None, spill_dir: Folder) -> tuple[Store, dict[str, Any]]:
    with open(os.path.expanduser(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size or None  # a pipe has none
        loader = Loader(os.fspath(path), kind, max_bytes, spill_dir, size)
        while chunk := file.read(CHUNK):
            loader.feed(chunk)
    return loader.finish()


def save(path: File, chunks: Iterable[bytes]) -> None:
    try:
        with replacing(path) as file:
            file.writelines(chunks)
    except OSError as error:
        if not is_from_system(error):
            raise
        problem = f"The replay buffer was not saved to {os.fspath(path)}: {error.strerror}"
        advice = "Any earlier checkpoint is as it was. Free some space, or save elsewhere"
        raise OSError(error.errno, f"{problem}. {advice}.") from error
