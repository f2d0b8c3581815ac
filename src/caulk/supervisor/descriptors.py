"""What a process's descriptors point to, as patterns that hold none of its data. They are read as their count rises."""

import contextlib
import os
import re
import time
from collections import Counter

from caulk.supervisor import proc

_LEAST_RISE, _LEAST_RISE_SHARE = 4, 1 / 4  # of the count, between two looks
_MOST_READ = 256  # links in one look; they stand for the rest
_MOST_PATTERNS = 8  # of one look
_COST_SHARE = 200  # a look that takes 1 ms is repeated after 0.2 seconds at the soonest
_DELETED = " (deleted)"
_KERNEL_OBJECTS = {
    "socket:": "sockets",
    "pipe:": "pipes",
    "/memfd:": "files in memory (memfd)",
    "anon_inode:[eventfd]": "event counters (eventfd)",
    "anon_inode:[eventpoll]": "selectors or event loops (epoll)",
    "anon_inode:[timerfd]": "timers (timerfd)",
    "anon_inode:[pidfd]": "processes (pidfd)",
    "anon_inode:inotify": "file watchers (inotify)",
    "/dev/pts/": "terminals",
    "/dev/ptmx": "terminals",
    "/proc/": "files in /proc",
    "/sys/": "files in /sys",
}
_DEVICE = re.compile(r"/dev/(null|zero|u?random|tty|nvidia|dri/|kfd|snd/|input/|video|infiniband/|fuse)(.*)")
_SUFFIX = re.compile(
    r".\.([A-Za-z][A-Za-z\d]{0,3}|jsonl|sqlite3?|pickle|parquet|arrow|safetensors|tfrecords?|msgpack)$"
)


class DescriptorTargets:
    """Looks at one process's descriptors each time that there are a good many more."""

    def __init__(self) -> None:
        self._lowest: int | None = None  # count, since the last look
        self._due = 0.0

    def follow(self, pid: int, count: int, now: float, looks: list[dict[str, int]]) -> None:
        """Adds to `looks` if `count` has risen. They stay in the order of their totals, and grow geometrically."""
        self._lowest = min(self._lowest or count, count)
        if count < _risen(self._lowest) or now < self._due:
            return
        began = time.thread_time()
        if look := tally(pid):
            total = sum(look.values())
            looks[:] = [earlier for earlier in looks if _risen(sum(earlier.values())) <= total] + [look]
        self._lowest, self._due = count, now + _COST_SHARE * (time.thread_time() - began)


def _risen(count: int) -> int:
    return count + max(_LEAST_RISE, int(_LEAST_RISE_SHARE * count))


def tally(pid: int) -> dict[str, int]:
    """How many of a process's descriptors there are of each pattern. The rarest are summed under ""."""
    try:
        numbers, working = os.listdir(f"/proc/{pid}/fd"), os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return {}
    folders = _folders(proc.environment(pid), working)
    # A prime stride, since descriptors come in pairs and threes.
    stride = next((prime for prime in (1, 5, 11, 23, 101, 499) if len(numbers) <= prime * _MOST_READ), 4999)
    counts: Counter[str] = Counter()
    for number in numbers[::stride]:
        with contextlib.suppress(OSError):  # closed meanwhile
            counts[pattern_of(os.readlink(f"/proc/{pid}/fd/{number}"), folders)] += stride
    common = dict(counts.most_common(_MOST_PATTERNS))
    rest = counts.total() - sum(common.values())
    return common | ({"": common.get("", 0) + rest} if rest else {})


def _folders(environment: dict[str, str], working: str) -> dict[str, str]:
    """The words for each folder that means something to the reader."""
    temporary = ["/tmp", "/var/tmp", *(environment.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))]
    named = [
        (environment.get("HOME", ""), "the home folder"),
        (working, "the working folder"),
        *((folder, "the temporary folder") for folder in temporary),
        ("/dev/shm", "/dev/shm"),
    ]
    return {os.path.realpath(folder) + "/": words for folder, words in named if folder.startswith("/")}


def pattern_of(target: str, folders: dict[str, str]) -> str:
    """Words for what a link in /proc/PID/fd leads to. Of a file's name they keep only a usual suffix."""
    if words := next((words for start, words in _KERNEL_OBJECTS.items() if target.startswith(start)), None):
        return words
    if not target.startswith("/"):
        return ""
    if device := _DEVICE.fullmatch(target):
        return f"the device /dev/{device[1]}{'*' if device[2] else ''}"
    if target.startswith("/dev/") and not target.startswith("/dev/shm/"):
        return "devices"
    path = target.removesuffix(_DELETED)
    name = os.path.basename(path)
    suffix = _SUFFIX.search(name)
    what = "TensorBoard's event files" if ".tfevents." in name else f"*.{suffix[1]} files" if suffix else "files"
    where = folders.get(max((folder for folder in folders if path.startswith(folder)), key=len, default=""))
    if re.search(r"/(site|dist)-packages/", path):
        where = "an installed package"
    return ("" if path == target else "deleted ") + what + (f" in {where}" if where else "")
