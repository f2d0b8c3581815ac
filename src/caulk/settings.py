"""The environment variables that decide how much memory a run takes, and when each is read.

The probe may load this in the training process, so it imports nothing: the user may have a module of the same name.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# When a setting is read. It is read once, so a later value reaches only child processes.
PROCESS_START, IMPORT, BACKEND_START = "when the process starts", "when it is imported", "when its backend starts"
FIRST_KERNEL = "when it makes its first kernel"

GLIBC, PYTHON, NUMPY, JAX, TORCH, TENSORFLOW, CUDA = "glibc", "Python", "NumPy", "JAX", "torch", "TensorFlow", "CUDA"
ONEDNN = "oneDNN"
_LARGEST_FRACTION = 10


class Setting:
    def __init__(self, name: str, reader: str, when: str, off: tuple[str, ...] = ()) -> None:
        self.name, self.reader, self.when = name, reader, when
        self.off = off  # for a switch that is on by default: the only values that turn it off


SETTINGS = {
    setting.name: setting
    for setting in (
        Setting("XLA_PYTHON_CLIENT_PREALLOCATE", JAX, BACKEND_START, off=("false", "False", "0")),
        Setting("XLA_PYTHON_CLIENT_MEM_FRACTION", JAX, BACKEND_START),
        Setting("XLA_CLIENT_MEM_FRACTION", JAX, BACKEND_START),
        Setting("XLA_PYTHON_CLIENT_ALLOCATOR", JAX, BACKEND_START),
        # At the latest: `backend:` is read at import, and by some CUDA builds all the options are.
        Setting("PYTORCH_CUDA_ALLOC_CONF", TORCH, BACKEND_START),
        Setting("PYTORCH_ALLOC_CONF", TORCH, BACKEND_START),
        Setting("TF_FORCE_GPU_ALLOW_GROWTH", TENSORFLOW, BACKEND_START),
        Setting("CUDA_VISIBLE_DEVICES", CUDA, BACKEND_START),
        # Under torch on a CPU: the entries of oneDNN's cache of kernels by shape, and of ideep's cache above it.
        Setting("ONEDNN_PRIMITIVE_CACHE_CAPACITY", ONEDNN, FIRST_KERNEL),
        Setting("LRU_CACHE_CAPACITY", ONEDNN, FIRST_KERNEL),
        Setting("NUMPY_MADVISE_HUGEPAGE", NUMPY, IMPORT),
        Setting("MALLOC_ARENA_MAX", GLIBC, PROCESS_START),
        Setting("MALLOC_MMAP_THRESHOLD_", GLIBC, PROCESS_START),
        Setting("MALLOC_MMAP_MAX_", GLIBC, PROCESS_START),
        Setting("MALLOC_TRIM_THRESHOLD_", GLIBC, PROCESS_START),
        Setting("MALLOC_TOP_PAD_", GLIBC, PROCESS_START),
        Setting("PYTHONMALLOC", PYTHON, PROCESS_START),
    )
}

PREALLOCATE, ALLOCATOR = "XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_ALLOCATOR"
FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")  # every release of JAX reads the first
TORCH_CONFIGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # every release of torch reads the first
_MEANS_OFF = ("false", "no", "off", "n", "f", "none", "0")
_ALLOCATORS = ("default", "platform", "bfc", "cuda_async", "vmm", "address")
_PYTHON_ALLOCATORS = {"default", "debug", *(f"{x}malloc{y}" for x in ("", "py", "mi") for y in ("", "_debug"))}


def settings_in(environment: dict[str, str]) -> dict[str, str]:
    """The part of an environment that a record may hold."""
    found = {name: value[:200] for name, value in environment.items() if name in SETTINGS}
    preloaded = environment.get("LD_PRELOAD", "")
    if allocators := [name for name in ("jemalloc", "tcmalloc", "mimalloc") if name in preloaded]:
        found["LD_PRELOAD"] = " ".join(allocators)
    return found | ({"--fix": "on"} if environment.get("CAULK_FIX") else {})


def torch_backend(config: str | None) -> str:
    """The allocator that a value of one of TORCH_CONFIGS chooses. torch reads that option when it is imported."""
    options = (option.partition(":") for option in (config or "").replace(" ", "").split(","))
    return next((value for name, _, value in options if name == "backend"), "native")


class Fault:
    def __init__(self, name: str, problem: str, fix: str, is_conflict: bool = False) -> None:
        self.name, self.problem, self.fix, self.is_conflict = name, problem, fix, is_conflict

    def __iter__(self) -> "Iterator[str]":
        return iter((self.name, self.problem, self.fix))


def faults(reader: str, values: dict[str, str]) -> list[Fault]:
    """Values that this reader ignores or refuses, alone or as a pair."""
    values = {name: value for name, value in values.items() if value and name in SETTINGS}
    found = [fault for name, value in values.items() if (fault := _fault_in_value(SETTINGS[name], value))]
    if all(name in values for name in FRACTIONS):
        problem = f"{' and '.join(FRACTIONS)} are both set, and JAX refuses to start a GPU with both."
        found.append(Fault(FRACTIONS[0], problem, "Keep one of them.", True))
    if values.get(ALLOCATOR, "").lower() == "platform":
        problem = f"has no effect with {ALLOCATOR}=platform, which keeps no pool."
        found += [Fault(name, f"{name} {problem}", "Keep one of them.", True) for name in FRACTIONS if name in values]
    if len({values[name] for name in TORCH_CONFIGS if name in values}) > 1:
        problem = f"{' and '.join(TORCH_CONFIGS)} differ, and torch reads only one of them."
        found.append(Fault(TORCH_CONFIGS[1], problem, "Put all the options in one of them, with commas between.", True))
    return [fault for fault in found if SETTINGS[fault.name].reader == reader]


def _fault_in_value(setting: Setting, value: str) -> Fault | None:
    name, word = setting.name, value.strip(" '\"").lower()
    if setting.off and value not in setting.off and word in _MEANS_OFF:
        problem = f"{name}={value} leaves it on: {setting.reader} takes only {', '.join(setting.off)} for off."
        return Fault(name, problem, f"Write {setting.off[0]}.")
    if setting.reader == TENSORFLOW and value not in ("true", "false"):
        return Fault(name, f"{name}={value} is ignored: TensorFlow takes only true or false.", "Write true or false.")
    if name == ALLOCATOR and value.lower() not in _ALLOCATORS:
        return Fault(name, f"{name}={value} is refused by JAX.", f"Write one of {', '.join(_ALLOCATORS)}.")
    if setting.reader == GLIBC and not _is_integer(value):
        return Fault(name, f"{name}={value} is not a whole number, so glibc ignores it.", "Write it in plain digits.")
    if setting.reader == PYTHON and value not in _PYTHON_ALLOCATORS:
        return Fault(name, f"{name}={value} would stop Python from starting.", "Write malloc or pymalloc.")
    if name in FRACTIONS and not _is_fraction(value):
        return Fault(name, f"{name}={value} is not a fraction.", "Write it like 0.15.")
    if name in TORCH_CONFIGS and "expandable_segments:true" in value.replace(" ", ""):
        return Fault(name, f"{name} is refused by torch, which takes only True or False.", "Write True.")
    return None


def _is_integer(value: str) -> bool:
    return value.removeprefix("-").isdecimal() or value.lower().startswith("0x")


def _is_fraction(value: str) -> bool:
    """Whether it is a plausible share of a GPU.

    With unified memory it may be a small multiple of the card, but never a percentage.
    """
    try:
        return 0 < float(value) < _LARGEST_FRACTION
    except ValueError:
        return False
