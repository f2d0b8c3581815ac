"""caulk's own training parts.

The blocks of a compact buffer say how full they are. A RecycledEnv's steps are counted by its owner.
"""

from __future__ import annotations

from caulk.probe import library

HOOKS = {
    "caulk.rl._buffer.blocks": lambda module: library.gauge("_gauge_reading", "_gauge_end"),
    "caulk.rl._recycling.worker": lambda module: library.workers("_recycling/worker.py", "serve"),
}
