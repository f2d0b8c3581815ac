"""Finds, in the statement that fills a container, the expressions whose arrays the heap showed there."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from caulk.check import syntax
from caulk.check.graphs import holder_of
from caulk.check.module import Module, Scope
from caulk.check.names import Instance
from caulk.diagnosis.verdict import Finding, KeptArrays
from caulk.patch.files import Edit, NoPatch
from caulk.patch.program import Program, Use, place
from caulk.record.census import ATTRIBUTE, INDEX, ITEMS, KEY

Route = tuple[tuple[str, str], ...]
EACH_ITEM: Route = ((ITEMS, ""),)

_ADDING_ONE = ("append", "appendleft", "add", "insert", "put", "put_nowait", "setdefault")
_ADDING_MANY = ("extend", "extendleft", "update")
_CACHES = ("functools.lru_cache", "functools.cache")
_MOST_STEPS = 12  # through variables and calls, from the statement to an expression


@dataclass(frozen=True)
class Store:
    """A statement that keeps values."""

    module: Module
    statement: ast.stmt
    holder: ast.expr | None  # the variable, if the statement calls it by its own name
    values: tuple[tuple[KeptArrays, Use], ...]
    is_mixed: bool = False  # it stores other things too, as a logger does under other keys


def find_store(program: Program, finding: Finding) -> Store:
    cure = finding.cure
    assert cure
    if not cure.arrays:
        raise NoPatch("The run did not show which of the stored values is at fault.")
    if cached := _cached_function(program, finding):
        return _store_in_cache(program, cached, cure.arrays)
    module, statement = program.statement_at(finding.stored_at)
    additions = list(_additions(statement))
    named = [addition for addition in additions if syntax.last_name(holder_of(addition[0])) == cure.name]
    is_sure = finding.stored_at and not finding.stored_at.is_likely
    if len(named or additions) != 1 or not (named or is_sure):
        raise NoPatch(f"{place(module, statement)} does not plainly add one value to {cure.name}.")
    container, value, is_many = (named or additions)[0]
    values = [
        (arrays, use)
        for arrays in cure.arrays
        for use in _follow(program, module, value, arrays.route[cure.depth + (not is_many) :])
    ]
    is_mixed = _has_a_varying_key(container) or _has_several_callers(program, module, value)
    return Store(module, statement, holder_of(container) if named else None, tuple(values), is_mixed)


def _has_a_varying_key(container: ast.expr) -> bool:
    match container:
        case ast.Subscript(value=table, slice=key) | ast.Call(func=ast.Attribute(value=table), args=[key, *_]):
            return not isinstance(key, ast.Constant) or _has_a_varying_key(table)
    return False


def _has_several_callers(program: Program, module: Module, value: ast.expr) -> bool:
    """Whether the value is a parameter, of a function that is called from more than one place."""
    function = module.scope(value)
    bindings = function.bindings.get(value.id, ()) if isinstance(value, ast.Name) else ()
    is_a_parameter = any(isinstance(binding, ast.arg) for binding in bindings)
    return is_a_parameter and len(list(program.calls(getattr(function.node, "name", "")))) > 1


def convert(program: Program, store: Store, value: Use, arrays: KeptArrays, method: str) -> list[Edit]:
    """Calls a method of a stored value. Where that may be of any type, the call is made only on those that have it."""
    module, node = value
    file = program.file(module)
    if not store.is_mixed or any(isinstance(part, ast.Call) for part in ast.walk(node)):
        return file.call_method(node, method)
    library, edits = program.imported(module, "torch" if arrays.type == "Tensor" else "numpy", node)
    text = file.source(node)
    test = f"isinstance({text}, {library}.{arrays.type})" + (f" and {text}.numel() == 1" if method == "item" else "")
    return edits + file.call_method(node, method) + file.wrap(node, "", f" if {test} else {text}")


def _additions(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    """Each container that the statement adds to, with the value, and whether that is several items."""
    match statement:
        case ast.Assign(targets=[ast.Subscript(value=container)], value=value):
            yield container, value, False
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            yield from ((target.value, value, False) for target, value in pairs if isinstance(target, ast.Subscript))
        case ast.AugAssign(target=container, op=ast.Add(), value=value):
            yield container, value, True
        case ast.Expr(ast.Call(func=ast.Attribute(value=container, attr=method), args=[*_, value])):
            if method in _ADDING_ONE + _ADDING_MANY:
                yield container, value, method in _ADDING_MANY


def _cached_function(program: Program, finding: Finding) -> Scope | None:
    """The user's function whose cache is the holder."""
    assert finding.cure
    for module in program.modules:
        for definition in module.nodes(ast.FunctionDef):
            function = module.bodies[definition]
            if definition.name == finding.cure.name and set(program.names.decorators(function)) & set(_CACHES):
                return function
    return None


