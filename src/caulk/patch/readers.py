"""Adapts the code that reads a container, for when that holds plain numbers in place of tensors."""

import ast
import re
from collections.abc import Iterable, Iterator

from caulk.check import syntax
from caulk.check.module import Module
from caulk.diagnosis.verdict import KeptArrays
from caulk.patch.files import Edit, NoPatch
from caulk.patch.program import Program, Use, place
from caulk.patch.stores import EACH_ITEM, Route, Store, convert, positions_of_field
from caulk.record.census import ATTRIBUTE, INDEX, KEY

_LEAVING_ITEMS_ALONE = ("append", "appendleft", "extend", "insert", "clear", "keys")
_GIVING_AN_ITEM = ("get", "pop", "popleft", "setdefault")
_KEEPING_THE_ITEMS = ("list", "tuple", "reversed", "sorted")
_TAKING_NUMBERS = re.compile(r"float|int|bool|round|print|format|add_scalars?|log|record|info|debug")
_ON_THE_WAY_TO_A_NUMBER = ("detach", "cpu")


def keep_plain_numbers(program: Program, store: Store) -> list[Edit]:
    """Stores .item() or .tolist() of each tensor, and adapts the readers. Raises NoPatch if one needs a tensor."""
    if not store.holder:
        raise NoPatch("What reads them is not in sight.")
    edits: list[Edit] = []
    for arrays, value in store.values:
        edits += convert(program, store, value, arrays, "item" if is_one_number(arrays) else "tolist")
        route = tuple(EACH_ITEM[0] if store.is_mixed and step[0] == KEY else step for step in arrays.route)
        edits += _Readers(program, arrays).adapt(program.reads(store.module, store.holder), route)
    return edits


def is_one_number(arrays: KeptArrays) -> bool:
    return arrays.shape in ((), (1,))


