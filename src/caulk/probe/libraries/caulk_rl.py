"""caulk's own replay buffer. It keeps an estimate of how many blocks it will have when it is full."""

from __future__ import annotations

from caulk.probe import library

HOOKS = {"caulk.rl._buffer.blocks": lambda module: library.bounded("resident_blocks", "most_resident_blocks")}
