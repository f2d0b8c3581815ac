"""Finds the entry points by which other packages add a library, so that the program's own process need not look.

importlib.metadata would take longer to import than this takes to run, and raises for one malformed file.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_GROUP = re.compile(r"^\[caulk\.libraries\]\s*$(.*?)(?=^\[|\Z)", re.MULTILINE | re.DOTALL)
_ENTRY = re.compile(r"^[ \t]*([\w.]{1,200})[ \t]*=[ \t]*([\w.]{1,200})[ \t]*(?::[ \t]*([\w.]{1,200}))?", re.MULTILINE)
_MOST_ENTRIES = 100  # they must fit in an environment variable


def find(path: Iterable[str]) -> str:
    """Each entry point on the program's path as `library=module:function`, with spaces between."""
    found = dict.fromkeys(entry for folder in path for entry in _entries(folder))
    return " ".join(list(found)[:_MOST_ENTRIES])


def _entries(folder: str) -> Iterator[str]:
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = sorted(name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info")))
    for name in names:
        with contextlib.suppress(OSError):
            text = Path(folder, name, "entry_points.txt").read_text(encoding="utf-8", errors="replace")
            for section in _GROUP.findall(text):
                yield from ("{}={}:{}".format(*parts) for parts in _ENTRY.findall(section))
