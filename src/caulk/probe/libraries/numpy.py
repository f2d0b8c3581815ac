"""NumPy. The census reads arrays through their C struct."""

from __future__ import annotations

from caulk.probe import environment, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _arrays(numpy: Any) -> None:
    library.accessors(
        "numpy", type=numpy.ndarray, dtype=numpy.dtype, wide_dtypes=not numpy.__version__.startswith("1.")
    )


def _numpy(numpy: Any) -> None:
    _arrays(numpy)
    environment.on_import("NumPy")


SIZERS = {"numpy": _arrays}
HOOKS = {"numpy": _numpy}
