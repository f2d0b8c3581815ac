"""What `caulk run --fix` changes at launch."""

import importlib.machinery
import os
from collections.abc import Callable
from pathlib import Path

from caulk.check.launch import late_literals
from caulk.settings import FRACTIONS, TORCH_CONFIGS
from caulk.text import printable
from caulk.workflows import user_python

PLAN = ["governor", "replay"]  # for boot/fix.py, in each process


def settings_for(command: list[str], say: Callable[[str], None]) -> dict[str, str]:
    _tell_of_lz4(command, say)
    script = _script_of(command)
    try:
        found = late_literals(script) if script else {}
    except RecursionError:
        found = {}
    applied = {}
    for name, (value, place) in found.items():
        rivals = next((pair for pair in (FRACTIONS, TORCH_CONFIGS) if name in pair), (name,))
        if present := next((rival for rival in rivals if rival in os.environ or rival in applied), None):
            say(printable(f"caulk: --fix leaves {name} alone, because {present} is already set.") + "\n")
        else:
            applied[name] = value
            say(printable(f"caulk: --fix sets {name}={value} at launch, ahead of {place}.") + "\n")
    if not found:
        reason = "found no late memory setting to move" if script else "found no Python script to read"
        say(f"caulk: --fix {reason}. Its other remedies are on.\n")
    return applied


def _tell_of_lz4(command: list[str], say: Callable[[str], None]) -> None:
    """The compact buffer needs it. A caulk in a tool environment lends the program none of its own packages."""
    if importlib.machinery.PathFinder.find_spec("stable_baselines3", user_python.import_path(command)):
        if install := user_python.command_to_install("lz4", command):
            say(printable(f"caulk: --fix needs lz4 to compress Stable-Baselines3's replay buffer: {install}") + "\n")


def _script_of(command: list[str]) -> Path | None:
    if command[0] != user_python.default() and not os.path.basename(command[0]).startswith("python"):
        return Path(command[0]) if command[0].endswith(".py") and os.path.isfile(command[0]) else None
    words = iter(command[1:])
    for word in words:
        if word == "-m":
            return _file_of(next(words, ""), user_python.import_path(command))
        if word in ("-W", "-X"):
            next(words, None)
        elif word in ("-c", "-") or not word.startswith("-"):
            return Path(word) if os.path.isfile(word) else None
    return None


def _file_of(module: str, path: list[str]) -> Path | None:
    """The file that `python -m` would run, found without importing the packages above it."""
    folders, spec = ["", *path], None
    for part in (*module.split("."), "__main__"):
        spec = importlib.machinery.PathFinder.find_spec(part, folders) if part else None
        if spec is None or not (folders := list(spec.submodule_search_locations or ())):
            break
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
