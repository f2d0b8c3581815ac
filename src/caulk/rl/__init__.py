"""Training parts whose memory stays small and flat. They need nothing else of caulk, and work without `caulk run`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caulk.rl._collector import Collector, Rollout
    from caulk.rl._errors import BudgetError, CheckpointError
    from caulk.rl._logger import Logger
    from caulk.rl._normalizer import ObservationNormalizer
    from caulk.rl._recorder import Evaluation, Recorder
    from caulk.rl._replay import Batch, ReplayBuffer
    from caulk.rl._sb3 import SB3ReplayBuffer
    from caulk.rl._torchrl import TorchRLStorage

    __all__ = [
        "Batch",
        "BudgetError",
        "CheckpointError",
        "Collector",
        "Evaluation",
        "Logger",
        "ObservationNormalizer",
        "Recorder",
        "ReplayBuffer",
        "Rollout",
        "SB3ReplayBuffer",
        "TorchRLStorage",
    ]

_MODULES = {
    "Batch": "_replay",
    "BudgetError": "_errors",
    "CheckpointError": "_errors",
    "Collector": "_collector",
    "Evaluation": "_recorder",
    "Logger": "_logger",
    "ObservationNormalizer": "_normalizer",
    "Recorder": "_recorder",
    "ReplayBuffer": "_replay",
    "Rollout": "_collector",
    "SB3ReplayBuffer": "_sb3",
    "TorchRLStorage": "_torchrl",
}
# The optional libraries that a module imports. pip installs the others with the first.
_LIBRARIES = {
    "_collector": ["gymnasium"],
    "_normalizer": ["gymnasium"],
    "_recorder": ["gymnasium"],
    "_sb3": ["stable_baselines3", "gymnasium", "torch"],
    "_torchrl": ["torchrl", "tensordict", "torch"],
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        package = _LIBRARIES.get(_MODULES[name], ["numpy lz4"])[0].replace("_", "-")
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
