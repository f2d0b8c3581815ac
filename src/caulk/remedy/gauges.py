"""What the governor reads of its own process, and the calls that give memory back."""

import ctypes
import mmap
import os
import sys
from dataclasses import dataclass
from typing import Any

_BYTES_A_BLOCK = 64  # of Python's own allocator, on average
_FORKED = 0x40  # PF_FORKNOEXEC
_TORCH_ERRORS = (AttributeError, LookupError, RuntimeError)


class _MallocFigures(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()
    ]


_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_mallinfo2: Any = getattr(_libc, "mallinfo2", None)
malloc_trim: Any = getattr(_libc, "malloc_trim", None)
if _mallinfo2:
    _mallinfo2.restype = _MallocFigures
if malloc_trim:
    malloc_trim.argtypes = [ctypes.c_size_t]


@dataclass
class Levels:
    resident: int = 0
    in_malloc: int = 0
    heap: int = 0
    in_objects: int = 0
    on_gpus: int = 0
    gpu_pool: int = 0
    gpu_peak: int = 0
    near_limit: bool = False
    gpu_near_limit: bool = False

    def read_resident(self) -> None:
        self.resident = resident()

    def read_allocators(self) -> None:
        self.in_malloc, self.heap = _heap()
        self.on_gpus, self.gpu_pool, self.gpu_peak = _gpus()

    def read_all(self) -> "Levels":
        self.read_allocators()
        self.resident, self.in_objects = resident(), in_objects()
        return self


def _read(name: str) -> bytes:
    """Opened each time, since the program may close or count descriptors."""
    fd = os.open(f"/proc/self/{name}", os.O_RDONLY)
    try:
        return os.read(fd, 1024)
    finally:
        os.close(fd)


def resident() -> int:
    """Without the pages of files, which the kernel can drop."""
    if sys.platform != "linux":
        import psutil

        return psutil.Process().memory_info().rss
    _, pages, of_files, _ = _read("statm").split(None, 3)
    return (int(pages) - int(of_files)) * mmap.PAGESIZE


def _heap() -> tuple[int, int]:
    """What malloc has handed out, and what it has from the kernel. It takes milliseconds if there are many holes."""
    figures = _mallinfo2() if _mallinfo2 else _MallocFigures()
    return figures.uordblks + figures.hblkhd, figures.arena + figures.hblkhd


def in_objects() -> int:
    return _BYTES_A_BLOCK * sys.getallocatedblocks()


def is_forked() -> bool:
    return sys.platform == "linux" and bool(int(_read("stat").rpartition(b")")[2].split()[6]) & _FORKED)


def _cuda() -> Any:
    """torch.cuda, once the program has started it in this process."""
    cuda: Any = sys.modules.get("torch.cuda")
    return cuda if getattr(cuda, "_initialized", False) and not cuda._is_in_bad_fork() else None


def torch_pools() -> dict[int, dict[str, Any]]:
    try:
        core = sys.modules["torch"]._C if _cuda() else None
        found = {index: core._cuda_memoryStats(index) for index in range(core._cuda_getDeviceCount())} if core else {}
        return {index: stats for index, stats in found.items() if stats["reserved_bytes"]["all"]["current"]}
    except _TORCH_ERRORS:
        return {}


def _gpus() -> tuple[int, int, int]:
    """Over torch's devices: the bytes in use, the pools' size, and the most that was ever in use."""
    pools = torch_pools().values()
    fields = (("allocated_bytes", "current"), ("reserved_bytes", "current"), ("allocated_bytes", "peak"))
    in_use, pool, peak = (sum(stats[name]["all"][when] for stats in pools) for name, when in fields)
    return in_use, pool, peak


def gpu_is_nearly_full() -> bool:
    """Only devices with a pool are asked, since asking another would start a context on it."""
    try:
        sizes = [] if _is_capturing() else [_cuda().mem_get_info(index) for index in torch_pools()]
    except _TORCH_ERRORS:
        return False
    return any(free < min(total / 10, 4e9) for free, total in sizes)


def _is_capturing() -> bool:
    return bool(torch_pools() and _cuda().is_current_stream_capturing())


def release_gpu_cache() -> None:
    if torch_pools() and not _is_capturing():
        release = sys.modules["torch"]._C._cuda_emptyCache
        getattr(release, "__wrapped__", release)()  # not the probe's stand-in, which counts the program's own calls
