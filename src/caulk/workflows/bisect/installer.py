"""Lists a package's releases, and installs one into a folder of its own, with the user's pip or uv and its settings."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from packaging.version import InvalidVersion, Version

from caulk import imports
from caulk.errors import UsageError

_WITHOUT_WORKING_FOLDER = "import sys; sys.path[:] = filter(None, sys.path)"  # as -P does from Python 3.11 on
_PIP = f"{_WITHOUT_WORKING_FOLDER}; import runpy; runpy.run_module('pip', run_name='__main__', alter_sys=True)"
_ASK = f"{_WITHOUT_WORKING_FOLDER}; import importlib.util as u; print(bool(u.find_spec('pip')), sys.prefix)"


class InstallError(Exception):
    def __init__(self, output: str) -> None:
        errors = [line.strip() for line in output.splitlines() if re.match(r"\s*(error|×|╰─▶)", line, re.IGNORECASE)]
        super().__init__((errors or output.strip().splitlines() or ["no message"])[-1][:200])
        self.output = output


def _call(*command: str, given: str = "") -> subprocess.CompletedProcess[str]:
    """Runs an installer's command.

    An installer sees the packages on PYTHONPATH, and not the user's own modules, which could shadow its imports.
    """
    folders = filter(imports.has_installed_packages, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    done = subprocess.run(command, input=given, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InstallError(done.stdout + done.stderr)
    return done


class Pip:
    name = "pip"

    def __init__(self, python: str) -> None:
        self._pip = (python, "-c", _PIP, "--disable-pip-version-check", "--no-input")

    def releases(self, package: str, low: Version, high: Version) -> list[Version]:
        listed = re.search(r"Available versions: (.*)", _call(*self._pip, "index", "versions", "--pre", package).stdout)
        found = []
        for word in listed[1].split(",") if listed else ():
            with contextlib.suppress(InvalidVersion):
                found.append(Version(word))
        return sorted(version for version in found if low <= version <= high)

    def changes(self, requirement: str) -> list[str]:
        try:
            done = _call(*self._pip, "install", "--dry-run", "--quiet", "--report", "-", requirement)
        except InstallError as error:
            if "no such option" in error.output:  # before pip 22.2
                return [requirement]
            raise
        return [
            f"{new['metadata']['name']}=={new['metadata']['version']}" for new in json.loads(done.stdout)["install"]
        ]

    def install(self, requirements: list[str], overlay: Path) -> None:
        _call(*self._pip, "install", "--no-deps", "--no-user", "--no-compile", "--target", str(overlay), *requirements)


class Uv:
    name = "uv"

    def __init__(self, uv: str, python: str) -> None:
        self._uv, self._options = (uv, "pip"), ("--python", python, "--color", "never")

    def releases(self, package: str, low: Version, high: Version) -> list[Version]:
        """The releases in that range. uv lists none, but it will resolve the newest below each in turn."""
        found: list[Version] = []
        while low not in found:
            wanted = f"{package}>={low},{f'<{found[0].public}' if found else f'<={high}'}"
            try:
                done = _call(*self._uv, "compile", "--no-deps", "--no-header", *self._options, "-", given=wanted)
            except InstallError:
                if not found:
                    raise
                break
            pinned = re.search(r"(?m)^[\w.-]+==(\S+)", done.stdout)
            if not pinned or Version(pinned[1]) in found:
                break
            found.insert(0, Version(pinned[1]))
        return found

    def changes(self, requirement: str) -> list[str]:
        done = _call(*self._uv, "install", "--dry-run", *self._options, requirement)
        return re.findall(r"(?m)^ \+ (\S+==\S+)", done.stderr + done.stdout)

    def install(self, requirements: list[str], overlay: Path) -> None:
        _call(*self._uv, "install", "--no-deps", "--target", str(overlay), *self._options, *requirements)


Installer = Pip | Uv


def installer_for(python: str) -> Installer:
    """The installer for that Python: uv if it made the environment or pip is not there, and otherwise pip."""
    try:
        has_pip, prefix = _call(python, "-c", _ASK).stdout.strip().splitlines()[-1].split(" ", 1)
    except (OSError, InstallError, IndexError, ValueError) as error:
        raise UsageError(f"cannot start {python!r} ({error}): check the command") from error
    config = Path(prefix, "pyvenv.cfg")
    by_uv = config.is_file() and re.search(r"(?m)^uv *=", config.read_text(errors="replace"))
    if (uv := shutil.which("uv")) and (by_uv or has_pip != "True"):
        return Uv(uv, python)
    if has_pip != "True":
        raise UsageError(f"{python} has no pip, and uv is not on PATH: install one of them")
    return Pip(python)


def overlay_with(installer: Installer, requirement: str, overlay: Path) -> None:
    """Installs it, and whatever it needs that the environment lacks or has in another version."""
    if changes := installer.changes(requirement):
        installer.install(changes, overlay)
