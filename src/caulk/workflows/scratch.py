"""A copy of the working folder for a trial to run in, so that it overwrites none of the user's files."""

import fnmatch
import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from caulk import units
from caulk.errors import UsageError

_NEVER = (".git", ".hg", ".caulk", "__pycache__", "node_modules", ".tox", ".*_cache")
_MARKS_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_MOST_ENTRIES = 200_000


class Original:
    """The files to copy. A link is followed, since a trial would otherwise write through it."""

    def __init__(self, folder: Path, limit: int, excluded: Sequence[str]) -> None:
        self.folder, self._excluded = folder, [*_NEVER, *(os.path.normpath(pattern) for pattern in excluded)]
        self._entries: list[tuple[Path, bool]] = []
        sizes: Counter[str] = Counter()
        self.bytes = 0
        for path, size in self._walk(Path(), (folder.resolve(),)):
            self._entries.append((path, size is None))
            sizes[path.parts[0]] += size or 0
            self.bytes += size or 0
            if len(self._entries) > _MOST_ENTRIES:
                raise UsageError(
                    f"each trial runs in a copy of this folder, which has over {_MOST_ENTRIES:,} files: work in the "
                    f"project's own folder, or leave some out, as with --exclude {path.parts[0]!r}"
                )
        if self.bytes > limit:
            largest = ", ".join(f"{name} ({units.size(size)})" for name, size in sizes.most_common(3))
            raise UsageError(
                f"each trial runs in a copy of this folder, and its {units.size(self.bytes)} is over the limit of "
                f"{units.size(limit)}: leave some out with --exclude, or raise --max-copy. The largest are {largest}"
            )

    def _walk(self, inner: Path, above: tuple[Path, ...]) -> Iterator[tuple[Path, int | None]]:
        """Each file with its size, and each folder with None. What cannot be read is left out."""
        try:
            names = sorted(os.listdir(self.folder / inner))
        except OSError:
            return
        for path in (inner / name for name in names if not self._is_excluded(inner / name)):
            source = self.folder / path
            if not os.access(source, os.R_OK):
                continue
            status = source.stat()
            if stat.S_ISREG(status.st_mode):
                yield path, status.st_size
            elif stat.S_ISDIR(status.st_mode) and source.resolve() not in above:
                if not any(os.path.exists(source / mark) for mark in _MARKS_AN_ENVIRONMENT):
                    yield path, None
                    yield from self._walk(path, (*above, source.resolve()))

    def _is_excluded(self, path: Path) -> bool:
        return any(fnmatch.fnmatch(text, pattern) for text in (path.name, str(path)) for pattern in self._excluded)

    def has(self, file: Path) -> bool:
        return file.is_relative_to(self.folder) and (file.relative_to(self.folder), False) in self._entries

    def copy_to(self, scratch: Path) -> None:
        try:
            scratch.mkdir()
            for path, is_folder in self._entries:
                if is_folder:
                    (scratch / path).mkdir()
                elif (self.folder / path).exists():
                    shutil.copy2(self.folder / path, scratch / path)
        except OSError as error:
            raise UsageError(f"cannot copy this folder for a trial ({error}): make room, or set TMPDIR") from error

    def redirect(self, word: str, scratch: Path) -> str:
        """An argument, or the value of an option, that names a place in the folder names it in the copy instead."""
        option, sign, value = word.partition("=") if not word.startswith(("/", "../")) else ("", "", word)
        if not value.startswith(("/", "../")):
            return word
        place = Path(os.path.normpath(self.folder / value))
        for candidate, folder in ((place, self.folder), (place.resolve(), self.folder.resolve())):
            if candidate.is_relative_to(folder):
                return f"{option}{sign}{scratch / candidate.relative_to(folder)}"
        return word
