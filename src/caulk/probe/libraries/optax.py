"""optax, whose updates are seen outside jit only: inside it, Python runs once, to trace them."""

from __future__ import annotations

import sys

from caulk.native import _core
from caulk.probe import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _updates(module: Any) -> None:
    """Counts updates, and sends no "optimizer" event: that would claim that none had run if none is counted."""
    library.accessors("optax", is_eager=sys.modules["jax._src.core"].trace_state_clean)
    _core.count_calls(module.apply_updates, library.EAGER_UPDATE)


HOOKS = {"optax._src.update": _updates}
