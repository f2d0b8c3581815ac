"""Writes a file so that its name always has a whole one."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO

from caulk.rl._signals import ignoring_system_errors


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Writes beside the file, and takes its name only if the block ends well."""
    target = os.path.realpath(os.path.expanduser(path))
    folder, partial = os.path.dirname(target), f"{target}.{os.urandom(4).hex()}.partial"
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"{os.fspath(path)} is not a regular file. Give a file's name.")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "xb") as file:
            with ignoring_system_errors():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with ignoring_system_errors():
            os.unlink(partial)
    with ignoring_system_errors():  # not every system can flush a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
