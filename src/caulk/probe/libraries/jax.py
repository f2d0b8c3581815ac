"""JAX arrays in host memory. None of these accessors starts a backend or waits for a result."""

from __future__ import annotations

import sys

from caulk.probe import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _arrays(array: Any) -> None:
    methods = vars(array.ArrayImpl)
    library.accessors(
        "jax",
        type=array.ArrayImpl,
        is_deleted=_written_in_c(methods["is_deleted"]) or _written_in_c(methods.get("_is_deleted")),
        platform=_written_in_c(methods["platform"]),
        pointer=_written_in_c(methods["unsafe_buffer_pointer"]),
        bytes=_written_in_c(methods["on_device_size_in_bytes"]),
        traceback=_written_in_c(methods["traceback"].fget),
        frames=_written_in_c(sys.modules["jaxlib.xla_client"].Traceback.raw_frames),
    )


def _written_in_c(accessor: Any) -> Any:
    """JAX copies Python methods onto its C class, and which ones varies by release."""
    return None if type(accessor) is type(_written_in_c) else accessor


HOOKS = {"jax._src.array": _arrays}
