"""Which Python runs the user's code.

Installed beside that code, caulk uses its own. pipx and uv put it in a tool environment, which has none of the user's
packages, and then it uses the user's. The other files here are loaded only in that case, since they start processes.
"""

import functools
import importlib.machinery
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Sequence

from caulk import imports, native

OWN_PACKAGE = os.path.dirname(native.FOLDER)
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")
_UVX_FOLDER = "archive-v"  # in uv's cache, followed by a number


@functools.cache
def is_a_tool() -> bool:
    """Whether caulk is in an environment that pipx or uv made for it, and that the user has not activated."""
    has_receipt = any(os.path.exists(os.path.join(sys.prefix, name)) for name in _TOOL_RECEIPTS)
    is_in_uvs_cache = os.path.basename(os.path.dirname(os.path.realpath(sys.prefix))).startswith(_UVX_FOLDER)
    return (has_receipt or is_in_uvs_cache) and not _is_same(os.environ.get("VIRTUAL_ENV", ""), sys.prefix)


def default() -> str:
    """The Python for a script or a module."""
    if not is_a_tool():
        return sys.executable
    search = users_search_path()
    on_path = shutil.which("python", path=search) or shutil.which("python3", path=search)
    active = [os.path.join(prefix, "bin") for prefix in active_environments()]
    if on_path and any(_is_same(os.path.dirname(on_path), folder) for folder in active):
        return os.path.abspath(on_path)  # of two, the one that was activated last
    return os.path.abspath(shutil.which("python", path=os.pathsep.join(active)) or on_path or sys.executable)


def active_environments() -> list[str]:
    """The virtual environment and the conda environment. Conda's base is left out, since a shell starts in it."""
    conda = os.environ.get("CONDA_PREFIX") if os.environ.get("CONDA_DEFAULT_ENV") != "base" else None
    return [prefix for prefix in (os.environ.get("VIRTUAL_ENV"), conda) if prefix and os.path.isdir(prefix)]


def users_search_path() -> str:
    """PATH without the tool environment, which uvx puts first."""
    own = os.path.dirname(sys.executable)
    return os.pathsep.join(folder for folder in os.get_exec_path() if not _is_same(folder, own))


def named_by(command: Sequence[str]) -> str | None:
    """The Python that the command is, or that its first line names."""
    program = shutil.which(command[0]) or command[0]
    if program == default():
        return program
    candidates = [program]
    if os.path.isfile(program) and os.access(program, os.R_OK):
        with open(program, "rb") as file:
            first = os.fsdecode(file.readline(500))
        candidates += first[2:].split()[:2] if first.startswith("#!") else []
    pythons = (shutil.which(word) for word in candidates if re.fullmatch(r"python[\d.]*t?", os.path.basename(word)))
    return next((os.path.abspath(python) for python in pythons if python), None)


def of(command: Sequence[str]) -> str:
    """The Python that the command is most likely to run."""
    return named_by(command) or default()


def prepare(command: Sequence[str], arguments: Sequence[str], *, needs_probe: bool = False) -> None:
    """Gets a probe ready for the command's Python, or says what to install: as a UsageError if it `needs_probe`.

    If that Python has a caulk of its own, this process becomes that caulk, with these `arguments`.
    """
    if is_a_tool() and sys.platform == "linux":
        from caulk.workflows.user_python import preparation

        preparation.prepare(command, arguments, needs_probe)


def command_to_install(package: str, command: Sequence[str]) -> str | None:
    """How to give the command's Python caulk, or a package that caulk brings. None if it has that."""
    if not is_a_tool():
        return None
    from caulk.workflows.user_python import preparation

    return preparation.command_to_install(package, command)


def can_import(module: str) -> bool:
    """Whether the default Python finds that top-level module, in the working folder or elsewhere."""
    if importlib.machinery.PathFinder.find_spec(module, ["", *import_path([default()])]):
        return True
    if not is_a_tool():
        return module in sys.modules or bool(importlib.util.find_spec(module))
    from caulk.workflows.user_python.facts import facts_of

    facts = facts_of(default())
    return module == "caulk" or not facts or facts.has(module)


def import_path(command: Sequence[str]) -> list[str]:
    """The sys.path of the command's Python."""
    if not is_a_tool():
        return imports.users_path()
    from caulk.workflows.user_python.facts import facts_of

    facts = facts_of(of(command))
    return list(facts.path) if facts else []


def package_for(command: Sequence[str]) -> str:
    """The folder of the package `caulk` that the command's processes are to load."""
    if not is_a_tool():
        return OWN_PACKAGE
    from caulk.workflows.user_python.facts import facts_of
    from caulk.workflows.user_python.probe_cache import package_with_probe

    facts = facts_of(of(command))
    return (facts and package_with_probe(facts)) or OWN_PACKAGE


def _is_same(one: str, other: str) -> bool:
    return bool(one) and os.path.realpath(one) == os.path.realpath(other)
