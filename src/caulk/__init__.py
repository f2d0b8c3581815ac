"""caulk finds out why a reinforcement-learning run's memory grows, and stops it.

Most programs need no import: run them with `caulk run`. `step` and `near_limit` do nothing outside such a run.

PYTEST_DONT_REWRITE: or pytest would warn, under `caulk run`, that its plugin's package is already imported.
"""

import sys

__all__ = [
    "Governor",
    "assert_flat",
    "configure",
    "count_steps",
    "expect_freed",
    "metrics",
    "monitor",
    "near_limit",
    "open_run",
    "ray_runtime_env",
    "scope",
    "step",
    "top",
    "why",
]
__version__ = "0.2.0"

_CORE = "caulk.native._core"  # in sys.modules once the probe has started
_HOMES = {
    "Governor": "remedy.governor",
    "metrics": "remedy.metrics",
    "scope": "remedy.scopes.scope",
    "why": "workflows.api.why",
    "expect_freed": "workflows.api.why",
    "top": "workflows.api.top",
    "monitor": "workflows.api.monitor",
    "assert_flat": "workflows.api.assert_flat",
    "open_run": "workflows.api.open_run",
    "ray_runtime_env": "workflows.cluster.driver",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from caulk import rl as rl
    from caulk.remedy.governor import Governor
    from caulk.remedy.metrics import metrics
    from caulk.remedy.scopes.scope import scope
    from caulk.workflows.api.assert_flat import assert_flat
    from caulk.workflows.api.monitor import monitor
    from caulk.workflows.api.open_run import open_run
    from caulk.workflows.api.top import top
    from caulk.workflows.api.why import expect_freed, why
    from caulk.workflows.cluster.driver import ray_runtime_env
else:

    def __getattr__(name):
        if name == "rl":
            return __import__("caulk.rl").rl
        if name not in _HOMES:
            raise AttributeError(f"module 'caulk' has no attribute {name!r}")
        return globals().setdefault(name, getattr(__import__(f"caulk.{_HOMES[name]}", fromlist=[name]), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def configure(
    *,
    jax_preallocate: bool | None = None,
    jax_memory_fraction: float | None = None,
    torch_expandable_segments: bool | None = None,
    malloc_arenas: int | None = None,
) -> None:
    """Make memory settings, for this process and its children. Call it at the top of the script.

    It imports no framework, and leaves alone what is None. If a framework has already read a setting that would
    change, it raises RuntimeError and changes nothing.
    """
    from caulk.remedy.configure import configure

    configure(jax_preallocate, jax_memory_fraction, torch_expandable_segments, malloc_arenas)


def step(n: int = 1) -> None:
    """Count `n` env steps, in a loop whose envs caulk cannot see.

    From the first call on, these are the only steps counted in this process.
    """
    if not hasattr(n, "__index__"):
        raise TypeError(f"caulk.step() takes a whole number of steps, not {type(n).__name__}")
    count = n if type(n) is int else n.__index__()  # older releases of torch.compile cannot trace the call
    if count < 0:
        raise ValueError(f"caulk.step() takes the number of steps since the last call, which cannot be {count}")
    _count_steps(count)


def _count_steps(count: int) -> None:
    """The probe intercepts this function. It is empty so that torch.compile sees the same with and without a probe."""


def count_steps(
    base: type, read: "Callable[[Any, Any], tuple[int, int]]", /, *, methods: tuple[str, ...] = ("step",)
) -> None:
    """Count the steps of every env that derives from `base`. It does nothing unless caulk is watching this process.

    After each outermost call of one of the `methods`, `read(env, result)` returns the steps that it took and the
    episodes that it ended. An error in `read` costs that count, and never reaches the program.
    """
    if not issubclass(type(base), type) or not callable(read):
        raise TypeError("caulk.count_steps() takes a class, and a function that reads the result of its step")
    if type(methods) is not tuple or not all(type(name) is str for name in methods):
        raise TypeError("caulk.count_steps() takes `methods` as a tuple of names")
    if (probe := sys.modules.get("caulk.probe")) and probe.is_hooked():
        probe.library.count_steps(base, read, methods=methods)


def near_limit() -> bool:
    """Whether less than a tenth of the memory limit (at most 4 GB) is left. Cheap enough to call at every step."""
    core = sys.modules.get(_CORE)
    return bool(core and core.near_limit())
