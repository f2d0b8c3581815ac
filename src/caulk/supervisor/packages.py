"""The versions of a run's packages, from the metadata that installers leave beside them.

importlib.metadata would parse every package's description, which takes a quarter of a second in a training environment.
"""

import contextlib
import os
import re
from pathlib import Path

from caulk.text import package_name

_METADATA = re.compile(r"([^-]+)(?:-([^-]+))?(?:-.*)?\.(?:dist|egg)-info")


class Packages:
    def __init__(self, versions: dict[str, str], imported: dict[str, str]) -> None:
        """It fills in the two dicts: the version of each package, and the package of each imported module."""
        self._versions, self._imported = versions, imported
        self._folders: set[str] = set()
        self._owners: dict[str, str] = {}

    def add_folders(self, path: list[str]) -> None:
        """Notes the packages in these folders. As in an import, the first folder that has a package wins."""
        for folder in (folder for folder in path if folder not in self._folders):
            self._folders.add(folder)
            with contextlib.suppress(OSError):
                for entry in sorted(os.listdir(folder)):
                    if (match := _METADATA.fullmatch(entry)) and package_name(match[1]) not in self._versions:
                        self._add(package_name(match[1]), match[2], Path(folder, entry))

    def _add(self, name: str, version: str | None, metadata: Path) -> None:
        version = version or _first(r"(?m)^Version: *(\S+)", _text(metadata / "PKG-INFO")) or "unknown"
        commit = _first(r'"commit_id": *"(\w{10})', _text(metadata / "direct_url.json"))
        self._versions[name] = f"{version} at {commit}" if commit else version
        modules = _text(metadata / "top_level.txt").split() or re.findall(r"(?m)^(\w+)[/.]", _text(metadata / "RECORD"))
        for module in {*modules, name.replace("-", "_")} - {"__pycache__"}:
            if module not in self._owners or package_name(module) == name:
                self._owners[module] = name

    def add_modules(self, modules: list[str]) -> None:
        self._imported.update({module: self._owners[module] for module in modules if module in self._owners})


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _first(pattern: str, text: str) -> str | None:
    return match[1] if (match := re.search(pattern, text)) else None
