"""Follows each change of a container up through the calls that lead to it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from caulk.supervisor.source import terms
from caulk.supervisor.source.outline import CONSTRUCTORS, TOP_LEVEL, Change, Context, Function, Loop
from caulk.supervisor.source.program import Program
from caulk.supervisor.source.terms import FIELD, ITEM, LOCAL, SELF, Term

_LONGEST_ROUTE = 8  # functions
_MOST_ROUTES = 24  # to one change
_DEEPEST_HELPER = 4
_ENDINGS = ("close", "__del__", "__exit__")
# Methods that a library calls on the classes derived from its own.
_HOOKS = re.compile(r"_?(step|reset)(_wait|_async)?|_?on_\w+|forward|observation|action|reward|render|run")


class Route(NamedTuple):
    """One way in which the program comes to a change, in the terms of the outermost function."""

    change: Change
    functions: tuple[Function, ...]  # from the one that has the change outwards
    peers: tuple[Term, ...]  # the containers that are changed in the same way at the same point
    is_entered: bool = False  # the outermost function is known to run

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.change.context.loops

    def map(self, convert: Callable[[Term], Term]) -> "Route":
        """The route with each of its terms converted."""
        change = self.change
        loops = tuple(loop._replace(test=convert(loop.test), source=convert(loop.source)) for loop in self.loops)
        context = Context(tuple(map(convert, change.context.tests)), loops)
        # Rebinding a parameter does nothing to the caller's container.
        container = change.container if change.rebinds and not change.container.parts else convert(change.container)
        change = change._replace(container=container, amount=convert(change.amount), context=context)
        return self._replace(change=change, peers=tuple(map(convert, self.peers)))


class Routes:
    """A program's changes by the container's name, and the routes to each, worked out when first asked for."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._changes: dict[str, list[tuple[Function, Change]]] = defaultdict(list)
        self._routes: dict[int, list[Route]] = {}  # by the change's id
        self._callers: dict[Function, list[tuple[Function, dict[Term, Term], Context]]] = {}
        self._known_names: dict[tuple[Term, Function, int], set[str]] = {}
        for function in program.functions:
            for change in function.changes:
                for name in self._names(change.container, function, _DEEPEST_HELPER):
                    self._changes[name].append((function, change))

    def changes(self, name: str) -> list[tuple[Function, Change]]:
        """The changes that may be to a container with this name, or to its items. `self` goes by its class's name."""
        return self._changes.get(name, [])

    def to(self, function: Function, change: Change) -> list[Route]:
        if id(change) not in self._routes:
            self._routes[id(change)] = list(self._follow(function, change))
        return self._routes[id(change)]

    def _callers_of(self, function: Function) -> list[tuple[Function, dict[Term, Term], Context]]:
        if function not in self._callers:
            self._callers[function] = list(self._program.callers(function))
        return self._callers[function]

    def _names(self, container: Term, function: Function, depth: int) -> set[str]:
        """The names under which a census may list the container."""
        if (container, function, depth) in self._known_names:
            return self._known_names[container, function, depth]
        names = set()
        for term in terms.spellings(container):
            if term.kind == ITEM:
                names |= self._names(term.parts[0], function, depth)
            elif term.kind in (*terms.VARIABLES, FIELD):
                names.add(term.scope if term.kind == SELF else term.name)
            sources = list(self._program.given_to_constructor(term))
            if term.kind == LOCAL and term in function.parameters:
                sources += [
                    (caller, values[term]) for caller, values, _ in self._callers_of(function) if term in values
                ]
            for caller, value in sources[:_MOST_ROUTES] if depth else ():
                names |= self._names(value, caller, depth - 1)
        self._known_names[container, function, depth] = names
        return names

    def _follow(self, function: Function, change: Change) -> Iterator[Route]:
        if change.rebinds and change.container in function.parameters and not change.context.loops:
            return
        peers = tuple(
            other.container
            for other in function.changes
            if other.action == change.action and other.context.tests == change.context.tests
        )
        waiting, count = [Route(_without_loops_over_containers(change), (function,), peers)], 1
        while waiting:
            route = waiting.pop(0)
            outermost = route.functions[-1]
            if outermost.name in (*CONSTRUCTORS, *_ENDINGS) and not route.loops:
                continue
            is_hook = self._is_hook(outermost)
            callers = [] if is_hook else self._callers_of(outermost)
            room = _MOST_ROUTES - count + 1 if len(route.functions) < _LONGEST_ROUTE else 0
            possible = [caller for caller in callers if caller[0] not in route.functions]
            is_cut_short = len(possible) > room
            longer = [] if is_cut_short else [each for caller in possible if (each := self._extended(route, *caller))]
            if longer:
                waiting += longer
                count += len(longer) - 1
            else:
                is_entered = is_hook or is_cut_short or self._is_called_from_outside(outermost)
                expanded = route.map(lambda term: self._program.expand(term, function))
                yield expanded._replace(is_entered=is_entered)

    def _extended(self, route: Route, caller: Function, values: dict[Term, Term], at: Context) -> Route | None:
        route = route.map(lambda term: terms.substitute(term, values))
        for term in terms.walk(route.change.container):
            if term.kind == terms.NAMED and term.parts[0].kind == SELF:
                if not self._program.may_be_a(term.parts[1], term.parts[0].scope):
                    return None
        inner = route.change.context
        change = route.change._replace(context=Context(at.tests + inner.tests, at.loops + inner.loops))
        return route._replace(change=_without_loops_over_containers(change), functions=(*route.functions, caller))

    def _is_hook(self, function: Function) -> bool:
        owner, program = function.owner, self._program
        if not owner or not _HOOKS.fullmatch(function.name) or not program.is_of_library(owner):
            return False
        is_env = program.method(owner, "step") or any(
            re.search("Env|Wrapper", name) for name in program.ancestors(owner)
        )
        return "reset" not in function.name or bool(is_env)

    def _is_called_from_outside(self, function: Function) -> bool:
        is_special = function.name.startswith("__") and function.name.endswith("__")
        is_passed = function.name in self._program.passed
        return function.name == TOP_LEVEL or function.is_registered or function.is_property or is_special or is_passed


def _without_loops_over_containers(change: Change) -> Change:
    """Drops the loops that go from one container to the next, since they repeat nothing for any one of them."""
    mentioned = set(terms.walk(change.container))
    loops = change.context.loops
    kept = tuple(loop for loop in loops if not loop.variables & mentioned)
    return change._replace(context=change.context._replace(loops=kept))
