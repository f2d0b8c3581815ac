"""Tells the probe what a remedy does, if this process has one."""

import gc
import sys
from typing import Any


def probe() -> Any:
    """`caulk.native._core`, or None. The remedies work without it, and where it was never built.

    The probe of `caulk attach` does not count: the program goes on as it did before that came.
    """
    core = sys.modules.get("caulk.native._core")
    return core if core and core.is_running() and not core.is_attached() else None


def tell(kind: str, stack: int | None = None, /, **facts: Any) -> None:
    if probe():
        from caulk.probe.library import event

        event(kind, stack, **facts)


def collect() -> None:
    """Runs a collection that the probe does not count among the program's own."""
    getattr(sys.modules.get("caulk.native._core"), "plain_collect", gc.collect)()
