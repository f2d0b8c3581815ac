"""caulk finds out why a reinforcement-learning run's memory grows.

Most programs need no import: run them with `caulk run`. Both functions here do nothing outside such a run.
"""

import sys

__all__ = ["near_limit", "step"]
__version__ = "0.1.0"

_CORE = "caulk.native._core"  # in sys.modules once the probe has started


def step(n: int = 1) -> None:
    """Count `n` env steps, in a loop whose envs caulk cannot see.

    From the first call on, these are the only steps counted in this process.
    """
    if not hasattr(n, "__index__"):
        raise TypeError(f"caulk.step() takes a whole number of steps, not {type(n).__name__}")
    count = n.__index__()
    if count < 0:
        raise ValueError(f"caulk.step() takes the number of steps since the last call, which cannot be {count}")
    if core := sys.modules.get(_CORE):
        core.step(count)


def near_limit() -> bool:
    """Whether less than a tenth of the memory limit (at most 4 GB) is left. Cheap enough to call at every step."""
    core = sys.modules.get(_CORE)
    return bool(core and core.near_limit())
