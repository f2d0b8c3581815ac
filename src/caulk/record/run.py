"""A run: what was started, what the kernel saw, and how it ended."""

from dataclasses import dataclass, field

from caulk.record.census import Census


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


@dataclass(frozen=True)
class Sample:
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


@dataclass(frozen=True)
class Record:
    header: Header
    processes: list[Process]
    samples: list[Sample]
    censuses: dict[int, list[Census]]  # by process number
    source_lines: dict[tuple[str, int], str]
