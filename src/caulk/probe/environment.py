"""Tells the supervisor when a memory setting is assigned, and when its reader is imported or starts."""

from __future__ import annotations

import os
import sys

from caulk.native import _core
from caulk.probe import cuda, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# Of every name in caulk.settings, which is loaded only once one of them is in use.
_PREFIXES = (
    "XLA_",
    "PYTORCH_",
    "TF_FORCE",
    "CUDA_VISIBLE",
    "NUMPY_MADVISE",
    "MALLOC_",
    "PYTHONMALLOC",
    "ONEDNN_P",
    "LRU_CACHE",
)
_PLUMBING = (os.__name__, "collections.abc", "_collections_abc", __name__)


def _is_setting(name: str) -> bool:
    if not name.startswith(_PREFIXES):
        return False
    from caulk.settings import SETTINGS

    return name in SETTINGS


def _module_of(frame: FrameType) -> str:
    name = dict.get(frame.f_globals, "__name__")
    return name if type(name) is str else ""


def on_assignment(key: Any, value: Any = None) -> None:
    """Reports a change of a memory setting. os.putenv or os.unsetenv has returned, and os.environ is yet to change."""
    if not {type(key), type(value)} <= {str, bytes, type(None)} or not _is_setting(name := os.fsdecode(key)):
        return
    frame: FrameType | None = sys._getframe()
    while frame and _module_of(frame) in _PLUMBING:
        frame = frame.f_back
    if frame is None or _module_of(frame).startswith("caulk."):  # configure() checks for itself
        return
    library.event(
        "setting",
        name=name,
        value=None if value is None else os.fsdecode(value),
        previous=os.environ.get(name),
        by_user=_core.is_user_file(frame.f_code.co_filename),
        driver_started=cuda.has_started() if name.startswith("CUDA") else None,
    )


def _tell(reader: str, stage: str) -> None:
    library.event("reader", reader=reader, stage=stage, values={k: v for k, v in os.environ.items() if _is_setting(k)})


def on_import(reader: str) -> None:
    _tell(reader, "import")


def on_start(reader: str) -> None:
    _tell(reader, "start")
