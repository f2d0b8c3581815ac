"""What a diagnosis concludes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

LEAK, WASTE, NOTE = "leak", "waste", "note"
RISING, FLAT, UNDECIDED = "rising", "flat", "undecided"
EVERY_TRIAL = 0  # in place of a trial's number
# The mechanical cures, which `caulk patch` can write.
DROP_GRAPHS, CUT_CHAIN, COPY_VIEWS, CLOSE_FIGURE = "drop graphs", "cut chain", "copy views", "close figure"
MOVE_SETTING, REMOVE_CALL, COMPACT_BUFFER, RECYCLE_ENV = "move setting", "remove call", "compact buffer", "recycle env"


@dataclass(frozen=True)
class Memory:
    """The host's, or one GPU's."""

    name: str  # "host", or "cuda:0" as the process numbers it
    uuid: str | None = None

    @property
    def card(self) -> str:
        """The same for all processes on one GPU."""
        return self.uuid or self.name


HOST = Memory("host")


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str
    source: str
    verb: str = "Allocated"  # or "Stored", where the line that made the objects is not known; or "Called", "Opened"...
    is_likely: bool = False  # the source leaves a choice, and no sample settles it


@dataclass(frozen=True)
class Library:
    """A place in an installed package. What is not known is None."""

    package: str  # as pip names it
    version: str | None
    file: str | None = None  # from the package's own folder on
    line: int | None = None
    function: str | None = None
    object: str | None = None  # the shared object that allocates C memory
    symbol: str | None = None


@dataclass(frozen=True)
class Link:
    """One step of a holder's path."""

    text: str
    remark: str = ""
    culprit: bool = False
    in_full: str = ""  # the text before a chain of wrappers in it was shortened
    # If it leads inside an object of caulk.rl: the part of the text that ends at that object, and the object's remark.
    outer_text: str | None = None
    outer_remark: str = ""


def shortened(path: Sequence[Link]) -> tuple[Link, ...]:
    """A path as it is shown: it stops at an object of caulk.rl, whose private fields are nothing to a user."""
    links: list[Link] = []
    for link in path:
        if link.outer_text is None:
            links.append(link)
            continue
        if link.outer_text:
            links.append(Link(link.outer_text, link.outer_remark))
        if not any(one.culprit for one in links):
            links[-1] = replace(links[-1], culprit=True)
        break
    return tuple(links)


def joined(path: Sequence[Link]) -> str:
    return "".join(link.text for link in path)


@dataclass(frozen=True)
class Handles:
    """One kind of handle whose count keeps rising, against its own limit."""

    what: str  # "envs", "processes", "threads", "descriptors" or "segments"
    count: int
    per_step: float | None
    per_second: float
    limit: int | None = None  # for segments, in bytes
    limit_source: str | None = None
    seconds_left: float | None = None


def counted(what: str) -> str:
    """A reader's words for a kind of handle. The JSON has `what`."""
    return {"descriptors": "file descriptors", "segments": "shared-memory segments"}.get(what, what)


@dataclass(frozen=True)
class Worker:
    """One process of a finding, and its part of that."""

    host: str
    node: str  # the host, and which of Ray's nodes there
    pid: int
    rank: int | None = None
    role: str = ""  # under Ray: "actor Learner" or "task rollout"
    name: str = ""  # an actor's own, or the start of its id
    sort: str = field(default="", repr=False)  # the same for workers that do the same job
    bytes: int = 0
    bytes_per_second: float = 0.0


@dataclass(frozen=True)
class KeptArrays:
    """The arrays or tensors at one place in a variable."""

    variable: str  # or attribute
    route: tuple[tuple[str, str], ...]  # the edge and the name of each step from there, as in a census
    type: str
    dtype: str
    shape: tuple[int, ...] | None  # of the largest


