"""One file a library. Each has HOOKS: for a module's name, what to declare once the program has imported it.

SIZERS are the part of that which only tells the census how to size objects, and changes nothing in the library.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from caulk.probe.imports import Hook


def hooks(table: str = "HOOKS") -> dict[str, Hook]:
    result: dict[str, Hook] = {}
    for file in sorted(os.listdir(os.path.dirname(__file__))):
        if file.endswith(".py") and file[0].isalpha():
            result.update(getattr(__import__(f"{__name__}.{file[:-3]}", fromlist=["HOOKS"]), table, {}))
    return result
