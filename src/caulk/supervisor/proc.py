"""What /proc says of one process. One that has ended, or that we may not read, gives empty answers."""

import os
import re
import time
from typing import Any, NamedTuple

from caulk.record.run import JAVA_HEAP, MALLOC_HEAP, OTHER_MAPPINGS, SHARED_MEMORY

_ARENA = 64 << 20  # glibc gives each thread's heap this much address space, on a boundary of the same size
_COMPRESSED_POINTERS = 32 << 30  # the JVM puts its heap below this address if it fits
_MAPPING = re.compile(
    r"^(\w+)-(\w+) (\S+) \S+ \S+ \d+ *(.*)\n"
    r"(?:.*\n)*?Rss: +(\d+).*\n(?:.*\n)*?Anonymous: +(\d+).*\n(?:.*\n)*?Swap: +(\d+)",
    re.MULTILINE,
)
_PAGES = re.compile(
    r"^\w+-\w+ ...(.) \S+ \S+ \d+ *(.*)\n(?:.*\n)*?Rss: +(\d+).*\nPss: +(\d+).*\n(?:.*\n)*?Shared_Dirty: +(\d+).*\n"
    r"(?:.*\n)*?Anonymous: +(\d+).*\n(?:.*\n)*?Swap: +(\d+).*(?:\nSwapPss: +(\d+))?",
    re.MULTILINE,
)
_STATUS = re.compile(r"\n(VmSize|VmRSS|RssAnon|RssShmem|VmSwap|Threads):\s+(\d+)")
_SHARED_MEMORY_NAMES = ("/dev/shm/", "/memfd:", "/SYSV", "/dev/zero")


class Mapping(NamedTuple):
    """One entry of smaps, in bytes."""

    is_shared_memory: bool
    resident: int
    proportional: int  # a page that n processes map counts as one nth
    shared_dirty: int
    anonymous: int
    swapped: int  # proportional too, from Linux 4.3


def _text(pid: int | str, file: str) -> str:
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as stream:
            return stream.read().decode("latin-1")
    except OSError:
        return ""


def command(pid: int) -> str:
    return _text(pid, "cmdline")


def name(pid: int) -> str:
    return without_arguments(_text(pid, "comm").strip())


def without_arguments(name: str) -> str:
    """A process's name, without any arguments.

    A process may take its command line for its title, and so for its name.
    """
    return re.split(r"[\s=]", name)[0]


def environment(pid: int) -> dict[str, str]:
    """A process's environment, as it was when it started."""
    return dict(entry.split("=", 1) for entry in _text(pid, "environ").split("\0") if "=" in entry)


def descendants(parents: list[int], strangers: set[int]) -> list[int]:
    """The descendants of `parents`, other than those themselves.

    `strangers` is kept up, so that a busy machine's are read once.
    """
    pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
    children: dict[int, list[int]] = {}
    for pid in sorted(pids - strangers - {*parents, os.getpid()}):  # we may be a child, as under a monitor
        if after_name := _text(pid, "stat").rpartition(")")[2].split(maxsplit=2):
            children.setdefault(int(after_name[1]), []).append(pid)
    found = list(parents)
    for pid in found:
        found += children.pop(pid, ())
    strangers &= pids
    strangers.update(*children.values())
    return found[len(parents) :]


def stack_address(pid: int) -> str:
    return "".join(_text(pid, "stat").rpartition(")")[2].split()[25:26])


def page_faults(pid: int) -> int:
    """How many a process has had that needed no disk."""
    return int("".join(_text(pid, "stat").rpartition(")")[2].split()[7:8]) or 0)


def lacks_mapping(pid: int, name: str) -> bool:
    return bool(maps := _text(pid, "maps")) and name not in maps


def fields(pid: int | str, file: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):\s+(\d+)(?: kB)?$", _text(pid, file), re.MULTILINE)}


def status(pid: int) -> dict[str, int]:
    """The sizes and the count of threads in a process's status. It is read often, so the rest is passed over."""
    return {name: int(value) for name, value in _STATUS.findall(_text(pid, "status"))}


def cpu_seconds(pid: int) -> float | None:
    """The CPU time of all a process's threads."""
    try:
        return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) gives
    except OSError:
        return None


