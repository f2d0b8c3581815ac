"""Copies a record that is being written, and takes no lock on it.

An SQLite reader holds a lock that keeps the writer from committing, and one that is suspended holds it for good.
"""

import shutil
from pathlib import Path

_COUNTER = slice(24, 28)  # in SQLite's file header: every commit changes it
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")  # there from before the file is touched until it is whole again


def _version(file: Path) -> bytes:
    return _start(file)[_COUNTER]


def copy(file: Path, target: Path) -> bool:
    """False if a commit came in between, so that the copy may be torn."""
    version = _version(file)
    if _is_committing(file):
        return False
    shutil.copyfile(file, target)
    return not _is_committing(file) and _version(file) == version


def _is_committing(file: Path) -> bool:
    try:
        return _start(Path(f"{file.resolve()}-journal")).startswith(_JOURNAL_MAGIC)
    except FileNotFoundError:
        return False


def _start(file: Path) -> bytes:
    with file.open("rb", buffering=0) as opened:
        return opened.read(_COUNTER.stop)