class _Readers:
    def __init__(self, program: Program, arrays: KeptArrays) -> None:
        self._program, self._arrays = program, arrays
        self._seen: set[tuple[ast.AST, Route]] = set()

    def adapt(self, uses: Iterable[Use], route: Route) -> Iterator[Edit]:
        """The edits for expressions that have the numbers at `route` in their value."""
        for module, node in uses:
            if (node, route) not in self._seen:
                self._seen.add((node, route))
                yield from self._adapt(module, node, route)

    def _adapt(self, module: Module, node: ast.expr, route: Route) -> Iterator[Edit]:
        if not route and not is_one_number(self._arrays):
            raise _needs_a_tensor(module, node)
        match parent := module.parent(node):
            case ast.Expr() | ast.Compare() | ast.If() | ast.While() | ast.UnaryOp(op=ast.Not()) | ast.FormattedValue():
                return
            case ast.IfExp() if node is parent.test:
                return
            case ast.IfExp() | ast.BoolOp():
                yield from self.adapt([(module, parent)], route)
            case ast.Assign(targets=[ast.Name() as variable]):
                yield from self.adapt(self._program.reads(module, variable), route)
            case ast.ListComp() | ast.GeneratorExp():
                yield from self.adapt([(module, parent)], (*EACH_ITEM, *route))
            case _ if route:
                yield from self._container(module, node, route)
            case _:
                yield from self._number(module, node)

    def _container(self, module: Module, node: ast.expr, route: Route) -> Iterator[Edit]:
        (edge, name), rest = route[0], route[1:]
        match parent := module.parent(node):
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                return
            case ast.Subscript(slice=ast.Slice()):
                yield from self.adapt([(module, parent)], route)
            case ast.Subscript(slice=ast.Constant(key)) if edge in (KEY, INDEX) and str(key) != name:
                return
            case ast.Subscript():
                yield from self.adapt([(module, parent)], rest)
            case ast.Attribute() if isinstance(call := module.parent(parent), ast.Call) and call.func is parent:
                yield from self._method(module, call, route)
            case ast.Attribute() if edge == ATTRIBUTE:
                yield from self.adapt([(module, parent)] if parent.attr == name else [], rest)
            case ast.Attribute() if edge == INDEX and (indexes := positions_of_field(self._program, parent.attr)):
                yield from self.adapt([(module, parent)] if int(name) in indexes else [], rest)
            case ast.For(target=ast.Name() as item) | ast.comprehension(target=ast.Name() as item):
                yield from self.adapt(self._program.reads_in_loop(module, item), rest)
            case ast.Call(args=[first, *_]) if first is node:
                yield from self._function(module, parent, route)
            case _:
                raise _needs_a_tensor(module, node)

    def _method(self, module: Module, call: ast.Call, route: Route) -> Iterator[Edit]:
        method = syntax.last_name(call.func)
        if method in _GIVING_AN_ITEM:
            yield from self.adapt([(module, call)], route[1:])
        elif method == "values":
            yield from self.adapt([(module, call)], (*EACH_ITEM, *route[1:]))
        elif method not in _LEAVING_ITEMS_ALONE:
            raise _needs_a_tensor(module, call)

    def _function(self, module: Module, call: ast.Call, route: Route) -> Iterator[Edit]:
        builtin = call.func.id if isinstance(call.func, ast.Name) else ""
        dotted = self._program.names.dotted(module, call.func)
        if builtin in _KEEPING_THE_ITEMS:
            yield from self.adapt([(module, call)], route)
        elif builtin in ("sum", "min", "max") and len(route) == 1:
            yield from self.adapt([(module, call)], ())
        elif dotted in ("torch.stack", "torch.cat") and len(route) == 1 and _has_one(call):
            yield from self._joining(module, call, dotted == "torch.stack")
        elif builtin not in ("len", "bool", "print") and dotted != "torch.tensor" and not dotted.startswith("numpy."):
            raise _needs_a_tensor(module, call)

    def _joining(self, module: Module, call: ast.Call, is_stack: bool) -> Iterator[Edit]:
        """Builds the same tensor from the numbers."""
        if not isinstance(call.func, ast.Attribute) or (is_stack and self._arrays.shape == (1,)):
            raise _needs_a_tensor(module, call)
        file = self._program.file(module)
        torch, dtype = file.source(call.func.value), self._arrays.dtype
        before, after = ("", "") if is_stack or is_one_number(self._arrays) else ("sum(", ", [])")
        yield from file.replace(call.func, f"{torch}.tensor")
        yield from file.wrap(call.args[0], before, after + ("" if dtype == "float32" else f", dtype={torch}.{dtype}"))

    def _number(self, module: Module, node: ast.expr) -> Iterator[Edit]:
        match parent := module.parent(node):
            case ast.BinOp() | ast.UnaryOp() | ast.Call(func=ast.Name("abs")):
                yield from self.adapt([(module, parent)], ())
            case ast.Attribute() if (whole := _conversion(module, node)) and _is_plain(module, node):
                file = self._program.file(module)
                closing = file.text[file.span(node)[1] : file.span(parent)[1]].rpartition(".")[0].rstrip()
                yield Edit(file, file.span(node)[1] + len(closing), file.span(whole)[1], "")
            case ast.Call() if _TAKING_NUMBERS.fullmatch(syntax.last_name(parent.func)):
                return
            case ast.Dict() | ast.keyword() if isinstance(call := module.parent(parent), ast.Call):
                if not _TAKING_NUMBERS.fullmatch(syntax.last_name(call.func)):
                    raise _needs_a_tensor(module, node)
            case _:
                raise _needs_a_tensor(module, node)


def _has_one(call: ast.Call) -> bool:
    return len(call.args) == 1 and not call.keywords


def _is_plain(module: Module, node: ast.expr) -> bool:
    """Whether no other tensor can have a part in the value, so that it is now a number."""
    match node:
        case ast.BinOp(left=left, right=right):
            sides = [_is_a_count(left), _is_a_count(right)]
            return any(sides) and _is_plain(module, right if sides[0] else left)
    return True


def _is_a_count(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or syntax.last_name(getattr(node, "func", None)) == "len"


def _conversion(module: Module, node: ast.expr) -> ast.Call | None:
    """The whole of `node.item()` or `node.detach().cpu().item()`."""
    method = module.parent(node)
    if not isinstance(method, ast.Attribute) or not isinstance(call := module.parent(method), ast.Call):
        return None
    if method.attr in _ON_THE_WAY_TO_A_NUMBER:
        return _conversion(module, call)
    return call if method.attr == "item" else None


def _needs_a_tensor(module: Module, node: ast.expr) -> NoPatch:
    return NoPatch(f"{place(module, node)} reads them as tensors.")
