"""Reads the user's source for large variables that were made for statistics, and that no code can read again."""

import ast
import re
from collections.abc import Iterator
from functools import cache

from caulk.record.census import ATTRIBUTE, FRAME, LOCAL, MODULE, Node, Place, Pool, Spent
from caulk.supervisor.source.files import Sources

_LEAST_BYTES = 32e6
_MOST_FILES = 300  # in a larger project, an attribute cannot be shown to be unread
_STATISTIC = re.compile(
    r"(^|[._])(nan)?(mean|std|var|median|quantile|percentile|moments|stats|statistics)$|[nN]ormali[sz]|[sS]caler|rms"
)
_INTROSPECTION = {"locals", "globals", "vars", "eval", "exec"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)

# Python 3.14 imports a module at the first call. In the user's process, it must do so while our own imports are
# safe from the user's path.
ast.unparse(ast.Pass())


def find_spent(
    nodes: list[Node], pools: list[Pool], shared: set[int], running: list[Place], files: list[str], sources: Sources
) -> list[Spent]:
    """The variables that fed statistics, and that no code can read again.

    `shared` has the nodes whose objects something else refers to as well.
    """
    own = [0, *(node.bytes for node in nodes)]
    for number, size, _ in (row for pool in pools for row in pool.held if row[0] < len(own)):
        own[number] += size
    for number in range(len(nodes), 0, -1):
        own[number] *= number not in shared
        own[nodes[number - 1].parent] += own[number]
    result: list[Spent] = []
    for number, node in enumerate(nodes, 1):
        if own[number] >= _LEAST_BYTES and node.parent and not node.library and node.edge in (LOCAL, ATTRIBUTE):
            parent = nodes[node.parent - 1]
            if parent.edge == FRAME or (parent.edge == MODULE and parent.name == "__main__"):
                function = parent.name if parent.edge == FRAME else "<module>"
                place = _spent_variable(node.name, [place for place in running if place.function == function], sources)
            else:
                place = _spent_attribute(node.name, running, files, sources) if parent.parent else None
            if place:
                result.append(Spent(number, own[number], *place[:3]))
    return result


def find_in_use(nodes: list[Node], running: list[Place], sources: Sources) -> list[int]:
    """The nodes of closed objects that the running loop still names, perhaps for what they have gathered."""
    closed = [number for number, node in enumerate(nodes, 1) if node.closed and node.edge in (LOCAL, ATTRIBUTE)]
    names: set[str] = set()
    for place in running if closed else ():
        if (scope := _scope_at(place, sources)) and isinstance(current := _current_part(scope, place.line), _LOOPS):
            names |= {name for node in _nodes(current) if (name := _name_read(node))}
    return [number for number in closed if nodes[number - 1].name in names]


@cache
def _nodes(scope: ast.AST) -> list[ast.AST]:
    return list(ast.walk(scope))


def _name_read(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
        return node.id if isinstance(node, ast.Name) else node.attr
    return None


def _spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)


def _scope_at(place: Place, sources: Sources) -> ast.AST | None:
    sources.read(place.file)
    tree = sources.trees.get(place.file)
    if tree is None or place.function == "<module>":
        return tree
    functions = (node for node in _nodes(tree) if isinstance(node, _FUNCTIONS[:2]) and node.name == place.function)
    return next((function for function in functions if _spans(function, place.line)), None)


def _current_part(scope: ast.AST, line: int) -> ast.stmt | None:
    """The outermost loop around the line, or else its statement."""
    around = [node for node in _nodes(scope) if isinstance(node, ast.stmt) and node is not scope and _spans(node, line)]
    return next((node for node in around if isinstance(node, _LOOPS)), around[-1] if around else None)


def _spent_variable(name: str, places: list[Place], sources: Sources) -> Place | None:
    scope = _scope_at(places[0], sources) if len(places) == 1 else None
    current = _current_part(scope, places[0].line) if scope else None
    if not scope or not current:
        return None
    inner = [node for node in _nodes(scope) if isinstance(node, _FUNCTIONS) and node is not scope]
    later = [node for node in _nodes(scope) if getattr(node, "lineno", 0) >= current.lineno]
    later += [node for function in inner if not _binds(function, name) for node in _nodes(function)]
    own = {node for function in inner if _binds(function, name) for node in _nodes(function)}
    if any(isinstance(node, ast.Name) and node.id in (name, *_INTROSPECTION) and node not in own for node in later):
        return None
    line = _statistic_line(scope, name, own)
    return places[0]._replace(line=line) if line else None


def _binds(function: ast.AST, name: str) -> bool:
    """Is this a name of the function's own, which hides the outer one?"""
    nodes = _nodes(function)
    if any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes):
        return False
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in nodes
    )


def _spent_attribute(name: str, running: list[Place], files: list[str], sources: Sources) -> Place | None:
    """Where an attribute is set, if every function that reads it has set it first, so that it serves no later call."""
    if len(files) > _MOST_FILES:
        return None
    found = None
    for file in files:
        sources.read(file)
        if file not in sources.trees:
            return None
        unexplained = {node for node in _nodes(sources.trees[file]) if _may_read_attribute(node, name)}
        for function, store in _stores(sources.trees[file], name):
            if any(place.file == file and _spans(function, place.line) for place in running):
                return None
            unexplained -= {node for node in _nodes(function) if getattr(node, "lineno", 0) > store.lineno}
            names = (name, *filter(None, [_name_read(store.value)] if store.value else ()))
            if line := next(filter(None, (_statistic_line(function, known, set()) for known in names)), None):
                found = Place(file, line, function.name, 1)
        if unexplained:
            return None
    return found


def _may_read_attribute(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute):
        return _name_read(node) == name
    return isinstance(node, ast.Call) and any(getattr(part, "value", None) == name for part in node.args)  # getattr


def _stores(tree: ast.Module, name: str) -> Iterator[tuple[ast.FunctionDef, ast.Assign | ast.AnnAssign]]:
    """Assignments to the attribute that run on every call."""
    for function in (node for node in _nodes(tree) if isinstance(node, ast.FunctionDef)):
        statements = list(function.body)
        for statement in statements:
            if isinstance(statement, ast.With):
                statements += statement.body
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and not any(
                _may_read_attribute(node, name) for node in _nodes(statement)
            ):
                if any(isinstance(node, ast.Attribute) and node.attr == name for node in _nodes(statement)):
                    yield function, statement


def _statistic_line(scope: ast.AST, name: str, ignored: set[ast.AST]) -> int | None:
    """Where the name, or one made from it, goes into a mean, a deviation or a normalizer."""
    names = {name}
    parts = [node for node in _nodes(scope) if isinstance(node, ast.Assign | ast.Call) and node not in ignored]
    for node in sorted(parts, key=lambda node: node.lineno):
        if any(_name_read(part) in names for part in _nodes(node)):
            if isinstance(node, ast.Assign):
                names |= {target.id for target in node.targets if isinstance(target, ast.Name)}
            elif _STATISTIC.search(ast.unparse(node.func)):
                return node.lineno
    return None
