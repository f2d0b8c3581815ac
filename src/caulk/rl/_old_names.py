"""Keeps pickles from earlier releases loadable, though the modules that they name have moved.

It works as caulk/old_names.py does, which caulk.rl may not import. The public classes are here for their methods,
which are pickled by the module that defines them.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# A module of a released version: where it is now, and what pickles may name in it.
MOVED = {
    "caulk.rl._acting": ("caulk.rl._training.acting", "Actor on_host"),
    "caulk.rl._collector": ("caulk.rl._training.collector", "Collector Rollout"),
    "caulk.rl._envs": ("caulk.rl._training.envs", "Envs NextStepEnvs SameStepEnvs VectorEnvs"),
    "caulk.rl._logger": ("caulk.rl._training.logger", "Logger"),
    "caulk.rl._normalizer": ("caulk.rl._training.normalizer", "ObservationNormalizer"),
    "caulk.rl._pickling": ("caulk.rl._buffer.pickling", "Receiver received"),
    "caulk.rl._recorder": ("caulk.rl._training.recorder", "Evaluation Recorder"),
    "caulk.rl._replay": ("caulk.rl._buffer.replay", "Batch ReplayBuffer"),
    "caulk.rl._sb3": ("caulk.rl._adapters.sb3", "SB3ReplayBuffer"),
    "caulk.rl._sb3_stand_ins": (
        "caulk.rl._adapters.sb3_stand_ins",
        "CompactDictReplayBuffer CompactNStepReplayBuffer CompactReplayBuffer",
    ),
    "caulk.rl._table": ("caulk.rl._training.table", "Table"),
    "caulk.rl._torchrl": ("caulk.rl._adapters.torchrl", "TorchRLStorage"),
    "caulk.rl._tracks": ("caulk.rl._training.tracks", "JaxTrack TorchTrack Track TreeTrack"),
}


def register() -> None:
    """Makes the old names importable."""
    for old, (new, names) in MOVED.items():
        sys.modules[old] = _forwarder(old, new, names.split())


def _forwarder(old: str, new: str, names: list[str]) -> ModuleType:
    """A module that gets `names` from the new one, which it imports only then.

    It has no other attribute, since libraries call getattr on all that is in sys.modules.
    """

    def get(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {old!r} has no attribute {name!r}")
        return getattr(import_module(new), name)

    module = ModuleType(old)
    vars(module).update(__spec__=ModuleSpec(old, None), __getattr__=get)
    return module
