"""caulk's own training parts.

The blocks of a compact buffer say how full they are. A RecycledEnv's steps are counted by its owner, and each
of its workers says how far it may grow.
"""

from __future__ import annotations

from caulk.probe import library


def _tell_bound(growth: object, max_growth: int, descriptor: int) -> None:
    library.event("recycled", 0, max_growth=max_growth)


HOOKS = {
    "caulk.rl._buffer.blocks": lambda module: library.gauge("_gauge_reading", "_gauge_end"),
    "caulk.rl._recycling.worker": lambda module: library.workers("_recycling/worker.py", "serve"),
    "caulk.rl._recycling.growth": lambda module: library.after_each_call(module.Growth, "__init__", _tell_bound),
}
