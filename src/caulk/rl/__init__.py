"""Training parts whose memory stays small and flat. They need nothing else of caulk, and work without `caulk run`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from caulk.rl import _old_names

if TYPE_CHECKING:
    from caulk.rl._adapters.sb3 import SB3ReplayBuffer
    from caulk.rl._adapters.torchrl import TorchRLStorage
    from caulk.rl._buffer.batches import Batch
    from caulk.rl._buffer.replay import ReplayBuffer
    from caulk.rl._compact.array import CompactArray
    from caulk.rl._compact.deque import CompactDeque
    from caulk.rl._errors import BudgetError, CheckpointError
    from caulk.rl._recycling.env import RecycledEnv
    from caulk.rl._training.collector import Collector, Rollout
    from caulk.rl._training.logger import Logger
    from caulk.rl._training.normalizer import ObservationNormalizer
    from caulk.rl._training.recorder import Evaluation, Recorder

    __all__ = [
        "Batch",
        "BudgetError",
        "CheckpointError",
        "Collector",
        "CompactArray",
        "CompactDeque",
        "Evaluation",
        "Logger",
        "ObservationNormalizer",
        "Recorder",
        "RecycledEnv",
        "ReplayBuffer",
        "Rollout",
        "SB3ReplayBuffer",
        "TorchRLStorage",
    ]

_MODULES = {
    "Batch": "_buffer.batches",
    "BudgetError": "_errors",
    "CheckpointError": "_errors",
    "Collector": "_training.collector",
    "CompactArray": "_compact.array",
    "CompactDeque": "_compact.deque",
    "Evaluation": "_training.recorder",
    "Logger": "_training.logger",
    "ObservationNormalizer": "_training.normalizer",
    "Recorder": "_training.recorder",
    "RecycledEnv": "_recycling.env",
    "ReplayBuffer": "_buffer.replay",
    "Rollout": "_training.collector",
    "SB3ReplayBuffer": "_adapters.sb3",
    "TorchRLStorage": "_adapters.torchrl",
}
# The optional libraries that a module imports. pip installs the others with the first.
_LIBRARIES = {
    "_recycling.env": ["gymnasium"],
    "_training.collector": ["gymnasium"],
    "_training.normalizer": ["gymnasium"],
    "_training.recorder": ["gymnasium"],
    "_adapters.sb3": ["stable_baselines3", "gymnasium", "torch"],
    "_adapters.torchrl": ["torchrl", "tensordict", "torch"],
}

_old_names.register()


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        is_required = error.name in ("numpy", "lz4") or _MODULES[name] not in _LIBRARIES
        package = "numpy lz4" if is_required else _LIBRARIES[_MODULES[name]][0].replace("_", "-")
        raise ModuleNotFoundError(
            f"caulk.rl.{name} needs {error.name}, which is not installed: pip install {package}", name=error.name
        ) from error


def __dir__() -> list[str]:
    """The names whose libraries are installed, so that `import *`, help() and their like can get each one."""
    return [name for name, module in _MODULES.items() if all(map(_is_installed, _LIBRARIES.get(module, [])))]


def _is_installed(library: str) -> bool:
    if library in sys.modules:
        return sys.modules[library] is not None
    try:
        spec = find_spec(library)
    except ImportError:
        return False
    return spec is not None and spec.origin is not None  # a mere folder of that name has no origin
