"""A Ray node from outside: its daemons, its object store, and what its memory monitor allows and kills."""

import contextlib
import os
import re

from caulk.limits import Limit
from caulk.native import RAY_VARIABLE
from caulk.record.run import DAEMON, Process
from caulk.supervisor import proc

MONITOR = "Ray's memory monitor"

# The titles of daemons, which overwrite their environments.
_HELPERS = ("ray::DashboardAgent", "ray::RuntimeEnvAgent", "ray-dashboard", "ray::IDLE_", "ray::SPILL", "ray::RESTORE")
_THRESHOLD = re.compile(rb"usage threshold at (\d+) bytes.*?total system memory bytes: (\d+)")
# The part of a line that names victims: in the words of Ray 2.40 and 2.53, of 2.55, and of 2.56 to 2.61.
_VICTIMS = re.compile(
    rb"where the (?:task|lease) \(.*?\bpid=\d+|killing policy: \[.*?\)\]|Selected to kill: .*?\bpid=\d+"
)
_PID = re.compile(rb"\bpid=(\d+)")
_USAGE = re.compile(rb"Memory on the node \(.*? was ([\d.]+)GB[^/\n]*/ ([\d.]+)GB")
_MOST_READ = 4_000_000
_MOST_KILLS = 1000
_TOTAL_TOLERANCE = 1.01  # Ray's figure for the memory may be a little under ours


class _Raylet:
    def __init__(self, pid: int) -> None:
        options = dict(word.partition("=")[::2] for word in proc.command(pid).split("\0"))
        self.pid, self._log = pid, os.path.join(options.get("--log_dir", ""), "raylet.out").encode("latin-1")
        self._log = options.get("--stdout_filepath", "").encode("latin-1") or self._log
        self._offset, self._store = 0, ""
        self.threshold: tuple[int, int] | None = None  # the usage at which it kills, and the node's memory
        self.kills: dict[int, str] = {}
        self._usage = ""

    def store(self) -> tuple[int, int]:
        """The store's size, and the bytes it has touched. It is a deleted file, which few processes map whole."""
        with contextlib.suppress(OSError):
            for name in os.listdir(folder := f"/proc/{self.pid}/fd") if not self._store else ():
                with contextlib.suppress(OSError):
                    if os.readlink(f"{folder}/{name}").startswith("/dev/shm/plasma"):
                        self._store = f"{folder}/{name}"
            status = os.stat(self._store)
            return status.st_size, 512 * status.st_blocks
        return 0, 0

    def read_log(self) -> None:
        with contextlib.suppress(OSError), open(self._log, "rb") as log:
            size = os.fstat(log.fileno()).st_size
            log.seek(0 if size < self._offset else self._offset)  # it is rotated
            text = log.read(_MOST_READ if not self._offset else -1)
            whole = text.rpartition(b"\n")[0]
            self._offset = log.tell() - len(text) + len(whole)
            if not self.threshold and (found := _THRESHOLD.search(whole)):
                self.threshold = int(found[1]), int(found[2])
                self._offset = max(self._offset, size - _MOST_READ)  # an old node's past is not ours
            for line in whole.splitlines() if b"to kill" in whole or b"Memory on the node" in whole else ():
                if usage := _USAGE.search(line):
                    self._usage = f" The node was using {usage[1].decode()} of its {usage[2].decode()} GiB."
                for pid in (pid for victims in _VICTIMS.findall(line) for pid in _PID.findall(victims)):
                    if len(self.kills) < _MOST_KILLS:
                        self.kills[int(pid)] = self._usage.strip() or "The node was low on memory."


class Ray:
    def __init__(self) -> None:
        self._raylets: dict[int, _Raylet] = {}
        self.store: list[int] = []  # of all the nodes here

    def notice(self, process: Process) -> None:
        """Looks whether a process with no probe is one of Ray's daemons."""
        if process.name == "raylet" and process.pid not in self._raylets:
            self._raylets[process.pid] = _Raylet(process.pid)
        command = proc.command(process.pid)
        if command.startswith("ray::") and not command.startswith(_HELPERS):
            process.role = ""  # a worker of another Python
        elif (
            process.pid in self._raylets
            or command.startswith(_HELPERS)
            or RAY_VARIABLE in proc.environment(process.pid)
        ):
            process.role = DAEMON

    def measure(self) -> None:
        self.store = [sum(sizes) for sizes in zip(*(raylet.store() for raylet in self._raylets.values()), strict=True)]
        for raylet in self._raylets.values():
            if not raylet.threshold:
                raylet.read_log()

    def tighten(self, limit: Limit) -> Limit:
        """The limit, lowered to the threshold of Ray's memory monitor.

        The monitor kills before the machine or the cgroup is full.
        """
        for threshold, total in filter(None, (raylet.threshold for raylet in self._raylets.values())):
            if limit.source in ("machine RAM", "cgroup") and threshold < limit.bytes <= _TOTAL_TOLERANCE * total:
                return Limit(threshold, MONITOR, limit.headroom - (limit.bytes - threshold))
        return limit

    def why_killed(self, pid: int) -> str:
        """What Ray's memory monitor said of a process that has ended. Empty unless the monitor killed it."""
        for raylet in self._raylets.values():
            raylet.read_log()
        return next((raylet.kills.pop(pid) for raylet in self._raylets.values() if pid in raylet.kills), "")
