"""Takes censuses when the caller says, into a temporary file. A process has one leak test at a time.

It may run inside a test that has patched `open` or `os`, so it keeps its own references to the few calls that it makes.
"""

from __future__ import annotations

import tempfile
from json import dumps
from os import O_CLOEXEC, O_RDONLY, O_WRONLY, close, dup, fstat, ftruncate, getpid, listdir, pread, read, write
from os import open as open_file

from caulk import probe
from caulk.native import _core
from caulk.probe import devices, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SUBJECT_FILE = "caulk-subject"  # any name that is not a library's
_RUNNERS = (
    *("_pytest", "pluggy", "xdist", "execnet", "coverage", "pytest_cov", "hypothesis"),
    *("unittest.mock", "mock", "pytest_mock", "warnings"),
)
_current: Notes | None = None


def give_way(reason: str) -> None:
    if _current:
        _current.spoiled = reason
        _current.close()


class Notes:
    """The log of one leak test: its censuses and the probe's messages, in a temporary file.

    `variables` are what the subject works on. They are named as locals of a function `name`, running or not.
    """

    def __init__(self, name: str, variables: dict[str, object]) -> None:
        global _current
        give_way("it has a check of its own inside")
        self.spoiled: str | None = None  # why the evidence is no good
        self._census = _within_frame(name, variables)
        _core.leave()  # `caulk attach` could go in the middle of the test, and take the sampler with it
        self._pid, self._armed = getpid(), not _core.is_running()
        with tempfile.TemporaryFile("a+b", buffering=0) as file:
            self._fd = dup(file.fileno())
        try:
            if self._armed:
                probe.start("")
            devices.expect_some()
            _core.tables["runners"] = dict.fromkeys(_RUNNERS)
            _core.leak_test_begin(self._fd)
        except BaseException:
            close(self._fd)
            raise
        _current = self
        library.declare_again()

    @property
    def is_open(self) -> bool:
        return _current is self and getpid() == self._pid

    def mark(self, **facts: Any) -> None:
        """Logs one census, with the facts and the counts.

        A failure spoils the leak test, and never reaches the subject.
        """
        if not self.is_open or self.spoiled:
            return
        try:
            steps, episodes, updates = _core.leak_test_counts()
            facts |= {"steps": steps, "episodes": episodes, "updates": updates, "children": _children(self._pid)}
            _core.leak_test_note("mark " + dumps({**facts, "malloc": _core.malloc_in_use()}))
            self._census()
        except (OSError, RuntimeError, MemoryError, ValueError) as error:
            self.spoiled = f"a heap snapshot failed ({error})"

    def take(self) -> list[bytes]:
        """Returns the lines so far, and empties the file."""
        _core.leak_test_note("")  # it raises if the descriptor is no longer ours
        lines = pread(self._fd, fstat(self._fd).st_size, 0).split(b"\n")
        ftruncate(self._fd, 0)
        library.declare_again()
        return lines

    def close(self) -> None:
        global _current
        if _current is not self:
            return
        _current = None
        if _core.leak_test_end():
            close(self._fd)
        if self._armed and not _core.is_running():
            _core.stop()


def _within_frame(name: str, variables: dict[str, object]) -> Callable[[], None]:
    values = list(variables.values())
    space: dict[str, Any] = {"census": _core.leak_test_census}
    source = f"def frame({', '.join(f'v{index}' for index in range(len(values)))}): census()"
    exec(compile(source, _SUBJECT_FILE, "exec"), space)
    frame = space.pop("frame")
    frame.__code__ = frame.__code__.replace(co_name=name, co_varnames=tuple(variables))
    return lambda: frame(*values)


def _text(path: str) -> bytes:
    try:
        fd = open_file(path, O_RDONLY | O_CLOEXEC)
    except OSError:
        return b""
    try:
        return read(fd, 1 << 16)
    except OSError:  # the process has ended
        return b""
    finally:
        close(fd)


def _status(pid: int) -> dict[bytes, int]:
    rows = (line.split() for line in _text(f"/proc/{pid}/status").split(b"\n"))
    return {row[0][:-1]: 1024 * int(row[1]) for row in rows if row[2:] == [b"kB"]}


def footprint() -> tuple[int, int]:
    """Resident bytes, with the descendants', and the number of descriptors, threads and descendants."""
    children = _children(getpid())
    handles = len(children) + sum(len(_entries(f"/proc/self/{folder}")) for folder in ("fd", "task"))
    return _core.process_bytes(0) + sum(children.values()), handles


def _entries(folder: str) -> list[str]:
    try:
        return listdir(folder)
    except OSError:
        return []


def _children(pid: int) -> dict[int, int]:
    """The resident size of each descendant."""
    found: dict[int, int] = {}
    family = _family()
    waiting = [pid]
    while waiting:
        parent = waiting.pop()
        children = _listed_children(parent) if family is None else family.pop(parent, [])
        found |= {child: _core.process_bytes(child) for child in children}
        waiting += children
    return found


def _listed_children(pid: int) -> list[int]:
    lists = (_text(f"/proc/{pid}/task/{thread}/children") for thread in _entries(f"/proc/{pid}/task"))
    return [int(child) for listed in lists for child in listed.split()]


def _family() -> dict[int, list[int]] | None:
    """The children of every process, if the kernel does not list them itself, as gVisor may not."""
    if "children" in _entries(f"/proc/self/task/{getpid()}"):
        return None
    family: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, _entries("/proc")):
        if after_name := _text(f"/proc/{name}/stat").rpartition(b")")[2].split():
            family.setdefault(int(after_name[1]), []).append(int(name))
    return family


class Peak:
    """The most that the process has had above its size at the start, by the kernel's own high-water mark."""

    def __init__(self) -> None:
        _core.malloc_trim()  # or what an earlier test left free would be used unseen
        self._start, self.bytes = _core.process_bytes(0), 0
        self.is_known = True
        self.reset()

    def read(self) -> None:
        status = _status(getpid())
        self.is_known &= b"VmHWM" in status
        self.bytes = max(self.bytes, status.get(b"VmHWM", 0) - status.get(b"RssFile", 0) - self._start)

    def reset(self) -> None:
        try:
            fd = open_file("/proc/self/clear_refs", O_WRONLY | O_CLOEXEC)
            try:
                write(fd, b"5")
            finally:
                close(fd)
        except OSError:
            self.is_known = False
