"""From the paths that the user names to the files to check."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from caulk.errors import UsageError, working_folder

INSTALLED = ("site-packages", "dist-packages")
_NOT_SOURCE = (*INSTALLED, "__pycache__", "node_modules")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def find(paths: Sequence[Path], on_error: Callable[[OSError], None]) -> list[Path]:
    """The files to check, each once. What is named is always taken, even if a walk would skip it."""
    found: dict[str, Path] = {}
    for path in paths:
        if not os.path.exists(path):
            raise UsageError(f"there is no file or folder {str(path)!r}: check the path")
        for file in _walk(path, on_error) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _walk(top: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=on_error):  # it follows no link to a folder, so none loops
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(folder, name)))
        for name in sorted(names):
            if name.endswith((".py", ".ipynb")) and not name.startswith(".") and os.path.isfile(Path(folder, name)):
                yield Path(folder, name)


def _is_skipped(folder: Path) -> bool:
    return (
        folder.name.startswith(".")
        or folder.name in _NOT_SOURCE
        or any(os.path.exists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)
    )


def shown(path: Path) -> str:
    """A path as it is printed: relative to the current folder, if it lies there."""
    full = Path(os.path.abspath(path))
    folder = working_folder()
    return str(full.relative_to(folder) if folder and full.is_relative_to(folder) else full)
