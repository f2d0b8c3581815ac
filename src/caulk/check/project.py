"""Finds and reads the project's own modules. Installed libraries are never opened."""

import ast
import os
import sys
from pathlib import Path

from caulk.check.files import INSTALLED, shown
from caulk.check.libraries import LOADS
from caulk.check.module import Module
from caulk.check.notebook import read_notebook
from caulk.check.source import read_script
from caulk.errors import working_folder

_MARKS_OF_A_ROOT = ("pyproject.toml", "setup.py", ".git")


class Project:
    """The project's modules, each read once.

    A module's location is its path with no suffix: that of `x.py`, or of the folder `x`.
    """

    def __init__(self) -> None:
        self._modules: dict[str, Module] = {}
        self._located: dict[Path, Module | None] = {}
        self._found: dict[tuple[Path, str], Path | None] = {}

    def read(self, path: Path, name: str | None = None) -> Module:
        """The module in a file. `name` is how the user wrote it."""
        real = os.path.realpath(path)
        if real not in self._modules:
            source = read_notebook(path) if path.suffix.lower() == ".ipynb" else read_script(path)
            self._modules[real] = Module(Path(os.path.abspath(path)), name or shown(path), source)
        return self._modules[real]

    def at(self, location: Path) -> Module | None:
        """The module at a location, or None, as for a package with no `__init__.py`."""
        if location not in self._located:
            file = next(filter(os.path.isfile, (location / "__init__.py", Path(f"{location}.py"))), None)
            self._located[location] = self.read(file) if file else None
        return self._located[location]

    def exists(self, location: Path) -> bool:
        return bool(self.at(location)) or os.path.isdir(location)

    def may_be_imported(self, module: Module) -> bool:
        """Whether it is in a package, or a file beside it imports it."""
        folder, name = module.path.parent, module.path.stem
        beside = (self.read(file) for file in sorted(folder.glob("*.py")) if os.path.isfile(file))
        return os.path.isfile(folder / "__init__.py") or any(
            name in (getattr(node, "module", None), getattr(node, "name", None))
            for other in beside
            for node in other.nodes(ast.alias, ast.ImportFrom)
        )

    def locate(self, importer: Module, dotted: str, level: int = 0) -> list[Path]:
        """The locations that an import runs, outermost first. Empty if it is not the project's."""
        parts = dotted.split(".") if dotted else []
        if level:
            base = importer.path.parents[min(level, len(importer.path.parents)) - 1]
            return [base.joinpath(*parts[:count]) for count in range(len(parts) + 1)]
        key = importer.path.parent, parts[0]
        if key not in self._found:
            self._found[key] = self._top_level(*key)
        top = self._found[key]
        return [top.joinpath(*parts[1:count]) for count in range(1, len(parts) + 1)] if top else []

    def _top_level(self, folder: Path, name: str) -> Path | None:
        """The location of a top-level import, if it is the project's.

        Any folder from the script's own to the project's root may be on the path, by how it is started.
        """
        package = folder
        while os.path.isfile(package.parent / "__init__.py") and package != package.parent:
            package = package.parent
        if package.name == name and self.at(package):
            return package
        if name in sys.stdlib_module_names or name in LOADS or any(part in INSTALLED for part in folder.parts):
            return None
        folders = [folder, *folder.parents]
        last = next((at for at in folders if any(os.path.exists(at / mark) for mark in _MARKS_OF_A_ROOT)), None)
        here = Path(working_folder())
        last = last or (here if here in package.parents else package.parent)
        places = [root / name for root in (*folders[: folders.index(last) + 1], last / "src")]
        return next(filter(self.at, places), None) or next(filter(os.path.isdir, places), None)
