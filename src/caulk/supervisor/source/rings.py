"""Finds hand-written ring buffers in the user's source: containers that are evicted from, or overwritten, at a size.

A number called `capacity` beside a list proves nothing; the code must use it on that list.
"""

import ast
from collections.abc import Iterator
from typing import NamedTuple

ITEM_COUNT = "<items>"  # in a capacity: the container's present length
_ADDS = {"append", "appendleft", "add", "extend", "insert", "heappush"}
_EVICTS = {"pop", "popleft", "popitem", "remove", "clear", "heappop", "heappushpop", "heapreplace"}

# Python 3.14 imports a module at the first call. In the user's process, it must do so while our own imports are
# safe from the user's path.
ast.unparse(ast.Pass())


class Ring(NamedTuple):
    container: str  # the variable's or attribute's name
    owners: frozenset[str]  # for self.container, its class and the subclasses in the same file
    capacity: ast.expr


def name_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Subscript):
        return name_of(node.value)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None


def find_rings(tree: ast.Module) -> list[Ring]:
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    rings = []
    for scope in (*classes, tree):
        owners = _family(scope, classes) if isinstance(scope, ast.ClassDef) else frozenset()
        for container, capacity in _bounds(scope):
            name = name_of(container)
            if name and bool(owners) == ast.unparse(container).startswith("self."):
                rings.append(Ring(name, owners, capacity))
    return rings


def _family(base: ast.ClassDef, classes: list[ast.ClassDef]) -> frozenset[str]:
    names = {base.name}
    for other in classes:
        if names & {name_of(parent) for parent in other.bases}:
            names.add(other.name)
    return frozenset(names)


def _bounds(scope: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    wraps, conditions = list(_wrapping_indices(scope)), dict(_named_conditions(scope))
    for node in ast.walk(scope):
        if isinstance(node, ast.If | ast.While):
            yield from _guarded(node, conditions)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if modulus := _modulus(node.slice):  # items[count % capacity] = item
                yield node.value, modulus
            yield from ((node.value, limit) for index, limit in wraps if index == ast.unparse(node.slice))
        elif isinstance(node, ast.Assign) and (kept := _tail_length(node.value, "lower")):
            if (
                ast.unparse(node.targets[0]).removesuffix("[:]") == ast.unparse(node.value).rpartition("[-")[0]
            ):  # items = items[-capacity:]
                yield node.targets[0], kept
        elif isinstance(node, ast.Delete) and (kept := _tail_length(node.targets[0], "upper")):
            yield node.targets[0], kept  # del items[:-capacity]


def _modulus(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        return ast.BinOp(node.right, ast.Add(), ast.Constant(1))
    return node.right if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) else None


def _tail_length(node: ast.AST, end: str) -> ast.expr | None:
    bound = getattr(node.slice, end, None) if isinstance(node, ast.Subscript) else None
    if isinstance(bound, ast.BinOp) and isinstance(bound.op, ast.Mult) and isinstance(bound.left, ast.UnaryOp):
        return ast.BinOp(bound.left.operand, bound.op, bound.right)  # -2 * size
    return bound.operand if isinstance(bound, ast.UnaryOp) and isinstance(bound.op, ast.USub) else None


def _wrapping_indices(scope: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """index = ... % capacity, index %= capacity, or `if index >= capacity: index = 0`."""
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign) and (modulus := _modulus(node.value)):
            yield ast.unparse(node.targets[0]), modulus
        elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Mod):
            yield ast.unparse(node.target), node.value
        elif isinstance(node, ast.If) and isinstance(node.test, ast.Compare):
            index = ast.unparse(node.test.left)
            if any(ast.unparse(statement) == f"{index} = 0" for statement in node.body):
                yield index, node.test.comparators[0]


def _is_length(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call) and name_of(part.func) in ("len", "__len__") for part in ast.walk(node))


def _named_conditions(scope: ast.AST) -> Iterator[tuple[str | None, ast.Compare]]:
    """def is_full(self): return len(...) >= ..., or full = len(...) >= ..."""
    for node in ast.walk(scope):
        if isinstance(node, ast.FunctionDef) and isinstance(last := node.body[-1], ast.Return):
            if isinstance(last.value, ast.Compare):
                yield node.name, last.value
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Compare):
            yield name_of(node.targets[0]), node.value


def _guarded(
    branch: ast.If | ast.While, conditions: dict[str | None, ast.Compare]
) -> Iterator[tuple[ast.expr, ast.expr]]:
    for test in branch.test.values if isinstance(branch.test, ast.BoolOp) else [branch.test]:
        negated = False
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, negated = test.operand, True
        name = name_of(test.func if isinstance(test, ast.Call) else test)
        comparison = conditions.get(name) if name else test
        if not isinstance(comparison, ast.Compare) or len(comparison.ops) != 1:
            continue
        size, limit, operator = comparison.left, comparison.comparators[0], comparison.ops[0]
        if not isinstance(operator, ast.Lt | ast.LtE | ast.NotEq | ast.Gt | ast.GtE | ast.Eq):
            continue
        true_with_room = isinstance(operator, ast.Lt | ast.LtE | ast.NotEq) != negated
        if _is_length(limit) and not _is_length(size):
            size, limit = limit, size
            true_with_room ^= not isinstance(operator, ast.Eq | ast.NotEq)
        with_room, when_full = (branch.body, branch.orelse) if true_with_room else (branch.orelse, branch.body)
        added = list(_called(with_room, _ADDS))
        overwritten = {ast.unparse(target) for target in _targets(when_full, ast.Store)}
        measured = {ast.unparse(part) for part in ast.walk(size)} if _is_length(size) else set()
        for container in _evicted(when_full):
            yield container, limit if measured else _scaled(limit, size)
        yield from ((container, limit) for container in added if ast.unparse(container) in overwritten | measured)
        for statement in when_full if measured else ():  # items = items[1:], or items = []
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in measured:
                yield statement.targets[0], limit


def _evicted(statements: list[ast.stmt]) -> Iterator[ast.expr]:
    loops = {ast.unparse(loop.target): loop.iter for loop in statements if isinstance(loop, ast.For)}
    for container in (*_called(statements, _EVICTS), *_targets(statements, ast.Del)):
        columns = loops.get(ast.unparse(container), container)
        if isinstance(columns, ast.Call) and isinstance(columns.func, ast.Attribute):  # for column in table.values()
            yield columns.func.value
        else:
            yield from columns.elts if isinstance(columns, ast.Tuple | ast.List) else [columns]


def _scaled(limit: ast.expr, size: ast.expr) -> ast.expr:
    """The limit, as a number of items. A buffer of episodes may be bounded by its count of steps."""
    return ast.BinOp(ast.BinOp(ast.Name(ITEM_COUNT), ast.Mult(), limit), ast.Div(), size)


def _called(statements: list[ast.stmt], methods: set[str]) -> Iterator[ast.expr]:
    for node in (part for statement in statements for part in ast.walk(statement)):
        if isinstance(node, ast.Call) and (method := name_of(node.func)) in methods:
            if method and method.startswith("heap") and node.args:
                yield node.args[0]
            elif isinstance(node.func, ast.Attribute):
                yield node.func.value


def _targets(statements: list[ast.stmt], context: type) -> Iterator[ast.expr]:
    for node in (part for statement in statements for part in ast.walk(statement)):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, context):
            yield node.value
