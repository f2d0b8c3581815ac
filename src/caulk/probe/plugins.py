"""The hooks of other packages, from the entry points that the launcher found. Each is imported only when it is due."""

from __future__ import annotations

import sys

from caulk.faults import described
from caulk.native import _core
from caulk.probe import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from caulk.probe.imports import Hook


def hooks(entry_points: str) -> dict[str, Hook]:
    """For each library's module, a hook that calls its plugins. `entry_points` is as supervisor/plugins.py gives it."""
    targets: dict[str, list[str]] = {}
    for entry in entry_points.split():
        name, _, target = entry.partition("=")
        targets.setdefault(name, []).append(target)
    return {name: _calling(its_targets) for name, its_targets in targets.items()}


def _calling(targets: list[str]) -> Hook:
    def hook(module: Any) -> None:
        for target in targets:
            try:
                _load(target)(module)
            except BaseException as error:  # even sys.exit() in a plugin must not end the program
                if library.is_signalled(error):
                    raise
                _core.tell(f"problem The plugin {target} failed ({described(error)}), so steps may be missing.")

    return hook


def _load(target: str) -> Any:
    module, _, path = target.partition(":")
    __import__(module)
    found: Any = sys.modules[module]
    for name in path.split("."):
        found = getattr(found, name)
    return found
