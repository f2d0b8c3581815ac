"""Training parts whose memory stays small and flat. They need nothing else of caulk, and work without `caulk run`."""

from importlib import import_module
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
_PACKAGES = {"_sb3": "stable-baselines3", "_torchrl": "torchrl"}
_PACKAGES |= dict.fromkeys(("_collector", "_normalizer", "_recorder"), "gymnasium")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        package = _PACKAGES.get(_MODULES[name], "numpy lz4")
        raise ModuleNotFoundError(
            f"caulk.rl.{name} needs {error.name}, which is not installed: pip install {package}", name=error.name
        ) from error


def __dir__() -> list[str]:
    return __all__
