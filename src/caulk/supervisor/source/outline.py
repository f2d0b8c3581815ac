"""Reads one file for what its functions do to containers, whom they call, and which variables change as it runs."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from caulk.supervisor.source import terms
from caulk.supervisor.source.terms import CALL, DISPLAY, FIELD, ITEM, NAMED, NOTHING, SLICE, Term, make, value_of

# What a change does. Its `amount` is, in this order: the number of items, the number of items, the container's new
# value, the key, and the slice.
ADD, REMOVE, REPLACE, STORE, DELETE = "add", "remove", "replace", "store", "delete"
TOP_LEVEL = "<module>"
CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__setstate__")

_ADDS_ONE = {"append", "appendleft", "add", "insert", "setdefault", "heappush", "insort", "__setitem__"}
_ADDS_MANY = {"extend", "extendleft", "update"}
_REMOVES_ONE = {"pop", "popleft", "popitem", "remove", "discard", "heappop", "__delitem__"}
_TAKE_THE_CONTAINER = {"heappush", "heappop", "insort"}
_COUNTING = {"range", "trange", "count", "enumerate"}
_PLAIN_DECORATORS = {"staticmethod", "classmethod", "property", "no_grad", "inference_mode", "override"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_ONE = terms.number(1)


class Loop(NamedTuple):
    file: str
    line: int
    test: Term  # of a `while`
    source: Term  # of a `for`
    variables: frozenset[Term]


class Context(NamedTuple):
    """The tests that hold where a statement runs, and the loops around it, outermost first."""

    tests: tuple[Term, ...] = ()
    loops: tuple[Loop, ...] = ()

    def given(self, *tests: Term) -> "Context":
        return Context((*self.tests, *tests), self.loops)


class Change(NamedTuple):
    action: str
    container: Term
    amount: Term
    context: Context
    line: int
    rebinds: bool = False  # so other names for the container keep the old one
    method: str = ""  # that makes the change, unless the container's class has its own


class Assignment(NamedTuple):
    target: Term
    value: Term
    context: Context
    is_setup: bool  # it runs once for its variable
    line: int
    is_update: bool = False  # the new value is made from the old one


class Call(NamedTuple):
    term: Term
    context: Context
    line: int


@dataclass(eq=False)
class Function:
    """A function, a method, or a file's top level."""

    name: str
    file: str
    owner: str = ""  # its class
    receiver: Term | None = None  # `self`
    parameters: list[Term] = field(default_factory=list)
    defaults: dict[Term, Term] = field(default_factory=dict)
    is_property: bool = False
    is_registered: bool = False  # by a decorator that may call it
    result: Term = NOTHING
    exits: list[Term] = field(default_factory=list)  # the tests on which its outermost loops end
    changes: list[Change] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)


@dataclass
class Outline:
    functions: list[Function] = field(default_factory=list)
    bases: dict[str, list[str]] = field(default_factory=dict)  # of each class
    passed: set[str] = field(default_factory=set)  # names handed on as values, as a callback's is
    imported: dict[str, str] = field(default_factory=dict)  # the first name of what was imported under another


def outline_of(tree: ast.Module, file: str) -> Outline:
    outline = Outline()
    _Reader(outline, Function(TOP_LEVEL, file), {}, set()).read(tree.body)
    return outline


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Call | ast.Subscript):
        return _last_name(node.func if isinstance(node, ast.Call) else node.value)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """The nodes under these, without what nested functions and classes contain."""
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, _DEFINITIONS):
            waiting += ast.iter_child_nodes(node)