def _store_in_cache(program: Program, function: Scope, kept: tuple[KeptArrays, ...]) -> Store:
    values = []
    for arrays in kept:
        edges = [edge for edge, _ in arrays.route]
        start = max((index + 1 for index, edge in enumerate(edges) if edge not in (INDEX, KEY, ATTRIBUTE)), default=0)
        for result in function.returns:
            values += [(arrays, use) for use in _follow(program, function.module, result, arrays.route[start:])]
    assert isinstance(function.node, ast.stmt)
    return Store(function.module, function.node, None, tuple(values))


def _follow(program: Program, module: Module, node: ast.expr, route: Route, steps: int = 0) -> Iterator[Use]:
    """The expressions that give what lies at `route` in the node's value."""
    if isinstance(node, ast.Constant):
        return
    if isinstance(node, ast.IfExp):
        inner = [(module, node.body, route), (module, node.orelse, route)]
    elif not route and not isinstance(node, ast.Starred):
        _require_never_none(module, node)
        yield module, node
        return
    else:
        inner = list(_inside(program, module, node, route)) if steps < _MOST_STEPS else []
    if not inner:
        raise NoPatch(f"The value is somewhere inside `{syntax.brief(node)}` ({place(module, node)}).")
    for home, part, rest in inner:
        yield from _follow(program, home, part, rest, steps + 1)


def _inside(program: Program, module: Module, node: ast.expr, route: Route) -> Iterator[tuple[Module, ast.expr, Route]]:
    """One step of `_follow`: where the value comes from, and the route that is left from there."""
    if not route:
        return
    (edge, name), rest = route[0], route[1:]
    match node:
        case ast.Tuple(elts=items) | ast.List(elts=items) if edge == INDEX:
            yield from _positional(program, module, items, int(name), rest)
        case ast.Tuple(elts=[item]) | ast.List(elts=[item]) | ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
            yield module, item, rest
        case ast.DictComp(value=item):
            yield module, item, rest
        case ast.Dict(keys=keys, values=values):
            for key, value in zip(keys, values, strict=True):
                if getattr(key, "value", None) == name if edge == KEY else len(values) == 1 and key:
                    yield module, value, rest
        case ast.Call(func=ast.Name("list" | "tuple"), args=[items]):
            yield module, items, route
        case ast.Call():
            yield from _argument(program, module, node, route)
        case ast.Name():
            yield from _origins(program, module, node, route)


def _positional(
    program: Program, module: Module, items: list[ast.expr], index: int, route: Route
) -> Iterator[tuple[Module, ast.expr, Route]]:
    for position, item in enumerate(items[: index + 1]):
        if isinstance(item, ast.Starred):
            if position == len(items) - 1:
                yield module, item.value, ((INDEX, str(index - position)), *route)
            return
        if position == index:
            yield module, item, route


def _argument(
    program: Program, module: Module, call: ast.Call, route: Route
) -> Iterator[tuple[Module, ast.expr, Route]]:
    """The argument that becomes a field of a named tuple, a data class or a dict."""
    (edge, name), rest = route[0], route[1:]
    fields = _fields_of(program, module, call.func)
    if fields is None and syntax.last_name(call.func) not in ("dict", "SimpleNamespace"):
        return
    fields = fields or []
    field = fields[int(name)] if edge == INDEX and int(name) < len(fields) else name
    if keywords := [keyword.value for keyword in call.keywords if keyword.arg == field]:
        yield module, keywords[0], rest
    elif field in fields:
        yield from _positional(program, module, call.args, fields.index(field), rest)