@dataclass(frozen=True)
class Cure:
    """The kind of edit that would mend a finding. Whether the source allows it is for `caulk patch` to find out."""

    action: str
    name: str = ""  # of the variable, the setting or the call
    arrays: tuple[KeptArrays, ...] = ()
    depth: int = 0  # the steps of each route that lead to the container which is filled


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    pids: tuple[int, ...]
    bytes: int
    site: Site | None
    path: tuple[Link, ...]
    evidence: tuple[str, ...]
    fix: str | None
    fingerprint: str
    bytes_per_step: float | None = None
    bytes_per_update: float | None = None
    bytes_per_second: float = 0.0
    bytes_to_come: int | None = None  # if the growth has a known end
    accumulates: bool = True  # false for garbage that the collector does clear now and then
    in_workers: bool = False
    accepted: bool = False  # the user has made a note of it
    summary: str = ""  # stands in the title, where a rate would say little
    grows_at: str | None = None  # "reset", "render" or "evaluation"
    bytes_each: float | None = None  # of those
    handles: tuple[Handles, ...] = ()
    memory: Memory = HOST
    governed: bool = False  # it would be a leak, but the governor gives the memory back
    # (seconds, bytes) at each census of one of its processes, if it comes from censuses
    curves: tuple[tuple[tuple[float, float], ...], ...] = field(default=(), compare=False, repr=False)
    workers: tuple[Worker, ...] = ()  # the fastest growing first
    odd: tuple[Worker, ...] = ()  # those of them whose rate is far from the usual one
    spared: tuple[Worker, ...] = ()  # those of the same sort that do not have it
    graded_by_rate: bool = True  # false if it is a leak however few bytes it keeps, as open files are
    since_step: int | None = None  # if the growth began late
    trial: tuple[int, int] | None = None  # which of how many, if the growth was in one trial of a sweep
    capacity: int | None = None  # of a buffer, in items or rows
    capacity_that_fits: int | None = None  # if that one does not
    is_preallocated: bool = False  # a buffer that has its addresses already
    aliases: tuple[str, ...] = ()  # the fingerprints that its parts have by themselves, which `ignore` accepts too
    stored_at: Site | None = None  # the line that puts the memory into its holder, keeps its graph or makes its cycle
    library: Library | None = None  # whose container or allocation it is
    native_frames: tuple[str, ...] = ()  # of C memory, innermost first
    cure: Cure | None = None
    may_be_bounded: bool = False  # seen only from outside, where a leak and a buffer that is filling look the same

    @property
    def stated_severity(self) -> str:
        """The word for a reader. Growth that may be bounded is weighed as a leak, but is not called one."""
        return "growth" if self.may_be_bounded and self.severity == LEAK else self.severity

    @property
    def holder(self) -> str | None:
        return joined(self.path) or None

    @property
    def shown_path(self) -> tuple[Link, ...]:
        return shortened(self.path)

    @property
    def shown_holder(self) -> str | None:
        return joined(self.shown_path) or None

    def as_note(self, why: str) -> "Finding":
        """The same finding, lowered to a note, with `why` as its first evidence."""
        return replace(self, severity=NOTE, evidence=(why, *self.evidence))


@dataclass(frozen=True)
class Forecast:
    limit_bytes: int | None = None
    limit_source: str | None = None
    seconds_left: float | None = None
    steps_left: int | None = None
    plateau_bytes: int | None = None
    node: str | None = None  # whose limit it is, in a run of several


@dataclass(frozen=True)
class Ledger:
    """Growth after warm-up = the parts + what is unexplained."""

    growth_bytes: int | None = None
    unexplained_bytes: int | None = None
    parts: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Cleanup:
    """One call site of gc.collect() or empty_cache(), in all processes."""

    call: str
    site: Site | None
    calls: int
    seconds: float
    share: float  # of the time that its processes ran
    bytes_freed: int
    seconds_until_taken_back: float | None = None  # on average, by the GPU's pool


@dataclass(frozen=True)
class Action:
    """One of the governor's, in all processes."""

    action: str  # "collect", "full-collect", "trim" or "gpu-release"
    runs: int
    paid: int  # the runs that gave back enough to be worth it
    seconds: float
    bytes: int


@dataclass(frozen=True)
class Governing:
    processes: int
    share: float  # of the time, looking included, in the process where it is highest
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class Buffer:
    """A replay buffer of Stable-Baselines3 or SBX that --fix met."""

    outcome: str  # "replaced", "left", or "restored" if the program has the stock one again
    reason: str | None
    library: str
    stock: str | None  # the class that the program asked for
    capacity: int | None
    stock_bytes: int | None  # when full


@dataclass(frozen=True)
class Holding:
    """A large part of a process's memory at the end."""

    pid: int
    process: str
    bytes: int
    holder: str | None
    site: Site | None
    memory: str = HOST.name
    shown_holder: str | None = None  # as `shortened` leaves it


