"""The user's own modules, as a cure reads them."""

import ast
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from caulk.check import syntax
from caulk.check.files import INSTALLED
from caulk.check.graphs import Graphs
from caulk.check.module import Module
from caulk.check.names import Names
from caulk.check.project import Project
from caulk.check.syntax import Comprehension, Loop
from caulk.diagnosis.verdict import Site
from caulk.patch.files import Edit, NoPatch, SourceFile
from caulk.text import file_and_line

Use = tuple[Module, ast.expr]


class Program:
    def __init__(self, folder: Path, files: Iterable[Path], script: Path | None) -> None:
        """`files` are those of the user's that the run named, and sites are relative to `folder`."""
        self.names = Names(Project())
        self.graphs = Graphs(self.names)
        self._folder = folder
        self._named = {file: self.names.project.read(file) for file in files if _is_editable(file)}
        self.script = self._named.get(script) if script else None
        self._files: dict[Module, SourceFile] = {}

    @cached_property
    def modules(self) -> list[Module]:
        """Those that the run named, and the user's modules that they import."""
        found = list(dict.fromkeys(self._named.values()))
        for module in found:
            found += [other for other in dict.fromkeys(self._imported_by(module)) if other not in found]
        return found

    def _imported_by(self, module: Module) -> Iterator[Module]:
        project = self.names.project
        for alias in module.nodes(ast.alias):
            statement = module.parent(alias)
            dotted = ".".join(filter(None, (getattr(statement, "module", None), alias.name)))
            for location in project.locate(module, dotted, getattr(statement, "level", 0)):
                if (other := project.at(location)) and _is_editable(other.path):
                    yield other

    def file(self, module: Module) -> SourceFile:
        if module not in self._files:
            self._files[module] = SourceFile(module.path)
        return self._files[module]

    def module_at(self, site: Site | None) -> Module:
        if site is None:
            raise NoPatch("The run did not show which line to edit.")
        module = self._named.get(self._folder / site.file)
        if module is None:
            raise NoPatch(f"{file_and_line(site.file, site.line)} is not in a script or module of your own.")
        if module.source.problems:
            raise NoPatch(f"{site.file} cannot be read ({module.source.problems[0]}).")
        return module

    def statement_at(self, site: Site | None) -> tuple[Module, ast.stmt]:
        """The innermost statement on a site's line."""
        module = self.module_at(site)
        assert site
        around = [
            node
            for node in ast.walk(module.source.tree)
            if isinstance(node, ast.stmt) and node.lineno <= site.line <= syntax.end(node)[0]
        ]
        if not around:
            raise NoPatch(f"{file_and_line(site.file, site.line)} has no statement.")
        return module, max(around, key=syntax.start)

    def mentions(self, module: Module, variable: ast.expr) -> Iterator[Use]:
        """Each mention of a variable or an attribute, in any module. Attributes go by their name alone."""
        name = syntax.last_name(variable)
        is_global = isinstance(variable, ast.Name) and module.scope(variable).owner_of(name) is module.top
        yield from ((module, use) for use in module.same_variable(variable))
        for other in self.modules if is_global or isinstance(variable, ast.Attribute) else ():
            is_imported = is_global and any(isinstance(node, ast.alias) for node in other.top.bindings.get(name, ()))
            if other is not module:
                uses = other.uses.get(name, ())
                yield from ((other, use) for use in uses if is_imported or isinstance(use, ast.Attribute))

    def reads(self, module: Module, variable: ast.expr) -> Iterator[Use]:
        """The mentions that read its value. A call is of some method that has the same name."""
        for home, use in self.mentions(module, variable):
            if isinstance(getattr(use, "ctx", None), ast.Load) and not home.is_called(use):
                yield home, use

    def reads_in_loop(self, module: Module, variable: ast.expr) -> Iterator[Use]:
        """The reads of the variable of a `for` or a comprehension, within that."""
        loop = next(parent for _, parent in module.around(variable) if isinstance(parent, Loop | Comprehension))
        return (use for use in self.reads(module, variable) if use[0] is module and syntax.contains(loop, use[1]))

    def calls(self, *names: str) -> Iterator[tuple[Module, ast.Call]]:
        return ((module, call) for module in self.modules for name in names for call in module.calls.get(name, ()))

    def imported(self, module: Module, dotted: str, user: ast.AST) -> tuple[str, list[Edit]]:
        """The name by which `user` can reach a library's module, and the edit that imports it, if one is needed."""
        outermost = next(statement for statement in module.source.tree.body if _spans(statement, user))
        above = module.source.tree.body[: module.source.tree.body.index(outermost)]
        imports = [statement for statement in above if isinstance(statement, ast.Import | ast.ImportFrom)]
        for alias in (alias for statement in imports for alias in statement.names):
            if alias.name == dotted and isinstance(module.parent(alias), ast.Import):
                return alias.asname or dotted, []
            if self.names.value(module, alias) == dotted:
                return alias.asname or alias.name, []
        file, line = self.file(module), f"import {dotted}"
        return dotted, file.insert_after(imports[-1], line) if imports else file.insert_before(outermost, line)


def place(module: Module, node: ast.AST) -> str:
    return file_and_line(module.file, syntax.start(node)[0])


def _spans(statement: ast.stmt, node: ast.AST) -> bool:
    return syntax.start(node) <= syntax.end(statement)


def _is_editable(file: Path) -> bool:
    return os.path.isfile(file) and not any(part in INSTALLED for part in Path(os.path.realpath(file)).parts)
