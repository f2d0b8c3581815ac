"""The environment variables that decide how much memory a run takes, and when each is read.

The probe may load this in the training process, so it imports next to nothing.
"""

from typing import NamedTuple

# When a setting is read. It is read once, so a later value reaches only child processes.
PROCESS_START, IMPORT, BACKEND_START = "when the process starts", "when it is imported", "when its backend starts"

GLIBC, PYTHON, NUMPY, JAX, TORCH, TENSORFLOW, CUDA = "glibc", "Python", "NumPy", "JAX", "torch", "TensorFlow", "CUDA"


class Setting(NamedTuple):
    name: str
    reader: str
    when: str
    off: tuple[str, ...] = ()  # for a switch that is on by default: the only values that turn it off


SETTINGS = {
    setting.name: setting
    for setting in (
        Setting("XLA_PYTHON_CLIENT_PREALLOCATE", JAX, BACKEND_START, off=("false", "False", "0")),
        Setting("XLA_PYTHON_CLIENT_MEM_FRACTION", JAX, BACKEND_START),
        Setting("XLA_CLIENT_MEM_FRACTION", JAX, BACKEND_START),
        Setting("XLA_PYTHON_CLIENT_ALLOCATOR", JAX, BACKEND_START),
        # At the latest: some CUDA builds parse these two when the library loads.
        Setting("PYTORCH_CUDA_ALLOC_CONF", TORCH, BACKEND_START),
        Setting("PYTORCH_ALLOC_CONF", TORCH, BACKEND_START),
        Setting("TF_FORCE_GPU_ALLOW_GROWTH", TENSORFLOW, BACKEND_START),
        Setting("CUDA_VISIBLE_DEVICES", CUDA, BACKEND_START),
        Setting("NUMPY_MADVISE_HUGEPAGE", NUMPY, IMPORT),
        Setting("MALLOC_ARENA_MAX", GLIBC, PROCESS_START),
        Setting("MALLOC_MMAP_THRESHOLD_", GLIBC, PROCESS_START),
        Setting("MALLOC_MMAP_MAX_", GLIBC, PROCESS_START),
        Setting("MALLOC_TRIM_THRESHOLD_", GLIBC, PROCESS_START),
        Setting("MALLOC_TOP_PAD_", GLIBC, PROCESS_START),
        Setting("PYTHONMALLOC", PYTHON, PROCESS_START),
    )
}