def _assigned(nodes: Iterator[ast.AST] | list[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


class _Reader:
    """Goes through one function's statements in order, keeping the values that its variables are known to have."""

    def __init__(self, outline: Outline, function: Function, variables: dict[str, Term], own: set[str]) -> None:
        """`variables` has the locals of this function and those around it, and `own` the names of its own."""
        self._outline, self._function, self._variables = outline, function, variables
        self._changes, self._own = function.changes, own
        self._known: dict[str, Term] = {}
        self._results: list[tuple[Context, Term]] = []
        outline.functions.append(function)

    def read(self, body: list[ast.stmt]) -> None:
        self._block(body, Context())
        result = NOTHING
        for index, (context, value) in enumerate(reversed(self._results)):
            if context.loops:
                return
            result = make(terms.CHOICE, make("and", *context.tests), value, result) if index else value
        self._function.result = result

    def _variable(self, name: str) -> Term:
        original = self._outline.imported.get(name, name)
        return self._variables.get(name) or Term(terms.GLOBAL, original, scope=self._function.file)

    def _current(self, name: str) -> Term:
        variable = self._variable(name)
        return make(NAMED, variable, self._known[name]) if name in self._known else variable

    def _term(self, node: ast.AST | None) -> Term:
        return terms.term_of(node, self._current)

    def _block(self, statements: list[ast.stmt], context: Context) -> Context | None:
        """Reads statements. Returns the context after them, or None if they always jump away."""
        for statement in statements:
            after = self._statement(statement, context)
            if after is None:
                return None
            context = after
        return context

    def _statement(self, node: ast.stmt, context: Context) -> Context | None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(node, "")
            case ast.ClassDef():
                self._outline.bases[node.name] = [_last_name(base) for base in node.bases]
                for part in node.body:
                    if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef):
                        self._define(part, node.name)
            case ast.ImportFrom():
                self._outline.imported |= {alias.asname: alias.name for alias in node.names if alias.asname}
            case ast.If():
                return self._branch(node, context)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node, context)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self._expression(item.context_expr, context)
                return self._block(node.body, context)
            case ast.Try():
                self._block([*node.body, *node.orelse], context)
                for handler in node.handlers:
                    self._uncertain(handler.body, context)
                self._block(node.finalbody, context)
            case ast.Match():
                for case in node.cases:
                    self._uncertain(case.body, context)
            case _:
                return self._simple(node, context)
        return context

    def _simple(self, node: ast.stmt, context: Context) -> Context | None:
        self._expression(node, context)
        match node:
            case ast.Assign():
                value = self._term(node.value)
                for target in node.targets:
                    self._assign(target, value, context)
            case ast.AnnAssign(value=ast.expr()):
                self._assign(node.target, self._term(node.value), context)
            case ast.AugAssign():
                self._assign(node.target, self._term(ast.BinOp(node.target, node.op, node.value)), context, True)
            case ast.Delete():
                for removed in map(self._term, node.targets):
                    if removed.kind == SLICE:
                        self._changes.append(Change(DELETE, removed.parts[0], removed, context, node.lineno))
                    elif removed.kind == ITEM:
                        self._changes.append(Change(REMOVE, removed.parts[0], _ONE, context, node.lineno))
            case ast.Return():
                self._results.append((context, self._term(node.value)))
        if isinstance(node, ast.Break | ast.Return) and len(context.loops) == 1:
            self._function.exits += context.tests[-1:]
        return None if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue) else context

    def _uncertain(self, body: list[ast.stmt], context: Context) -> None:
        self._block(body, context.given(Term(terms.UNKNOWN, f"line {body[0].lineno}")))
        self._forget(_assigned(_own_nodes(*body)))

    def _forget(self, names: set[str]) -> None:
        self._known = {name: value for name, value in self._known.items() if name not in names}

    def _branch(self, node: ast.If, context: Context) -> Context | None:
        self._expression(node.test, context)
        test, before = self._term(node.test), dict(self._known)
        after_body = self._block(node.body, context.given(test))
        in_body, self._known = self._known, before
        after_else = self._block(node.orelse, context.given(make("not", test)))
        if after_body is None:
            return context if after_else and isinstance(node.body[-1], ast.Raise) else after_else
        if after_else is None:
            self._known = in_body
            return after_body
        for name in {*in_body, *self._known}:
            if in_body.get(name) is not self._known.get(name):
                values = (known.get(name, self._variable(name)) for known in (in_body, self._known))
                self._known[name] = make(terms.CHOICE, test, *values)
        return context

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, context: Context) -> None:
        file, changed = self._function.file, _assigned(_own_nodes(node))
        source = NOTHING if isinstance(node, ast.While) else self._term(node.iter)
        self._forget(changed)
        if isinstance(node, ast.While):
            self._expression(node.test, context)
            loop = Loop(file, node.lineno, self._term(node.test), NOTHING, frozenset())
            if not context.loops:
                self._function.exits.append(make("not", loop.test))
        else:
            self._expression(node.iter, context)
            variables = frozenset(map(self._variable, _assigned(_own_nodes(node.target))))
            loop = Loop(file, node.lineno, NOTHING, source, variables)
            self._iterate(node.target, source, context)
        self._block(node.body, Context(context.tests, (*context.loops, loop)))
        self._forget(changed)
        self._block(node.orelse, context)

    def _iterate(self, target: ast.expr, source: Term, context: Context) -> None:
        """Gives a loop's variables their values."""
        inner = value_of(source)
        called = inner.name if inner.kind == CALL else ""
        if called in ("tqdm", "list", "sorted", "reversed") and len(inner.parts) > 1:
            self._iterate(target, inner.parts[1], context)
        elif isinstance(target, ast.Tuple):
            sources = {
                "zip": inner.parts[1:],
                "items": (make(CALL, *inner.parts[:1], name="keys"), *inner.parts[:1]),
                "enumerate": (make(CALL, NOTHING, name="count"), *inner.parts[1:2]),
            }.get(called, ())
            for index, part in enumerate(target.elts):
                self._iterate(part, sources[index] if index < len(sources) else NOTHING, context)
        elif isinstance(target, ast.Name):
            variable = self._variable(target.id)
            value = make("+", variable, _ONE) if called in _COUNTING else NOTHING
            self._function.assignments.append(Assignment(variable, value, context, False, target.lineno))
            if inner.kind == DISPLAY:
                self._known[target.id] = make(terms.ONE_OF, *inner.parts)
            elif called not in _COUNTING and source != NOTHING:
                self._known[target.id] = make(ITEM, inner.parts[0] if called == "values" else source, NOTHING)

    def _assign(self, node: ast.expr, value: Term, context: Context, in_place: bool = False) -> None:
        if isinstance(node, ast.Tuple | ast.List):
            is_paired = value.kind == DISPLAY and len(value.parts) == len(node.elts)
            for index, part in enumerate(node.elts):
                self._assign(part, value.parts[index] if is_paired else make(ITEM, value, terms.number(index)), context)
            return
        target = self._variable(node.id) if isinstance(node, ast.Name) else self._term(node)
        if target.kind == SLICE:
            if target.parts[1:] == (terms.NONE,) * 3:
                self._changes.append(Change(REPLACE, target.parts[0], value, context, node.lineno))
            elif is_empty(value):
                self._changes.append(Change(DELETE, target.parts[0], target, context, node.lineno))
            return
        if target.kind == ITEM and not in_place:
            self._changes.append(
                Change(STORE, target.parts[0], target.parts[1], context, node.lineno, method="__setitem__")
            )
        is_own = isinstance(node, ast.Name) and node.id in self._own
        old = terms.plain(target)
        is_derived = old in terms.walk(terms.plain(value)) or (is_own and target in terms.walk(value))
        is_setup = self._is_setup(target, is_own, context)
        self._function.assignments.append(Assignment(target, value, context, is_setup, node.lineno, is_derived))
        if value.kind == "+" and is_derived and value_of(value.parts[1]).kind != terms.NUMBER:
            self._changes.append(
                Change(
                    ADD, self._term(node) if in_place else target, terms.length_of(value.parts[1]), context, node.lineno
                )
            )
        if not in_place and (is_derived or is_empty(value)):
            self._changes.append(Change(REPLACE, target, value, context, node.lineno, rebinds=True))
        if isinstance(node, ast.Name):
            is_temporary = is_own or (self._function.name == TOP_LEVEL and bool(context.loops))
            is_formula = value.kind not in (DISPLAY, terms.UNKNOWN) and not is_empty(value)
            if is_temporary and is_formula and not (is_derived and context.loops):
                self._known[node.id] = value
            else:
                self._known.pop(node.id, None)

    def _is_setup(self, target: Term, is_own: bool, context: Context) -> bool:
        if context.loops:
            return False
        if is_own or self._function.name in (TOP_LEVEL, *CONSTRUCTORS):
            return True
        # An object that this function made, such as its parsed arguments.
        return target.kind in (FIELD, ITEM) and value_of(target.parts[0]).kind == CALL

    def _expression(self, node: ast.AST, context: Context) -> None:
        """Notes the calls in an expression or a simple statement."""
        if isinstance(node, ast.IfExp):
            test = self._term(node.test)
            self._expression(node.test, context)
            self._expression(node.body, context.given(test))
            self._expression(node.orelse, context.given(make("not", test)))
            return
        if isinstance(node, ast.BoolOp):
            for operand in node.values:
                self._expression(operand, context)
                test = self._term(operand)
                context = context.given(test if isinstance(node.op, ast.And) else make("not", test))
            return
        if isinstance(node, ast.Lambda):
            self._outline.passed |= {_last_name(part) for part in ast.walk(node.body) if isinstance(part, ast.Call)}
            return
        if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            loop = Loop(self._function.file, node.lineno, NOTHING, self._term(node.generators[0].iter), frozenset())
            context = Context(context.tests, (*context.loops, loop))
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Name | ast.Attribute) and isinstance(child.ctx, ast.Load):
                if isinstance(node, ast.keyword | ast.Assign | ast.Return | ast.List | ast.Tuple | ast.Dict) or (
                    isinstance(node, ast.Call) and child is not node.func
                ):
                    self._outline.passed.add(_last_name(child))
            if not isinstance(child, ast.Name | ast.Constant | ast.expr_context):
                self._expression(child, context)
        if isinstance(node, ast.NamedExpr):
            self._assign(node.target, self._term(node.value), context)
        elif isinstance(node, ast.Call):
            self._call(node, context)

    def _call(self, node: ast.Call, context: Context) -> None:
        call = self._term(node)
        if call.kind != CALL:
            return
        self._function.calls.append(Call(call, context, node.lineno))
        container = call.parts[1] if call.name in _TAKE_THE_CONTAINER and node.args else call.parts[0]
        method = call.name
        if container[:2] == (CALL, "super") and self._function.receiver:
            container, method = self._function.receiver, ""
        if call.name in _ADDS_ONE:
            action, amount = ADD, _ONE
        elif call.name in _ADDS_MANY:
            action, amount = ADD, terms.length_of(call.parts[-1])
        elif call.name in _REMOVES_ONE:
            action, amount = REMOVE, _ONE
        elif call.name == "clear":
            action, amount = REPLACE, make(DISPLAY)
        else:
            return
        self._changes.append(Change(action, container, amount, context, node.lineno, method=method))

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef, owner: str) -> None:
        decorators = {_last_name(decorator) for decorator in node.decorator_list}
        function = Function(node.name, self._function.file, owner, is_property="property" in decorators)
        function.is_registered = not decorators <= _PLAIN_DECORATORS
        positional = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
        names = positional + [argument.arg for argument in node.args.kwonlyargs]
        nodes = list(_own_nodes(*node.body))
        outer = {name for part in nodes if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names}
        own = {*names, *_assigned(nodes)} - outer
        variables = self._variables | {name: Term(terms.LOCAL, name, scope=node.name) for name in own}
        if owner and positional and "staticmethod" not in decorators:
            function.receiver = variables[names.pop(0)] = Term(terms.SELF, scope=owner)
        function.parameters = [variables[name] for name in names if name in own]
        defaults = [*zip(positional[::-1], node.args.defaults[::-1], strict=False)]
        for argument, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
            if default:
                defaults.append((argument.arg, default))
        function.defaults = {variables[name]: self._term(default) for name, default in defaults if name in own}
        _Reader(self._outline, function, variables, own).read(node.body)


def is_empty(value: Term) -> bool:
    """Whether the term makes a new container with nothing in it, or a table of such containers."""
    value = value_of(value)
    if value.kind == DISPLAY:
        return all(map(is_empty, value.parts))
    if value.kind != CALL:
        return False
    given = [part for part in value.parts[1:] if part.kind != terms.KEYWORD]
    each = [part.parts[0] for part in value.parts[1:] if part.kind == terms.KEYWORD and part.name != "maxlen"]
    if value.name in ("list", "dict", "set", "deque", "OrderedDict"):
        return all(map(is_empty, each or given))
    return value.name == "defaultdict" and len(given) <= 1
