"""Expressions of the program in a small form that can be compared, substituted into and evaluated."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

# Kinds of term. An operator's kind is its symbol.
NUMBER, TEXT, UNKNOWN = "number", "text", "unknown"
LOCAL, GLOBAL, SELF = "local", "global", "self"
FIELD, ITEM, SLICE = "field", "item", "slice"  # parts: (owner), (container, key), (container, start, stop, step)
CALL, KEYWORD = "call", "keyword"  # parts: (receiver or NOTHING, *arguments), (value)
DISPLAY, FILTER = "display", "filter"  # [a, b], and [x for x in part if ...]
CHOICE = "choice"  # parts: (test, value if true, value if false)
NAMED = "named"  # parts: (variable, the value that it has here)
ONE_OF = "one of"  # a loop's variable, over these parts
VARIABLES = (LOCAL, GLOBAL, SELF)
CALLED = "()"  # the name of a CALL of its receiver itself

_LARGEST_TERM = 150  # parts; substitution can double a term at each statement
_LARGEST_NUMBER = 1e15  # as in native/census/walk.c
_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.And: "and", ast.Or: "or",
    ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.Is: "==", ast.IsNot: "!=", ast.In: "in",
}  # fmt: skip
_MIRRORED: dict[type, str] = {ast.Lt: ">", ast.LtE: ">="}


class Term(NamedTuple):
    kind: str
    name: str = ""
    parts: tuple["Term", ...] = ()
    scope: str = ""  # a local's function, a global's file, or the class of `self`
    value: float = 0.0  # of a NUMBER; NaN stands for None
    size: int = 1


NOTHING = Term(UNKNOWN)
NONE = Term(NUMBER, value=math.nan)


def make(kind: str, *parts: Term, name: str = "") -> Term:
    size = 1 + sum(part.size for part in parts)
    if size > _LARGEST_TERM:
        return parts[0] if kind == NAMED else NOTHING
    return Term(kind, name, parts, size=size)


def with_parts(term: Term, parts: list[Term]) -> Term:
    return term if all(map(operator.is_, parts, term.parts)) else make(term.kind, *parts, name=term.name)


def number(value: float) -> Term:
    return Term(NUMBER, value=float(max(-_LARGEST_NUMBER, min(value, _LARGEST_NUMBER))))


def length_of(container: Term) -> Term:
    return make(CALL, NOTHING, container, name="len")


def measured(term: Term) -> Term | None:
    """The container, if the term is its length."""
    return term.parts[1] if term.kind == CALL and term.name == "len" and len(term.parts) == 2 else None


def term_of(node: ast.AST | None, variable: Callable[[str], Term]) -> Term:
    """Converts an expression. `variable` gives the term for a name."""

    def convert(node: ast.AST | None) -> Term:
        match node:
            case None | ast.Constant(value=None):
                return NONE
            case ast.Constant(value=int() | float() as value):
                return number(value)
            case ast.Constant(value=str(text)):
                return Term(TEXT, text)
            case ast.Name():
                return variable(node.id)
            case ast.Attribute():
                return make(FIELD, convert(node.value), name=node.attr)
            case ast.Subscript(slice=ast.Slice() as cut):
                return make(SLICE, *map(convert, (node.value, cut.lower, cut.upper, cut.step)))
            case ast.Subscript():
                key = convert(node.slice)
                return make(ITEM, convert(node.value), key, name=key.name if key.kind == TEXT else "")
            case ast.Call():
                return call(node)
            case ast.BinOp():
                return make(_SYMBOLS.get(type(node.op), UNKNOWN), convert(node.left), convert(node.right))
            case ast.BoolOp():
                return make(_SYMBOLS[type(node.op)], *map(convert, node.values))
            case ast.UnaryOp(op=ast.USub()):
                return make("-", number(0), convert(node.operand))
            case ast.UnaryOp(op=ast.Not()):
                return make("not", convert(node.operand))
            case ast.Compare():
                sides = [convert(side) for side in (node.left, *node.comparators)]
                tests = [_comparison(*test) for test in zip(node.ops, sides, sides[1:], strict=False)]
                return tests[0] if len(tests) == 1 else make("and", *tests)
            case ast.IfExp():
                return make(CHOICE, *map(convert, (node.test, node.body, node.orelse)))
            case ast.NamedExpr() | ast.Await():
                return convert(node.value)
            case ast.List() | ast.Tuple() | ast.Set() if not any(isinstance(part, ast.Starred) for part in node.elts):
                return make(DISPLAY, *map(convert, node.elts))
            case ast.Dict():
                return make(DISPLAY, *map(convert, node.values), name="dict")
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                source = convert(node.generators[0].iter)
                element = node.value if isinstance(node, ast.DictComp) else node.elt
                if node.generators[0].ifs:
                    return make(FILTER, source)
                return make(CALL, NOTHING, source, make(KEYWORD, convert(element), name="each"), name="list")
        return NOTHING

    def call(node: ast.Call) -> Term:
        arguments = [convert(argument) for argument in node.args]
        arguments += [make(KEYWORD, convert(word.value), name=word.arg or "") for word in node.keywords]
        function = convert(node.func)
        if function.kind == NAMED and function.parts[1].kind in (FIELD, GLOBAL):  # add = items.append
            function = function.parts[1]
        elif function.kind == NAMED and function.parts[1].kind == CALL:  # due = Every(100)
            return make(CALL, function, *arguments, name=CALLED)
        receiver = function.parts[0] if function.kind == FIELD else NOTHING
        if function.name == "get" and arguments and arguments[0].kind == TEXT:
            return make(ITEM, receiver, arguments[0], name=arguments[0].name)
        if function.name == "getattr" and len(arguments) > 1 and arguments[1].kind == TEXT:
            return make(FIELD, arguments[0], name=arguments[1].name)
        if function.name == "__len__":
            return length_of(receiver)
        return make(CALL, receiver, *arguments, name=function.name)

    return convert(node)


def _comparison(comparison: ast.cmpop, left: Term, right: Term) -> Term:
    if type(comparison) in _MIRRORED:
        return make(_MIRRORED[type(comparison)], right, left)
    if isinstance(comparison, ast.NotIn):
        return make("not", make("in", left, right))
    return make(_SYMBOLS[type(comparison)], left, right)


def value_of(term: Term) -> Term:
    """The term behind the variables that stand for it."""
    while term.kind == NAMED:
        term = term.parts[1]
    return term


def plain(term: Term) -> Term:
    """The term with every variable replaced by its known value, so that two spellings compare equal."""
    term = value_of(term)
    return with_parts(term, [plain(part) for part in term.parts]) if term.parts else term


def spellings(term: Term) -> Iterator[Term]:
    """Each variable and expression that stands for the same object as the term."""
    if term.kind in (NAMED, ONE_OF):
        for part in term.parts:
            yield from spellings(part)
    else:
        yield term


def class_of(term: Term) -> str:
    """The class in whose method the term was `self`, or an empty string."""
    return next((spelling.scope for spelling in spellings(term) if spelling.kind == SELF), "")


def walk(term: Term) -> Iterator[Term]:
    waiting = [term]
    while waiting:
        yield (term := waiting.pop())
        waiting += term.parts


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    """The term with these values given to its variables."""
    if not term.parts:
        return make(NAMED, term, values[term]) if term in values else term
    if term.kind == NAMED:
        return with_parts(term, [term.parts[0], substitute(term.parts[1], values)])
    return with_parts(term, [substitute(part, values) for part in term.parts])


def alternatives(test: Term, holds: bool = True) -> list[tuple[Term, ...]]:
    """The ways in which a test can hold, or fail. Each is some simple conditions that are all true."""
    inner = value_of(test)
    if inner.kind == "not":
        return alternatives(inner.parts[0], not holds)
    if inner.kind in ("and", "or"):
        each = [alternatives(part, holds) for part in inner.parts]
        return combinations(each) if (inner.kind == "and") == holds else [way for ways in each for way in ways]
    if inner.kind in (">", ">="):
        return [(inner if holds else make(">=" if inner.kind == ">" else ">", *inner.parts[::-1]),)]
    if inner.kind in ("==", "!="):
        return [(inner if holds else make("!=" if inner.kind == "==" else "==", *inner.parts),)]
    return [(test if holds else make("not", test),)]


def combinations(each: list[list[tuple[Term, ...]]], most: int = 8) -> list[tuple[Term, ...]]:
    """The first few ways to take one alternative from each list."""
    ways: list[tuple[Term, ...]] = [()]
    for options in each:
        ways = [way + option for way in ways for option in options][:most]
    return ways
