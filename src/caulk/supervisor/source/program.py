"""What the files that were read say together: who calls whom, what class a variable has, and what changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from caulk.supervisor.source import terms
from caulk.supervisor.source.outline import CONSTRUCTORS, TOP_LEVEL, Assignment, Context, Function, Outline
from caulk.supervisor.source.terms import CALL, FIELD, GLOBAL, ITEM, LOCAL, NOTHING, Term, make, value_of

_DEEPEST_EXPANSION = 3
_PROPAGATIONS = 3  # assignments through which a property of a variable is followed
_FIRST_FLAG = 2  # the index of `done` or `terminated` in a step's result
_FLAG_KEYS = {"done", "dones", "terminated", "truncated", "final_info", "final_observation", "is_last"}
PLAIN_BASES = {"object", "ABC", "Generic", "Protocol"}
_UPDATES = {"+", "-", "*", "%", "<<", CALL, terms.CHOICE}
_ARITHMETIC = {"int", "float", "max", "min", "round", "ceil", "floor", "sqrt", "log", "log2", "exp", "pow", "clip"}
_SIZES = {"len", "sum", "nbytes", "getsizeof", "numel", "qsize"}


class Variables:
    """A set of variables and attributes. An attribute of `self` stands for that of its own and related classes."""

    def __init__(self, program: "Program") -> None:
        self._program = program
        self._scopes: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, term: Term) -> None:
        if term.name:
            self._scopes[_key(term)].add(_scope(term))

    def __contains__(self, term: Term) -> bool:
        scopes, scope = self._scopes.get(_key(term)), _scope(term)
        if not scopes or term.kind == LOCAL:
            return scope in (scopes or ())
        if "" in scopes or term.kind != FIELD:
            return "" in scopes
        if scope:
            return any(self._program.are_related(scope, other) for other in scopes)
        return any(self._program.may_be_a(term.parts[0], other) for other in scopes)


def _key(term: Term) -> tuple[str, str]:
    return FIELD if term.kind == ITEM else term.kind, term.name


def _scope(term: Term) -> str:
    return term.scope if term.kind == LOCAL else terms.class_of(term.parts[0]) if term.kind == FIELD else ""


class Program:
    def __init__(self, users: Sequence[Outline] = (), libraries: Sequence[Outline] = ()) -> None:
        self.functions: list[Function] = []
        self.bases: dict[str, list[str]] = {}
        self.passed = {name for outline in users for name in outline.passed}
        self._user_classes = {name for outline in users for name in outline.bases} | PLAIN_BASES
        for outline in (*libraries, *users):
            self.functions += outline.functions
            self.bases |= outline.bases
        self._named: dict[str, list[Function]] = defaultdict(list)
        self._calls: dict[str, list[tuple[Function, Term, Context]]] = defaultdict(list)
        self._assigned: dict[tuple[str, str], list[tuple[Function, Assignment]]] = defaultdict(list)
        self._expanded: dict[tuple[Term, str, int], Term] = {}
        self._makers: dict[Term, set[str] | None] = {}
        self._given: dict[tuple[str, str], list[tuple[Function, Term]]] = {}
        self._ancestors: dict[str, set[str]] = {}
        for function in self.functions:
            self._named[function.name].append(function)
            for call, context, _ in function.calls:
                self._calls[call.name].append((function, call, context))
            for assignment in function.assignments:
                self._assigned[_key(assignment.target)].append((function, assignment))
        self.changing, self._counters, self._flags = Variables(self), Variables(self), Variables(self)
        self._sort_variables()

    def _sort_variables(self) -> None:
        repeated = [
            (target, self.expand(value, function, 1) if value.kind == CALL and value.name in self._named else value)
            for function in self.functions
            for target, value, _, is_setup, *_ in function.assignments
            if not is_setup
        ]
        for target, value in repeated:
            self.changing.add(target)
            if value.kind in _UPDATES and terms.plain(target) in terms.walk(terms.plain(value)):
                self._counters.add(target)
        for _ in range(_PROPAGATIONS):
            for target, value in repeated:
                if self.is_running_count(value):
                    self._counters.add(target)
                elif self.is_step_flag(value):
                    self._flags.add(target)

    def is_running_count(self, term: Term) -> bool:
        """Whether the term is computed from a counter or a size, so that it may rise as the program runs."""
        term = value_of(term)
        if term.kind in (CALL, FIELD) and term.name in _SIZES:
            return True
        if term.kind in (LOCAL, GLOBAL, FIELD, ITEM):
            return term in self._counters
        if term.kind == CALL and term.name not in _ARITHMETIC:
            return False
        return any(map(self.is_running_count, term.parts))

    def is_step_flag(self, term: Term) -> bool:
        """Whether the term comes from the part of a step's result that tells of an episode's end."""
        term = value_of(term)
        if term in self._flags or (term.kind in (ITEM, terms.TEXT) and term.name in _FLAG_KEYS):
            return True
        if term.kind in (ITEM, terms.SLICE) and value_of(term.parts[0]).kind == CALL and not term.name:
            if term.parts[1].kind == terms.NUMBER:
                return term.parts[1].value >= _FIRST_FLAG
        if term.kind in (FIELD, CALL) and term.parts and value_of(term.parts[0])[:2] == (CALL, "step"):
            return True
        if term.kind == CALL and term.name not in ("any", "all", "bool", "item", "logical_or", "values", "get"):
            return False
        return term.kind not in (">", ">=", "==", "!=", "not") and any(map(self.is_step_flag, term.parts))

    def assignments_named(self, term: Term) -> list[tuple[Function, Assignment]]:
        """The assignments to any variable or attribute of the term's sort and name, in whatever function or class."""
        return self._assigned.get(_key(term), []) if term.name else []

    def assignments_to(self, term: Term) -> list[tuple[Function, Assignment]]:
        """The assignments that may be to this variable or attribute."""
        found, scope = self.assignments_named(term), _scope(term)
        if term.kind == LOCAL:
            return [(function, each) for function, each in found if each.target == term]
        return [
            (function, each)
            for function, each in found
            if not scope or not _scope(each.target) or self.are_related(scope, _scope(each.target))
        ]

    def defines(self, file: str, name: str) -> bool:
        """Whether the file's top level assigns to this name."""
        assignments = self.assignments_to(Term(GLOBAL, name))
        return any(function.file == file and function.name == TOP_LEVEL for function, _ in assignments)

    def ancestors(self, name: str) -> set[str]:
        """A class and its bases, as far as they were read."""
        if name not in self._ancestors:
            self._ancestors[name] = {name}
            self._ancestors[name] = {name}.union(*map(self.ancestors, self.bases.get(name, ())))
        return self._ancestors[name]

    def are_related(self, one: str, other: str) -> bool:
        return one in self.ancestors(other) or other in self.ancestors(one)

    def is_users_class(self, name: str) -> bool:
        return name in self._user_classes - PLAIN_BASES

    def is_of_library(self, name: str) -> bool:
        """Whether the class is a library's, or is derived from one."""
        return not self.ancestors(name) <= self._user_classes

    def method(self, owner: str, name: str) -> Function | None:
        found = [function for function in self._named.get(name, ()) if function.owner in self.ancestors(owner)]
        return max(found, key=lambda function: len(self.ancestors(function.owner)), default=None)

    def makers(self, term: Term) -> set[str] | None:
        """The classes or library functions that make the term's object, or None if it may come from elsewhere."""
        term = value_of(term)
        if term not in self._makers:
            self._makers[term] = None  # the answer if it depends on itself
            self._makers[term] = self._find_makers(term)
        return self._makers[term]

    def _find_makers(self, term: Term) -> set[str] | None:
        if term.kind == terms.DISPLAY or (term.kind == CALL and term.name not in self._named):
            return None if term.name in ("super", "deepcopy", "copy", "load", "cls") else {term.name}
        if term.kind == CALL:
            values = [function.result for function in self._named[term.name]]
        elif term.kind == LOCAL and not self.assignments_to(term):
            functions = [function for function in self._named.get(term.scope, ()) if term in function.parameters]
            values = [each.get(term, NOTHING) for function in functions for _, each, _ in self.callers(function)]
        elif given := self.given_to_constructor(term):
            values = [value for _, value in given]
        else:
            values = [each.value for _, each in self.assignments_to(term) if each.value != terms.NONE]
        found = [self.makers(value) for value in values if value != term]
        return None if None in found else {name for names in found for name in names or ()} or None

    def given_to_constructor(self, term: Term) -> list[tuple[Function, Term]]:
        """The callers' terms for what a constructor stores in this attribute."""
        if term.kind != FIELD:
            return []
        key = term.name, _scope(term)
        if key not in self._given:
            self._given[key] = []
            self._given[key] = [
                (caller, values[assignment.value])
                for function, assignment in self.assignments_to(term)
                if function.name in CONSTRUCTORS and assignment.value in function.parameters
                for caller, values, _ in self.callers(function)
                if assignment.value in values
            ]
        return self._given[key]

    def is_made_for(self, term: Term) -> bool:
        """Whether each assignment to the variable calls a class, so that it is no other variable's object."""
        values = [each.value for _, each in self.assignments_to(term)]
        return bool(values) and all(value.kind == CALL and value.name in self.bases for value in values)

    def may_be_a(self, term: Term, owner: str) -> bool:
        """Whether the term's object may be of that class."""
        if value_of(term).kind == terms.SELF:
            return self.are_related(value_of(term).scope, owner)
        makers = self.makers(term)
        if makers is None:
            return True
        return any(
            owner in self.ancestors(maker) if maker in self.bases else self.is_of_library(owner) for maker in makers
        )

    def callers(self, function: Function) -> Iterator[tuple[Function, dict[Term, Term], Context]]:
        """Each call that may be of the function: the caller, the parameters' values, and where in the caller it is."""
        is_constructor = function.name in CONSTRUCTORS
        names = [name for name in self.bases if function.owner in self.ancestors(name)] if is_constructor else []
        for name in (*names, function.name):
            for caller, call, context in self._calls.get(name, ()):
                if name in names or self._may_call(caller, call, function):
                    yield caller, _arguments(function, call, caller), context

    def _may_call(self, caller: Function, call: Term, function: Function) -> bool:
        receiver = call.parts[0]
        if not function.owner:
            if receiver == NOTHING:  # a file's own function hides another's of the same name
                files = {other.file for other in self._named[call.name] if not other.owner}
                return function.file == caller.file or caller.file not in files
            return receiver.kind in (GLOBAL, FIELD) and not self.assignments_to(receiver)  # a module
        if receiver[:2] == (CALL, "super"):
            return function.owner in self.ancestors(caller.owner) - {caller.owner}
        if receiver.kind == terms.SELF and function.owner in self.ancestors(receiver.scope):
            return self.method(receiver.scope, function.name) is function
        return receiver != NOTHING and self.may_be_a(receiver, function.owner)

    def expand(self, term: Term, caller: Function, depth: int = _DEEPEST_EXPANSION) -> Term:
        """The term with the program's functions and properties replaced by what they return."""
        if not term.parts:
            return term
        key = term, caller.file, depth
        if key not in self._expanded:
            parts = [self.expand(part, caller, depth) for part in term.parts]
            self._expanded[key] = self._result_of(terms.with_parts(term, parts), caller, depth) if depth else term
        return self._expanded[key]

    def _result_of(self, term: Term, caller: Function, depth: int) -> Term:
        call = term
        if container := terms.measured(term):
            if not terms.class_of(container) and not (self.makers(container) or set()) & self.bases.keys():
                return term
            call = make(CALL, container, name="__len__")
        elif term.kind not in (CALL, FIELD):
            return term
        found = [
            function
            for function in self._named.get(call.name, ())
            if function.is_property == (term.kind == FIELD) and self._may_call(caller, call, function)
        ]
        if len(found) != 1 or found[0].result == NOTHING or self.is_step_flag(term) or call.name == "step":
            return term
        result = terms.substitute(found[0].result, _arguments(found[0], call, caller))
        return self.expand(result, found[0], depth - 1)


def _arguments(function: Function, call: Term, caller: Function) -> dict[Term, Term]:
    receiver, *given = call.parts
    keywords = {part.name: part.parts[0] for part in given if part.kind == terms.KEYWORD}
    positional = [part for part in given if part.kind != terms.KEYWORD]
    may_be_unpacked = "" in keywords or NOTHING in positional
    values = {} if may_be_unpacked else dict(function.defaults)
    values |= zip(function.parameters, positional, strict=False)
    values |= {parameter: keywords[parameter.name] for parameter in function.parameters if parameter.name in keywords}
    if receiver[:2] == (CALL, "super"):
        receiver = caller.receiver or NOTHING
    if function.receiver and receiver not in (NOTHING, function.receiver):
        values[function.receiver] = receiver
    return values
