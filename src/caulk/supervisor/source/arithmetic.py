"""Evaluates terms over the numbers that a census saw. None of the program's code is run."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from caulk.supervisor.source import terms
from caulk.supervisor.source.heap import Heap
from caulk.supervisor.source.outline import is_empty
from caulk.supervisor.source.terms import CALL, CHOICE, FIELD, GLOBAL, ITEM, LOCAL, NAMED, Term

ENDLESS = 1e15  # the census's stand-in for infinity, as in native/census/walk.c

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
    "<<": lambda left, right: left * math.pow(2, right),
    ">>": lambda left, right: left // math.pow(2, right),
    ">": operator.gt,
    ">=": operator.ge,
    "==": lambda left, right: left == right or (math.isnan(left) and math.isnan(right)),
    "!=": lambda left, right: left != right and not (math.isnan(left) and math.isnan(right)),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "round": round,
    "abs": abs,
    "min": min,
    "max": max,
    "ceil": math.ceil,
    "floor": math.floor,
    "bool": lambda value: is_true(value),
}
_SAME_LENGTH = {"list", "tuple", "sorted", "reversed", "deque", "dict", "OrderedDict", "set", "iter"}
_VIEWS = {"items", "keys", "values", "copy"}


def is_true(value: float) -> bool:
    return value != 0 and not math.isnan(value)


@dataclass(frozen=True)
class Evaluator:
    """Gives a term's value, or None if that is not known. NaN stands for Python's None."""

    heap: Heap
    node: int
    is_container: Callable[[Term], bool]
    length: float | None = None  # to suppose for the container
    reads_changing: bool = False  # whether a variable that changes counts with its present value
    guess: float | None = None  # to suppose for a number that cannot be read

    def holds(self, test: Term) -> bool | None:
        value = self.value(test)
        return None if value is None else is_true(value)

    def value(self, term: Term) -> float | None:
        try:
            value = self._value(term)
        except (ArithmeticError, ValueError, TypeError):
            return None
        return None if value is None else float(value)

    def _value(self, term: Term) -> float | None:
        kind, parts = term.kind, term.parts
        if kind == terms.NUMBER:
            return term.value
        if kind == NAMED:
            value = self.value(parts[1])
            return self.value(parts[0]) if value is None and terms.value_of(term).kind in _OPAQUE else value
        if kind in (LOCAL, GLOBAL, FIELD, ITEM):
            return self._variable(term)
        if kind in _OPERATORS:
            if parts[0][:2] == (GLOBAL, "__name__"):
                return kind == "=="
            left, right = map(self.value, parts)
            return None if left is None or right is None else _OPERATORS[kind](left, right)
        if kind == "not":
            holds = self.holds(parts[0])
            return None if holds is None else not holds
        if kind in ("and", "or"):
            values = [self.value(part) for part in parts]
            deciding = (value for value in values if value is None or is_true(value) == (kind == "or"))
            return next(deciding, values[-1] if values else 1)
        if kind == CHOICE:
            holds = self.holds(parts[0])
            return None if holds is None else self.value(parts[1] if holds else parts[2])
        return self._call(term) if kind == CALL else None

    def _variable(self, term: Term) -> float | None:
        if term.kind == FIELD and term.name in ("inf", "maxsize") and term.parts[0].name in ("math", "np", "sys"):
            return ENDLESS
        if self.is_container(term):
            return self.length
        if not self.reads_changing and term in self.heap.program.changing:
            return None
        value = self.heap.value(term, self.node) if term.name else None
        return self.guess if value is None else value

    def _call(self, call: Term) -> float | None:
        if container := terms.measured(call):
            return self.length_of(container)
        if call.name == "float" and call.parts[-1][:2] == (terms.TEXT, "inf"):
            return ENDLESS
        arguments = [self.value(part) for part in call.parts[1:]]
        if call.name not in _FUNCTIONS or None in arguments:
            return self.guess
        return float(_FUNCTIONS[call.name](*arguments))

    def length_of(self, term: Term) -> float | None:
        """The number of items in the term's value."""
        inner = terms.value_of(term)
        if inner.kind not in (terms.SLICE, CHOICE) and self.is_container(term):
            return self.length
        kind, parts = inner.kind, inner.parts
        if is_empty(inner):
            return 0
        if kind == terms.DISPLAY:
            return len(parts)
        if kind == terms.SLICE:
            return self._slice_length(self.length_of(parts[0]), parts[1:])
        if kind == "+":
            left, right = map(self.length_of, parts)
            return None if left is None or right is None else left + right
        if kind == CHOICE:
            holds = self.holds(parts[0])
            return None if holds is None else self.length_of(parts[1] if holds else parts[2])
        return self._result_length(inner) if kind == CALL else None

    def _result_length(self, call: Term) -> float | None:
        receiver, *arguments = call.parts
        if call.name in _VIEWS and not arguments:
            return self.length_of(receiver)
        if call.name in _SAME_LENGTH and arguments:
            return self.length_of(arguments[0])
        if call.name == "range" and len(arguments) in (1, 2):
            count = self.value(arguments[0] if len(arguments) == 1 else terms.make("-", *arguments[::-1]))
            return None if count is None else max(count, 0)
        if call.name in ("sample", "nlargest", "nsmallest", "islice") and len(arguments) > 1:
            source, wanted = arguments[:2] if call.name in ("sample", "islice") else arguments[1::-1]
            wanted = wanted.parts[0] if wanted.kind == terms.KEYWORD else wanted
            bounds = arguments[1:3] if call.name == "islice" and len(arguments) > 2 else (terms.NONE, wanted)
            return self._slice_length(self.length_of(source), (*bounds, terms.NONE))
        return None

    def _slice_length(self, length: float | None, bounds: tuple[Term, ...]) -> float | None:
        values = [self.value(bound) for bound in bounds]
        if length is None or None in values:
            return None
        try:
            cut = slice(*(None if value is None or math.isnan(value) else int(value) for value in values))
            return len(range(int(length))[cut])
        except (ArithmeticError, ValueError):
            return None


# Values that cannot be computed, though the census may have seen the variable that holds them.
_OPAQUE = (CALL, ITEM, FIELD, LOCAL, terms.ONE_OF, terms.UNKNOWN, CHOICE)
