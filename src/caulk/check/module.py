"""A source with an index: each node's parent and scope, and where each name is bound and used."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from caulk.check import syntax
from caulk.check.source import Source
from caulk.check.syntax import Function


@dataclass(eq=False)
class Scope:
    """The body of a module, a class, a function or a lambda."""

    module: Module
    node: ast.AST
    parent: Scope | None = None
    bindings: dict[str, list[ast.AST]] = field(default_factory=dict)  # a Name, an alias, an arg or a definition
    shared: set[str] = field(default_factory=set)  # declared global or nonlocal
    calls: list[ast.Call] = field(default_factory=list)
    returns: list[ast.expr] = field(default_factory=list)
    is_generator: bool = False

    @property
    def name(self) -> str:
        own = getattr(self.node, "name", "<lambda>") if self.parent else "<module>"
        return f"{self.parent.name}.{own}" if self.parent and self.parent.parent else own

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    def owner_of(self, name: str) -> Scope | None:
        """The scope whose variable `name` means here."""
        scope: Scope | None = self
        while scope and (name not in scope.bindings or name in scope.shared or scope.is_class and scope is not self):
            scope = scope.parent
        return scope


class Module:
    def __init__(self, path: Path, file: str, source: Source) -> None:
        self.path, self.source, self.file = path, source, file
        self.top = Scope(self, source.tree)
        self.bodies: dict[ast.AST, Scope] = {}  # of definitions
        self.calls: dict[str, list[ast.Call]] = defaultdict(list)  # by the last name of what is called
        self.uses: dict[str, list[ast.Name | ast.Attribute]] = defaultdict(list)  # by the last name
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._scopes: dict[ast.AST, Scope] = {source.tree: self.top}
        self._index()

    def nodes(self, *types: type) -> list[Any]:
        return [node for kind in types for node in self._by_type[kind]]

    def scope(self, node: ast.AST) -> Scope:
        return self._scopes[node]

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """(child, parent) from `node` outwards, as far as the definition of its scope."""
        last = self._scopes[node].node
        while node is not last and node in self._parents:
            yield node, self._parents[node]
            node = self._parents[node]

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self._parents[node]
        return node

    def block(self, statement: ast.AST) -> list[ast.stmt]:
        return next((block for block in syntax.blocks(self._parents[statement]) if statement in block), [])

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that a plain assignment gives to `target`."""
        parent = self._parents[target]
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            return parent.value
        if isinstance(parent, ast.Tuple) and isinstance(whole := self.assigned(parent), ast.Tuple):
            return dict(zip(parent.elts, whole.elts, strict=False)).get(target)  # type: ignore[call-overload,no-any-return]
        return None

    def same_variable(self, node: ast.AST) -> list[ast.Name | ast.Attribute]:
        """All the mentions of a variable. Attributes go by their name alone."""
        uses = [use for use in self.uses.get(syntax.last_name(node), ()) if type(use) is type(node)]
        if not isinstance(node, ast.Name):
            return uses
        owner = self.scope(node).owner_of(node.id)
        return [use for use in uses if self.scope(use).owner_of(node.id) is owner]

    def is_called(self, node: ast.AST) -> bool:
        return getattr(self._parents[node], "func", None) is node

    def where(self, node: ast.AST, seen_from: Module) -> str:
        cell, line = self.source.place(syntax.start(node)[0])
        if cell:
            return f"cell {cell}, line {line}"
        return f"line {line}" if seen_from is self else f"{self.file}:{line}"

    def _index(self) -> None:
        pending: list[tuple[ast.AST, Scope]] = [(self.source.tree, self.top)]
        while pending:  # no recursion: a long chain of operators is a deep tree
            node, scope = pending.pop()
            self._scopes[node] = scope
            self._by_type[type(node)].append(node)
            if isinstance(node, ast.Name):
                self.uses[node.id].append(node)
                if not isinstance(node.ctx, ast.Load):
                    scope.bindings.setdefault(node.id, []).append(node)
                continue
            if isinstance(node, ast.Constant):
                continue
            inner = self._note(node, scope)
            for name in reversed(node._fields):
                value = getattr(node, name, None)
                for child in reversed(value) if isinstance(value, list) else (value,):
                    if isinstance(child, ast.AST) and name != "ctx":
                        self._parents[child] = node
                        pending.append((child, inner if name == "body" else scope))

    def _note(self, node: ast.AST, scope: Scope) -> Scope:
        """Indexes one node, and returns the scope of its body."""
        match node:
            case ast.Attribute():
                self.uses[node.attr].append(node)
            case ast.Call():
                self.calls[syntax.last_name(node.func)].append(node)
                scope.calls.append(node)
            case ast.Return(value=ast.expr() as value):
                scope.returns.append(value)
            case ast.alias():
                scope.bindings.setdefault(node.asname or node.name.partition(".")[0], []).append(node)
            case ast.Global() | ast.Nonlocal():
                scope.shared.update(node.names)
            case ast.Yield() | ast.YieldFrom():
                scope.is_generator = True
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Lambda():
                inner = self.bodies[node] = Scope(self, node, scope)
                if not isinstance(node, ast.Lambda):
                    scope.bindings.setdefault(node.name, []).append(node)
                if isinstance(node, Function | ast.Lambda):
                    given = node.args
                    for parameter in filter(None, (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg)):
                        inner.bindings[parameter.arg] = [parameter]
                return inner
        return scope
