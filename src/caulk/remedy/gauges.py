"""What the governor and caulk.metrics read of their own process, and the calls that give memory back."""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_BYTES_A_BLOCK = 64  # of Python's own allocator, on average
_FORKED = 0x40  # PF_FORKNOEXEC
_NEAR_SHARE, _MOST_NEAR = 0.1, 4e9  # a GPU is nearly full with less free than both this share and these bytes
_TORCH_ERRORS = (AttributeError, LookupError, RuntimeError)


_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_is_narrow = not hasattr(_libc, "mallinfo2")  # before glibc 2.33
_WRAP = 2**32  # of the narrow figures


class _MallocFigures(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint32 if _is_narrow else ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()
    ]


_mallinfo: Any = getattr(_libc, "mallinfo" if _is_narrow else "mallinfo2", None)
malloc_trim: Any = getattr(_libc, "malloc_trim", None)
if _mallinfo:
    _mallinfo.restype = _MallocFigures
if malloc_trim:
    malloc_trim.argtypes = [ctypes.c_size_t]
_last_in_use = 0


class Pool(NamedTuple):
    """One framework's allocator on one GPU, in bytes."""

    device: int
    in_use: int
    size: int
    peak: int  # the most that was ever in use


class Card(NamedTuple):
    """The size of one GPU, in bytes."""

    for_the_pool: int  # what is free, and what torch's pool has
    total: int


@dataclass
class Levels:
    """The governor's latest readings, in bytes."""

    resident: int = 0
    in_malloc: int = 0
    heap: int = 0
    in_objects: int = 0
    on_gpus: int = 0
    gpu_pool: int = 0
    gpu_peak: int = 0
    gpu_room: int | None = None  # what tensors can still take, on the fullest GPU
    cards: dict[int, Card] = field(default_factory=dict)  # those on which torch had a pool
    near_limit: bool = False
    gpu_near_limit: bool = False

    def read_cheaply(self) -> None:
        self.resident = resident()
        self._take(torch_pools(self.cards or None))

    def read_allocators(self) -> None:
        self.in_malloc, self.heap = _heap()
        self._take(torch_pools())

    def read_cards(self) -> None:
        self.cards = self.cards | _cards()

    def _take(self, pools: list[Pool]) -> None:
        if any(pool.device not in self.cards for pool in pools):
            self.read_cards()
        known = [(pool, self.cards[pool.device]) for pool in pools if pool.device in self.cards]
        self.gpu_room = min((max(card.for_the_pool - pool.in_use, 0) for pool, card in known), default=None)
        self.gpu_near_limit = any(
            card.for_the_pool - pool.size < min(_NEAR_SHARE * card.total, _MOST_NEAR) for pool, card in known
        )
        self.on_gpus = sum(pool.in_use for pool in pools)
        self.gpu_pool = sum(pool.size for pool in pools)
        self.gpu_peak = sum(pool.peak for pool in pools)

    def read_all(self) -> "Levels":
        self.read_allocators()
        self.resident, self.in_objects = resident(), in_objects()
        return self


def _read(name: str) -> bytes:
    """Reads a file in /proc/self. It is opened each time, since the program may close or count descriptors."""
    fd = os.open(f"/proc/self/{name}", os.O_RDONLY)
    try:
        return os.read(fd, 1024)
    finally:
        os.close(fd)


def resident() -> int:
    """This process's RSS in bytes, without the pages of files, which the kernel can drop."""
    if sys.platform != "linux":
        import psutil

        return psutil.Process().memory_info().rss
    _, pages, of_files, _ = _read("statm").split(None, 3)
    return (int(pages) - int(of_files)) * mmap.PAGESIZE


def _heap() -> tuple[int, int]:
    """What malloc has handed out, and what it has from the kernel. It takes milliseconds if there are many holes."""
    global _last_in_use
    figures = _mallinfo() if _mallinfo else _MallocFigures()
    in_use = figures.uordblks + figures.hblkhd
    if _is_narrow:  # only its changes matter, so it is followed across the wrap
        in_use = _last_in_use + ctypes.c_int32(in_use - _last_in_use).value
        in_use = _last_in_use = in_use + _WRAP * (in_use < 0)
    return in_use, in_use + figures.fordblks


def in_objects() -> int:
    return _BYTES_A_BLOCK * sys.getallocatedblocks()


def is_forked() -> bool:
    return sys.platform == "linux" and bool(int(_read("stat").rpartition(b")")[2].split()[6]) & _FORKED)


def _cuda() -> Any:
    """torch.cuda, once the program has started it in this process."""
    cuda: Any = sys.modules.get("torch.cuda")
    return cuda if getattr(cuda, "_initialized", False) and not cuda._is_in_bad_fork() else None


def torch_pools(devices: Iterable[int] | None = None) -> list[Pool]:
    """torch's pools that hold memory now, on those devices or on all. It does not start CUDA."""
    pools = []
    try:
        if not _cuda():
            return []
        core: Any = sys.modules["torch"]._C
        for device in range(core._cuda_getDeviceCount()) if devices is None else devices:
            stats = core._cuda_memoryStats(device)
            if size := stats["reserved_bytes"]["all"]["current"]:
                used = stats["allocated_bytes"]["all"]
                pools.append(Pool(device, used["current"], size, used["peak"]))
    except _TORCH_ERRORS:
        return []
    return pools


def jax_pools() -> list[Pool]:
    """JAX's pools, through the backend that exists already, since jax.devices() would start one."""
    backend = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}).get("cuda")
    pools = []
    for device in backend.local_devices() if backend else ():
        if stats := device.memory_stats():
            size, peak = stats.get("pool_bytes") or 0, stats.get("peak_bytes_in_use") or 0
            pools.append(Pool(device.local_hardware_id, stats["bytes_in_use"], size, peak))
    return pools


def _cards() -> dict[int, Card]:
    """The sizes of torch's GPUs, or none while a graph is being captured.

    Only devices with a pool are asked, since asking another would start a context on it.
    """
    try:
        sizes = {} if _is_capturing() else {pool: _cuda().mem_get_info(pool.device) for pool in torch_pools()}
    except _TORCH_ERRORS:
        return {}
    return {pool.device: Card(free + pool.size, total) for pool, (free, total) in sizes.items()}


def _is_capturing() -> bool:
    return bool(torch_pools() and _cuda().is_current_stream_capturing())


def release_gpu_cache() -> None:
    if torch_pools() and not _is_capturing():
        release = sys.modules["torch"]._C._cuda_emptyCache
        getattr(release, "__wrapped__", release)()  # not the probe's stand-in, which counts the program's own calls
