"""TensorFlow: only the moment at which it reads its settings."""

from __future__ import annotations

from caulk.probe import environment, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _context(module: Any) -> None:
    environment.on_import("TensorFlow")
    library.after_first_call(module.Context, "_initialize_logical_devices", lambda: environment.on_start("TensorFlow"))


HOOKS = {"tensorflow.python.eager.context": _context}
