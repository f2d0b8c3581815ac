"""caulk's own training parts.

The replay buffer keeps an estimate of how many blocks it will have when it is full. A RecycledEnv's steps are counted
by its owner.
"""

from __future__ import annotations

from caulk.probe import library

HOOKS = {
    "caulk.rl._buffer.blocks": lambda module: library.bounded("resident_blocks", "most_resident_blocks"),
    "caulk.rl._recycling.worker": lambda module: library.workers("_recycling/worker.py", "serve"),
}