@dataclass(frozen=True)
class DeviceUse:
    """What one framework in one process has on a GPU. What is not known is None."""

    pid: int
    driver_bytes: int | None  # the whole process's, with its context
    framework: str | None = None
    pool_bytes: int | None = None
    in_use_bytes: int | None = None
    peak_bytes: int | None = None
    held_bytes: int | None = None  # the part in use whose holders the census found
    holders: tuple[Holding, ...] = ()
    outside_pool_bytes: int | None = None  # its context, and whatever else the driver charges it with


@dataclass(frozen=True)
class Device:
    memory: str
    uuid: str | None
    index: int | None  # as nvidia-smi numbers it
    name: str | None
    total_bytes: int | None
    processes: tuple[DeviceUse, ...]
    ledger: Ledger
    forecast: Forecast
    node: str | None = None  # in a run of several


@dataclass(frozen=True)
class Machine:
    """One machine of a run that has several supervisors."""

    name: str
    host: str
    verdict: str
    ended: str  # "lost" if it went silent
    seconds: float
    processes: int
    steps: int | None
    peak_bytes: int | None
    forecast: Forecast


Node = Machine  # its name in pickles from 0.1.0


@dataclass(frozen=True)
class PostMortem:
    for_memory: bool | None  # None if the evidence does not say
    evidence: tuple[str, ...]
    held: tuple[Holding, ...]
    node: str | None = None  # in a run of several


@dataclass(frozen=True)
class Setup:
    """What a run ran on. The packages are unknown, and empty, if no probe told of them."""

    python: str | None = None
    packages: tuple[tuple[str, str], ...] = ()  # the name and version of each that is installed
    imported: tuple[str, ...] = ()  # the names of those that were imported
    settings: tuple[tuple[str, str], ...] = ()
    command: tuple[str, ...] = ()  # as in Header.command_line
    caulk: str | None = None  # the version that wrote the record


@dataclass(frozen=True)
class Phase:
    """A stretch of a run in which the program does one kind of work."""

    name: str  # "imports", "set-up", "collecting", "learning", "stepping", "evaluation", "trial 2" or "other work"
    start_seconds: float
    seconds: float
    steps: int
    trend: str | None  # of the whole run's memory: RISING, FLAT or UNDECIDED; None if it was too short to judge


@dataclass(frozen=True)
class LimitSignal:
    """What became of --on-limit."""

    signal: str
    sent_after_seconds: float | None  # None if it was not sent


class Inconclusive(NamedTuple):
    """Why a run in which no leak was found cannot be called healthy."""

    reason: str
    seconds_needed: float | None = None  # how much longer to run, if that would help


@dataclass(frozen=True)
class Overhead:
    """CPU times of all the run's processes together."""

    added_seconds: float  # by caulk, its supervisor included
    program_seconds: float  # without that

    @property
    def share(self) -> float:
        return self.added_seconds / self.program_seconds


@dataclass(frozen=True)
class Verdict:
    verdict: str
    ended: str
    status: int | None
    interrupted: bool
    seconds: float
    steps: int | None
    episodes: int | None
    resets: int | None
    updates: int | None
    peak_bytes: int | None
    census_share: float | None  # of the run's time, in the process where it is highest
    findings: tuple[Finding, ...]
    forecast: Forecast
    ledger: Ledger
    reason: str | None  # why it is inconclusive
    seconds_needed: float | None  # how much longer to run, if that would help
    blind_spots: tuple[str, ...]
    watched: bool
    ran_out_of: str | None  # "descriptors" or "threads"
    cleanups: tuple[Cleanup, ...]
    post_mortem: PostMortem | None
    devices: tuple[Device, ...]
    applied: tuple[tuple[str, str], ...]  # the settings that --fix made at launch
    governor: Governing | None
    buffers: tuple[Buffer, ...]
    steps_per_second: float | None = None  # after warm-up
    usual_bytes: int | None = None  # the median of the later readings, which no short peak moves
    setup: Setup = Setup()
    nodes: tuple[Machine, ...] = ()  # if there are several records
    phases: tuple[Phase, ...] = ()
    fixed: bool = False  # it ran under --fix
    on_limit: LimitSignal | None = None
    age_seconds: float | None = None  # of the process, when `caulk attach` came
    overhead: Overhead | None = None
