"""The program that a command line names."""

import importlib.machinery
import importlib.util
import os
import shutil
import sys

from caulk import imports
from caulk.errors import UsageError


def command_of(words: list[str]) -> tuple[list[str], str]:
    """The command line, and a name for it."""
    if words and words[0].startswith("-m") and len(words[0]) > 2:
        words = ["-m", words[0][2:], *words[1:]]
    if words in ([], ["--"], ["-m"]):
        raise UsageError("name what to run: `caulk run train.py`, `caulk run -m MODULE` or `caulk run -- COMMAND`")
    if words[0] == "--":
        if not shutil.which(words[1]):
            advice = "leave out the `--` for a Python script" if words[1].endswith(".py") else "check its name and PATH"
            raise UsageError(f"there is no command {words[1]!r} that can be run: {advice}")
        return words[1:], words[1]
    if words[0] == "-m":
        package = words[1].partition(".")[0]
        if not (package and _can_be_found(package)):
            raise UsageError(f"there is no module {words[1]!r} here or in {sys.executable}: check its name")
        return [sys.executable, *words], words[1]
    script = words[0]
    if script != "-" and not os.access(script, os.R_OK):
        advice = f"for a command, write `caulk run -- {script} ...`" if shutil.which(script) else "check the path"
        raise UsageError(f"there is no script {script!r} that can be read: {advice}")
    if script.endswith(".ipynb"):
        raise UsageError(f"{script!r} is a notebook: use `with caulk.monitor():` in a cell, or export it as a script")
    return [sys.executable, *words], script


def _can_be_found(package: str) -> bool:
    on_the_path = importlib.machinery.PathFinder.find_spec(package, ["", *imports.users_path()])
    return bool(on_the_path or package in sys.modules or importlib.util.find_spec(package))
