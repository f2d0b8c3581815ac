"""Two imports in one block that bind one name to different objects."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from caulk.check import syntax
from caulk.check.finding import Trap
from caulk.check.module import Module
from caulk.check.names import Literal, Names, Value
from caulk.diagnosis.verdict import NOTE

_TYPING = re.compile(r"^(typing_extensions|collections(\.abc)?)\.")  # they offer the same things as `typing`


@dataclass(frozen=True)
class _Import:
    alias: ast.alias
    written: str
    value: Value


class ShadowedImport:
    def __init__(self, names: Names) -> None:
        self._names = names

    def find(self, module: Module) -> Iterator[Trap]:
        return (trap for _, trap in self.replaced(module))

    def replaced(self, module: Module) -> Iterator[tuple[ast.alias, Trap]]:
        """Each import that has no effect on its name, with the trap at the one that replaces it."""
        # Imports in different blocks are alternatives (try and except, if and else), or a deliberate override.
        latest: dict[tuple[ast.stmt, str], tuple[ast.alias, str]] = {}
        for alias in sorted(module.nodes(ast.alias), key=syntax.start):
            block = module.block(module.parent(alias))[0]
            for name, imported in self._bound_by(module, alias):
                if (earlier := latest.get((block, name))) and not self._is_used_between(
                    module, name, earlier[0], alias
                ):
                    first, second = self._import(module, *earlier), self._import(module, alias, imported)
                    if _differ(first, second):
                        where = module.where(first.alias, module)
                        message = f"{name} is now {second.written}, which replaces {first.written} from {where}."
                        fix = "Remove one of the imports, or give one another name with `as`."
                        yield first.alias, Trap("shadowed-import", NOTE, module, alias, name, message, fix)
                latest[block, name] = alias, imported

    def _bound_by(self, module: Module, alias: ast.alias) -> list[tuple[str, str]]:
        """Each name here, with its name where it comes from. A star gives those that this file uses."""
        statement = module.parent(alias)
        if alias.name != "*" or not isinstance(statement, ast.ImportFrom):
            top = alias.name.partition(".")[0]
            return [(alias.asname, alias.name)] if alias.asname else [(top, top)]
        origin = self._names.origin(module, statement)
        if not isinstance(origin, Path) or not (other := self._names.project.at(origin)):
            return []
        offered = [name for name in other.top.bindings if not name.startswith("_")]
        if "__all__" in other.top.bindings:
            listed = self._names.member(origin, "__all__")
            items = getattr(listed.node, "elts", ()) if isinstance(listed, Literal) else ()
            offered = [str(self._names.constant(other, item)) for item in items]
        return [(name, name) for name in offered if module.uses.get(name)]

    def _import(self, module: Module, alias: ast.alias, name: str) -> _Import:
        statement = module.parent(alias)
        if not isinstance(statement, ast.ImportFrom):
            return _Import(alias, name, self._names.value(module, alias))
        written = "." * statement.level + ".".join(filter(None, (statement.module, name)))
        return _Import(alias, written, self._names.member(self._names.origin(module, statement), name))

    def _is_used_between(self, module: Module, name: str, first: ast.alias, second: ast.alias) -> bool:
        """Whether the name is used between its two imports.

        Then the first has done its work, as in a notebook that tries one library after another.
        """
        return any(
            isinstance(use, ast.Name)
            and module.scope(use) is module.scope(first)
            and syntax.start(first) < syntax.start(use) < syntax.start(second)
            for use in module.uses.get(name, ())
        )


def _differ(first: _Import, second: _Import) -> bool:
    if first.value is None or second.value is None or first.value == second.value:
        return False
    if not isinstance(first.value, str) or not isinstance(second.value, str):
        return True
    # Libraries are not read, so `a.X` and `a.b.X` are taken for one object, which the package exports.
    short, long = sorted((_TYPING.sub("typing.", value).split(".") for value in (first.value, second.value)), key=len)
    return len(short) < 2 or short[-1] != long[-1] or short[:-1] != long[: len(short) - 1]