def handles_signal(pid: int, number: int) -> bool | None:
    """Whether a process has a handler for the signal. None if the kernel does not say."""
    mask = re.search(r"^SigCgt:\s+(\w+)", _text(pid, "status"), re.MULTILINE)
    return bool(int(mask[1], 16) >> (number - 1) & 1) if mask else None


def machine_fields() -> dict[str, int]:
    return fields(".", "meminfo")


def smaps(pid: int) -> list[Mapping]:
    return [
        Mapping(
            sharing == "s" and name.startswith(_SHARED_MEMORY_NAMES),
            *(1024 * int(size) for size in (*sizes, swap_share or swap)),
        )
        for sharing, name, *sizes, swap, swap_share in _PAGES.findall(_text(pid, "smaps"))
    ]


def size_by_mappings(pid: int, with_shared_memory: bool = True) -> int:
    """A process's anonymous and shared bytes, where its status does not tell them from its files'."""
    return sum(one.resident * with_shared_memory if one.is_shared_memory else one.anonymous for one in smaps(pid))


def total(kilobytes: dict[str, int], *names: str) -> int | None:
    """The sum of those fields in bytes; None if this kernel lacks the first."""
    return 1024 * sum(kilobytes.get(name, 0) for name in names) if names[0] in kilobytes else None


def descriptors(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/fd").st_size or len(
            os.listdir(f"/proc/{pid}/fd")
        )  # the size is the count since 6.2
    except OSError:
        return 0


def soft_limit(pid: int, what: str) -> int | None:
    return soft_limits(pid, what)[0]


def soft_limits(pid: int, *names: str) -> list[int | None]:
    """Each limit of a process, such as "open files", or None where it has none."""
    text = _text(pid, "limits")
    matches = [re.search(rf"\nMax {name} +(\d+)", text) for name in names]
    return [int(match[1]) if match else None for match in matches]


def mappings(pid: int) -> dict[str, list[int]]:
    """For each part of the address space, its resident bytes and its writable size."""
    return split_mappings(_text(pid, "smaps"))


def split_mappings(smaps: str) -> dict[str, list[int]]:
    rows: list[tuple[Any, ...]] = [
        (int(start, 16), int(end, 16), *rest) for start, end, *rest in _MAPPING.findall(smaps)
    ]
    anonymous = [(start, end) for start, end, _, name, *_ in rows if not name]
    arenas = _arenas(anonymous)
    java_heap = _java_heap([span for span in anonymous if span[0] not in arenas]) if "/libjvm.so" in smaps else range(0)
    parts: dict[str, list[int]] = {}
    for start, end, permissions, name, resident, private, swapped in rows:
        if name.startswith("/memfd:java_heap") or start in java_heap:  # the first is ZGC's
            part = JAVA_HEAP
        elif name.startswith(_SHARED_MEMORY_NAMES):
            part = SHARED_MEMORY
        else:
            part = MALLOC_HEAP if name == "[heap]" or start in arenas else OTHER_MAPPINGS
        in_memory_file = permissions.endswith("s") and part != OTHER_MAPPINGS
        sizes = parts.setdefault(part, [0, 0])
        sizes[0] += 1024 * (int(resident if in_memory_file else private) + int(swapped))
        sizes[1] += (end - start) * (permissions[1] == "w" and (in_memory_file or not name.startswith("/")))
    return parts


def _arenas(anonymous: list[tuple[int, int]]) -> set[int]:
    """The starts of the mappings of malloc's arenas.

    Each has a writable part, and then the rest of the reservation unless it is full.
    """
    ends = dict(anonymous)
    starts = set()
    for start, end in anonymous:
        if start % _ARENA == 0 and start > _COMPRESSED_POINTERS:
            if end % _ARENA == 0:
                starts.add(start)
            elif ends.get(end, 1) % _ARENA == 0 and ends[end] - end < _ARENA:
                starts |= {start, end}
    return starts


def _java_heap(anonymous: list[tuple[int, int]]) -> range:
    """The addresses of the Java heap: what lies low, or failing that the largest reservation."""
    runs: list[range] = []
    for start, end in anonymous:
        runs.append(range(runs.pop().start if runs and runs[-1].stop == start else start, end))
    low = [range(run.start, min(run.stop, _COMPRESSED_POINTERS)) for run in runs if run.start < _COMPRESSED_POINTERS]
    return range(low[0].start, low[-1].stop) if low else max(runs, key=len, default=range(0))
