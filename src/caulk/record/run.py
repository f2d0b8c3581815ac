"""A run: what was started, what the kernel saw, and how it ended."""

import bisect
from dataclasses import dataclass, field
from typing import Any

from caulk.record.census import Census, Place

# Parts of a process's address space, as seen from outside.
MALLOC_HEAP, JAVA_HEAP, OTHER_MAPPINGS, SHARED_MEMORY = "malloc heap", "Java heap", "native mappings", "shared memory"

DAEMON = "Ray daemon"
IN_OBJECT_STORE = "in Ray's object store"  # ends the detail of a census's node whose bytes are there

ARGUMENTS = "ARGS..."
MONITOR = "caulk.monitor()"  # the program, in a record that it started


@dataclass
class Header:
    program: str  # the script's, module's or command's name; arguments may hold secrets and are left out
    folder: str
    host: str
    started: float  # seconds since the epoch, as is the heartbeat
    heartbeat: float
    supervisor: str  # tells on the same host whether it still lives
    caulk_version: str
    seconds: float = 0.0
    ended: str = "running"  # or "exited", "signalled", "out-of-memory"; a reader may find it "lost"
    status: int | None = None  # the exit status, or minus the signal
    interrupted: bool = False  # by --for or --steps
    problems: list[str] = field(default_factory=list)
    # Since format 2.
    watched: bool = False  # by `caulk watch`; `interrupted` then means that the watch ended first
    memory_error: int | None = None  # the pid that ended in one
    ran_out_of: str | None = None  # "descriptors" or "threads", if the program ended in that error
    on_device: bool = False  # that error was a GPU's
    applied: dict[str, str] = field(default_factory=dict)  # the settings that --fix made at launch
    kills: int | None = None  # by the kernel, for memory, during the run
    kill_counter: str = ""  # "cgroup" or "machine"; empty if there is none
    task_limit: int | None = None  # of processes and threads together
    # Since format 3.
    packages: dict[str, str] = field(default_factory=dict)  # the version of each one on the programs' sys.path
    imported: dict[str, str] = field(default_factory=dict)  # the package of each top-level module that was imported
    settings: dict[str, str] = field(default_factory=dict)  # the memory settings that the first probe started with
    part: str = ""  # tells it from the run's other records on its host: "task 3", or "node 18d238f5" under Ray
    job: str = ""  # the launcher's name for the run, if it has several tasks
    command: list[str] = field(default_factory=list)  # how it was started, with ARGUMENTS in place of those
    cells: dict[str, int] = field(default_factory=dict)  # a notebook's: each one's number, by its code's file name
    missing: list[str] = field(default_factory=list)  # the instruments that the supervisor needed and lacked
    killed_together: bool = False  # a kill for memory takes its whole cgroup, and so the supervisor
    digests: dict[str, str] = field(default_factory=dict)  # of the user's files that it has lines of, by their paths
    fixed: bool = False  # by --fix
    on_limit: str = ""  # the name of the signal
    signalled_at: float | None = None  # when that was sent
    age: float | None = None  # the seconds that the process had run when `caulk attach` came; it is `watched` too
    # CPU times during the run.
    tree_seconds: float = 0.0  # of the program's processes
    probe_seconds: float = 0.0  # the probes' part of that, partly an estimate
    supervisor_seconds: float = 0.0  # with its live diagnoses

    @property
    def was_attached(self) -> bool:
        return self.age is not None

    @property
    def command_line(self) -> tuple[str, ...]:
        """Words that start the program again, as far as the record tells."""
        if self.command:
            return tuple(self.command)
        return ("python", self.program, ARGUMENTS) if self.program.endswith(".py") else ("COMMAND",)

    @property
    def was_started_by_caulk(self) -> bool:
        return not self.watched and self.program != MONITOR


@dataclass
class Process:
    number: int  # unlike a pid, never used twice
    pid: int
    parent_pid: int
    name: str
    began: float  # seconds since the run began, as are all times below
    last_seen: float
    python: str | None = None  # the version, if it had a probe
    steps: int = 0
    episodes: int = 0
    resets: int = 0
    updates: int = 0
    census_seconds: float = 0.0
    # Since format 2.
    forked: bool = False  # and has not replaced itself with exec
    is_tracker: bool = False  # multiprocessing's resource tracker
    origin: list[Place] = field(default_factory=list)  # the stack that started it
    descriptor_limit: int | None = None
    # Since format 3.
    rank: int | None = None
    role: str = ""  # under Ray: "actor Learner", "task rollout" or DAEMON
    role_name: str = ""  # an actor's own name, or the start of its id
    killed: str = ""  # by Ray's memory monitor: what that said
    descriptor_targets: list[dict[str, int]] = field(default_factory=list)  # counts by pattern, as their total rose
    rests: bool = False  # it was flat from outside, so it took no censuses, and others of its pool stood for it

    def __post_init__(self) -> None:
        self.origin = [Place(*place) for place in self.origin]