def _fields_of(program: Program, module: Module, maker: ast.expr) -> list[str] | None:
    """The names of the fields of a named tuple, or of a class that has no constructor of its own."""
    made = program.names.value(module, maker)
    if isinstance(made, Scope) and isinstance(made.node, ast.ClassDef) and "__init__" not in made.bindings:
        return _annotated(made.node)
    for home, mention in program.mentions(module, maker) if syntax.last_name(maker) else ():
        if isinstance(getattr(mention, "ctx", None), ast.Store) and (fields := _listed(home.assigned(mention))):
            return fields
    return None


def _listed(definition: ast.AST | None) -> list[str]:
    """The fields in a call of `namedtuple`."""
    match definition:
        case ast.Call(func=function, args=[_, fields, *_]) if syntax.last_name(function) == "namedtuple":
            listed = getattr(fields, "elts", [fields])
            return " ".join(str(getattr(field, "value", "")) for field in listed).replace(",", " ").split()
    return []


def _annotated(definition: ast.ClassDef) -> list[str]:
    return [syntax.last_name(field.target) for field in definition.body if isinstance(field, ast.AnnAssign)]


def positions_of_field(program: Program, field: str) -> set[int]:
    """Where the program's named tuples have a field of that name."""
    tuples = [_listed(call) for _, call in program.calls("namedtuple")]
    classes = (definition for module in program.modules for definition in module.nodes(ast.ClassDef))
    tuples += [_annotated(one) for one in classes if "NamedTuple" in map(syntax.last_name, one.bases)]
    return {fields.index(field) for fields in tuples if field in fields}


def _origins(
    program: Program, module: Module, variable: ast.Name, route: Route
) -> Iterator[tuple[Module, ast.expr, Route]]:
    """What a variable is given: by an assignment, by `append`, or as a parameter by the calls of its function."""
    owner = module.scope(variable).owner_of(variable.id)
    for binding in owner.bindings[variable.id] if owner else ():
        if isinstance(binding, ast.arg) and owner:
            yield from _passed(program, owner, binding, route)
        elif (value := module.assigned(binding)) and getattr(value, "elts", True):
            yield module, value, route
    for use in module.same_variable(variable) if route[0][0] == ITEMS else ():
        for container, value, is_many in _additions(module.statement(use)):
            if container is use:
                yield module, value, route[not is_many :]


def _passed(
    program: Program, function: Scope, parameter: ast.arg, route: Route
) -> Iterator[tuple[Module, ast.expr, Route]]:
    definition = function.node
    if not isinstance(definition, ast.FunctionDef):
        return
    is_method = bool(function.parent and function.parent.is_class)
    positional = [*definition.args.posonlyargs, *definition.args.args][is_method:]
    for module, call in program.calls(definition.name):
        receiver = program.names.value(module, getattr(call.func, "value", None))
        if program.names.callee(module, call) is not function and isinstance(receiver, Instance | str):
            continue
        if parameter is definition.args.vararg and route[0][0] == INDEX:
            yield from _positional(program, module, call.args, len(positional) + int(route[0][1]), route[1:])
        elif keywords := [keyword.value for keyword in call.keywords if keyword.arg == parameter.arg]:
            yield module, keywords[0], route
        elif parameter in positional:
            yield from _positional(program, module, call.args, positional.index(parameter), route)


def _require_never_none(module: Module, node: ast.expr) -> None:
    """A method call on a variable would fail on a pass in which that is None."""
    if not isinstance(node, ast.Name):
        return
    tests = [parent.test for _, parent in module.around(node) if isinstance(parent, ast.If | ast.IfExp)]
    if any(syntax.last_name(part) == node.id for test in tests for part in ast.walk(test)):
        return
    for binding in (use for use in module.same_variable(node) if isinstance(use.ctx, ast.Store)):
        value = module.assigned(binding)
        choices = (value.body, value.orelse) if isinstance(value, ast.IfExp) else (value,)
        if any(isinstance(choice, ast.Constant) and choice.value is None for choice in choices):
            raise NoPatch(f"{node.id} may be None ({place(module, binding)}).")
