"""The places where a module assigns a memory setting."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from caulk.check import syntax
from caulk.check.module import Module
from caulk.check.names import Literal, Names
from caulk.settings import SETTINGS, Setting

_Pair = tuple[object, Module, ast.expr]  # a key, and its value with the module that it is written in


@dataclass(frozen=True)
class Write:
    module: Module
    node: ast.expr
    setting: Setting
    value: str | None  # if it is a constant
    expression: str
    is_default: bool  # it changes nothing if the variable is set

    @property
    def varies(self) -> bool:
        """Whether the value is made from the variable of a loop around it."""
        loops = [parent for _, parent in self.module.around(self.node) if isinstance(parent, ast.For)]
        used = {syntax.last_name(part) for part in ast.walk(self.module.statement(self.node))} - {""}
        return self.value is None and any(
            syntax.last_name(part) in used for loop in loops for part in ast.walk(loop.target)
        )


def writes(names: Names, module: Module, node: ast.AST) -> Iterator[Write]:
    """The assignments to environment variables that `node` itself makes."""
    pairs: list[_Pair] = []
    called = ""
    match node:
        case ast.Subscript(ctx=ast.Store()) if names.dotted(module, node.value) == "os.environ":
            pairs = _keyed(names, module, node.slice, module.assigned(node) or node)
        case ast.AugAssign(op=ast.BitOr(), target=target) if syntax.last_name(target) == "environ":
            pairs, node = _items(names, module, node.value), target
        case ast.Call():
            called = names.dotted(module, node.func)
            if called in ("os.putenv", "os.environ.setdefault", "os.environ.__setitem__") and len(node.args) == 2:
                pairs = _keyed(names, module, *node.args)
            elif called == "os.environ.update":
                pairs = _arguments(names, module, node)
    for key, home, value in pairs:
        if isinstance(key, str) and key in SETTINGS and isinstance(node, ast.expr) and not _restores(home, value, key):
            constant = names.constant(home, value)
            text = constant if isinstance(constant, str) else None
            yield Write(module, node, SETTINGS[key], text, text or ast.unparse(value), called.endswith("setdefault"))


def _keyed(names: Names, module: Module, key: ast.expr, value: ast.expr) -> list[_Pair]:
    if constant := names.constant(module, key):
        return [(constant, module, value)]
    for _, loop in module.around(key):  # for key, value in SETTINGS.items():
        match loop:
            case ast.For(target=ast.Tuple([ast.Name(name), _]), iter=ast.Call(ast.Attribute(table, "items"))):
                if name == syntax.last_name(key):
                    return _items(names, module, table)
    return []


def _items(names: Names, module: Module, table: ast.expr) -> list[_Pair]:
    if isinstance(table, ast.Call) and syntax.last_name(table.func) == "dict":
        return _arguments(names, module, table)
    found = names.value(module, table)
    if not isinstance(found, Literal) or not isinstance(found.node, ast.Dict):
        return []
    entries = zip(found.node.keys, found.node.values, strict=True)
    return [(names.constant(found.module, key), found.module, value) for key, value in entries]


def _arguments(names: Names, module: Module, call: ast.Call) -> list[_Pair]:
    tables = [*call.args, *(keyword.value for keyword in call.keywords if not keyword.arg)]
    named: list[_Pair] = [(keyword.arg, module, keyword.value) for keyword in call.keywords]
    return [pair for table in tables for pair in _items(names, module, table)] + named


def _restores(module: Module, value: ast.expr, key: str) -> bool:
    """Whether the value is a variable in which the setting was saved."""
    saved = [
        module.assigned(use) for use in module.uses.get(syntax.last_name(value), ()) if isinstance(use.ctx, ast.Store)
    ]
    return any(
        node and key in (text := ast.unparse(node)) and ("environ" in text or "getenv" in text) for node in saved
    )
