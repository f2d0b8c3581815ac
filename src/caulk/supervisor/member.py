"""What the supervisor knows of one of the run's processes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from caulk.record.run import Process
from caulk.supervisor.counters import Counters
from caulk.supervisor.descriptors import DescriptorTargets

if TYPE_CHECKING:
    import psutil


@dataclass
class Member:
    process: Process
    handle: "psutil.Process | None"
    counters: Counters = field(default_factory=Counters)
    bytes: int = 0
    shared: int = 0  # the part of `bytes` that other processes account for
    swapped: int = 0  # likewise a part of `bytes`
    in_shared_memory: int | None = None  # by its status, in full; None if the kernel does not say
    files_measured: tuple[int, int] = (0, 0)  # its resident size then, and its files' part, if status lacks that
    in_ray: bool = False  # its shared memory is the object store's, and is left out of `bytes`
    shared_memory: int = 0  # if so, its part of that
    pinned: int = 0  # the bytes in the object store that it kept alive at its last census
    pinned_at: float = 0.0
    inherited: int | None = None  # if it was forked: the bytes that it still shares
    handles: list[int] = field(default_factory=list)  # descriptors and threads
    targets: DescriptorTargets = field(default_factory=DescriptorTargets)
    mappings: dict[str, list[int]] = field(default_factory=dict)  # if it has no probe
    promised: int = 0  # bytes that its buffers are yet to take
    address_limit: int | None = None
    mapped: int = 0
    steps_at_search: int = 0  # one that has stepped since is the same process, and has its probe
    stack: str = ""  # its address, when the probe was last seen to be there
    compiles: dict[object, tuple[int, float]] = field(default_factory=dict)  # by function and line: count, seconds
    driven: bool = False
    last_whole: dict[str, Any] | None = None  # census
