"""One file a library. Each has HOOKS: for a module's name, what to declare once the program has imported it."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from caulk.probe.imports import Hook


def hooks() -> dict[str, Hook]:
    result: dict[str, Hook] = {}
    for file in sorted(os.listdir(os.path.dirname(__file__))):
        if file.endswith(".py") and file[0].isalpha():
            result.update(__import__(f"{__name__}.{file[:-3]}", fromlist=["HOOKS"]).HOOKS)
    return result
