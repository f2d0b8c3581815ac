"""Writes a patch into the user's files: all of them, or none."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from caulk.check.files import shown
from caulk.errors import UsageError
from caulk.patch.patch import Change


def apply(changes: list[Change]) -> None:
    """Each new file and a copy of the old one are written in full beside it, and then only renamed."""
    with contextlib.ExitStack() as cleanup:
        staged = [_stage(change, cleanup) for change in changes]
        with _uninterrupted():
            for count, (file, new, _) in enumerate(staged):
                try:
                    os.replace(new, file)
                except OSError as error:
                    for done, _, old in staged[:count]:
                        os.replace(old, done)
                    raise _cannot_write(file, error.strerror) from error


def _stage(change: Change, cleanup: contextlib.ExitStack) -> tuple[Path, Path, Path]:
    file = Path(os.path.realpath(change.path))  # a link stays a link
    try:
        if file.read_bytes() != change.before:
            raise UsageError(f"{shown(file)!r} has just changed, so no file was written: ask for the patch again")
        if not os.access(file, os.W_OK):
            raise _cannot_write(file, "it is read-only")
        return file, _beside(file, change.after, cleanup), _beside(file, change.before, cleanup)
    except OSError as error:
        raise _cannot_write(file, error.strerror) from error


def _beside(file: Path, content: bytes, cleanup: contextlib.ExitStack) -> Path:
    descriptor, name = tempfile.mkstemp(prefix=".caulk-", dir=file.parent)
    cleanup.callback(Path(name).unlink, missing_ok=True)
    with open(descriptor, "wb") as stream:
        stream.write(content)
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(name, file.stat().st_uid, file.stat().st_gid)
    shutil.copymode(file, name)
    return Path(name)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _cannot_write(file: Path, reason: str | None) -> UsageError:
    return UsageError(
        f"cannot write {shown(file)!r} ({reason}), so no file was changed: make it and its folder writable"
    )