@dataclass(frozen=True)
class Reading:
    time: float
    bytes: int  # the whole tree's anonymous, shared and swapped memory, shared pages counted once
    limit: int
    limit_source: str
    headroom: int
    steps: int
    episodes: int
    resets: int
    updates: int
    by_process: dict[str, int]  # for each process number, its own bytes, shared pages counted in full
    # Since format 2. The dicts are by process number too.
    handles: dict[str, list[int]] = field(default_factory=dict)  # descriptors and threads
    inherited: dict[str, int] = field(default_factory=dict)  # bytes that a forked process still shares
    mappings: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # without a probe: resident and writable
    zombies: int = 0
    shm: list[int] = field(default_factory=list)  # the size of /dev/shm, and its free bytes
    address_space: list[int] = field(default_factory=list)  # `ulimit -v` and the room under it, where that is least
    # By UUID: index, name, total, free and by_process; and, if known, the time, steps and resets when they were read.
    gpus: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Since format 3.
    object_store: list[int] = field(default_factory=list)  # the size of Ray's, and the bytes that it has touched


@dataclass
class Event:
    """Something that a probe told of as it happened. These are the kinds, with their facts:

    compile      framework, function, change, argument, and the count and seconds so far from that line
    collect      the calls, microseconds and bytes freed so far from that stack, on the host and in torch's GPU pools
    empty_cache  the same, and how often (returns) and after how many microseconds (waited) the pool took the bytes back
    governor     for the action `name`, or "look": its runs, paid runs, seconds and bytes so far
    buffer       what --fix did with a replay buffer, as in rl/_adapters/substitute.py
    scope        from the line that opens them, a count of scopes that are open, dropped or left at exit, or of what one
                 owns (the name). A new spell begins with each scope, or when half of the open ones have closed.
    setting      name, value, the previous value, whether it was by_user, and whether the CUDA driver_started
    reader       the reader of settings, its stage ("import" or "start"), and their values then
    peak         the resident bytes, and lines: the largest stacks' live bytes, mean age in microseconds, and places
    large        the bytes of an allocation of 32 MB or more
    refused      the bytes of an allocation that failed
    recycled     max_growth: the process is a worker of a RecycledEnv, and has finished its first reset
    optimizer    none: the process has made its first torch optimizer. A second event has `uncounted` if its steps may
                 be missing from the updates, because torch.compile has traced it or its class has no step hook.
    importing    the module of the library that was being imported when an uncaught exception ended the process
    failed       the type of the uncaught exception that ended the process, and never its message. A refused allocation
                 adds its bytes, and a NumPy array its rows. SystemExit, KeyboardInterrupt and what multiprocessing
                 catches in a worker have no event.
    """

    process: int
    kind: str
    time: float
    steps: int  # of the whole run, as are the updates
    updates: int
    stack: list[Place]
    facts: dict[str, Any]

    def __post_init__(self) -> None:
        self.stack = [Place(*place) for place in self.stack]


@dataclass(frozen=True)
class ExactCounts:
    """What a leak test counts beside each of its censuses, in bytes. It is never stored."""

    held: list[float]  # by Python objects that are neither garbage nor the test runner's
    garbage: list[float]
    unsized: list[float]  # handed out by malloc, less all that the census sized
    children: list[float]  # resident in other processes


@dataclass(frozen=True)
class Record:
    header: Header
    processes: list[Process]
    readings: list[Reading]
    censuses: dict[int, list[Census]]  # by process number
    source_lines: dict[tuple[str, int], str]
    events: list[Event] = field(default_factory=list)  # in order of time
    exact: ExactCounts | None = None  # only in a leak test's record

    def reading_at(self, time: float) -> Reading:
        """The latest reading by that time, or else the first."""
        index = bisect.bisect_right(self.readings, time, key=lambda reading: reading.time)
        return self.readings[max(index - 1, 0)]
