"""The memory limit in force, and how much of it is left."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_NO_LIMIT = 2**60
_RECHECK = 30.0  # seconds
_FILES = {  # limits, usage, the counter of kills, and the prefix of memory.stat's totals
    1: (("memory.limit_in_bytes",), "memory.usage_in_bytes", "memory.oom_control", "total_"),
    2: (("memory.max", "memory.high"), "memory.current", "memory.events", ""),
}
_RECLAIMABLE = ("inactive_file", "active_file", "slab_reclaimable")  # before a kill; v1 does not give the last
_NEAR_DIVISOR, _NEAR_BYTES = 10, 4e9  # a run is near its limit with under a tenth of it left, and under 4 GB
_MOUNT_FIELDS = 10  # in a line of mountinfo, at the least


class Limit(NamedTuple):
    bytes: int
    source: str
    headroom: int

    @property
    def near(self) -> bool:
        return self.headroom < min(self.bytes / _NEAR_DIVISOR, _NEAR_BYTES)


def _text(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdecimal() else None


def _fields(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):?\s+(\d+)", _text(path), re.MULTILINE)}


class Limits:
    def __init__(
        self, stated: int | None, root: Path = Path("/"), environment: Mapping[str, str] = os.environ, pid: str = "self"
    ) -> None:
        self._stated, self._root, self._pid = stated, root, pid
        self._slurm = _slurm_limit(environment)
        self._version, self._cgroups = self._find_cgroups()
        self._limited: list[Path] = []
        self._all_due = 0.0

    def _find_cgroups(self) -> tuple[int, list[Path]]:
        """The memory cgroup and its ancestors. On a hybrid system both versions are mounted, and v1 has memory."""
        paths = {}
        for controllers, path in re.findall(
            r"^\d+:([^:]*):(.*)$", _text(self._root / f"proc/{self._pid}/cgroup"), re.M
        ):
            if not controllers or "memory" in controllers.split(","):
                paths[1 if controllers else 2] = Path(path)
        version = min(paths, default=2)
        for line in _text(self._root / "proc/self/mountinfo").splitlines() if paths else ():
            fields = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field) for field in line.split(" ")]
            if len(fields) < _MOUNT_FIELDS:
                continue
            kind, options = fields[-3], fields[-1].split(",")
            if kind == "cgroup2" if version == 2 else kind == "cgroup" and "memory" in options:
                # A container mounts its own cgroup as the top, while /proc may give the host's path.
                ours = paths[version]
                inner = ours.relative_to(fields[3]) if ours.is_relative_to(fields[3]) else Path()
                mount = self._root / fields[4].lstrip("/")
                return version, [mount / part for part in (inner, *inner.parents)]
        return version, []

    def read(self, tree_bytes: int, swapped: int = 0) -> Limit:
        """The stated limit if there is one; otherwise whichever would be met first.

        `swapped` is the part of `tree_bytes` that is in swap, which counts only against a stated limit.
        """
        if self._stated:
            return Limit(self._stated, "--limit", self._stated - tree_bytes)
        return min(self._found(max(tree_bytes - swapped, 0)), key=lambda limit: limit.headroom)

    def _found(self, tree_bytes: int) -> Iterator[Limit]:
        limit_files, usage_file, _, prefix = _FILES[self._version]
        if time.monotonic() >= self._all_due:  # one with no limit seldom gains one
            self._all_due, self._limited = time.monotonic() + _RECHECK, list(self._cgroups)
        for folder in list(self._limited):
            statistics = _fields(folder / "memory.stat")
            values = [_number(folder / name) for name in limit_files]
            if folder == self._cgroups[-1]:  # v1 also tells of ancestors that a container cannot see
                values.append(statistics.get("hierarchical_memory_limit"))
            limit = min((value for value in values if value), default=_NO_LIMIT)
            if limit < _NO_LIMIT:
                reclaimable = sum(statistics.get(prefix + name, 0) for name in _RECLAIMABLE)
                usage = _number(folder / usage_file)
                yield Limit(limit, "cgroup", limit - (max(usage - reclaimable, 0) if usage else tree_bytes))
            else:
                self._limited.remove(folder)
        if self._slurm:
            yield Limit(self._slurm, "Slurm", self._slurm - tree_bytes)
        memory = _fields(self._root / "proc/meminfo")
        total = memory.get("MemTotal", 0) * 1024 or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        available = memory["MemAvailable"] * 1024 if "MemAvailable" in memory else total - tree_bytes
        yield Limit(total, "machine RAM", available)

    def kills(self) -> int:
        """How many processes the kernel has killed for memory: in the cgroup if it counts them, else anywhere."""
        return _fields(self._kill_file).get("oom_kill", 0)

    @property
    def kill_counter(self) -> str:
        """Whose kills are counted. Empty where there is no count: before Linux 4.13, and under gVisor."""
        if "oom_kill" not in _fields(self._kill_file):
            return ""
        return "machine" if self._kill_file.name == "vmstat" else "cgroup"

    @property
    def kills_together(self) -> bool:
        """Whether a kill for memory takes every process of the cgroup, as under Kubernetes from 1.28."""
        return any(_number(folder / "memory.oom.group") for folder in self._cgroups)

    @cached_property
    def _kill_file(self) -> Path:
        files = (folder / _FILES[self._version][2] for folder in self._cgroups)
        return next((file for file in files if "oom_kill" in _fields(file)), self._root / "proc/vmstat")

    def shm(self) -> list[int]:
        """The size of /dev/shm and its free bytes; empty if there is none."""
        try:
            status = os.statvfs(self._root / "dev/shm")
        except OSError:
            return []
        return [status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize]


def _slurm_limit(environment: Mapping[str, str]) -> int | None:
    def number(name: str) -> int:
        value = environment.get(name, "")
        return int(value) if value.isdecimal() else 0

    gpus = number("SLURM_GPUS_ON_NODE") or len(environment.get("SLURM_JOB_GPUS", "").split(","))
    mebibytes = (
        number("SLURM_MEM_PER_NODE")
        or number("SLURM_MEM_PER_GPU") * gpus
        or number("SLURM_MEM_PER_CPU") * (number("SLURM_CPUS_ON_NODE") or 1)
    )
    return mebibytes * 2**20 or None
