"""Sorts the conditions under which a container is changed, by what they say about its size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from caulk.supervisor.source import terms
from caulk.supervisor.source.arithmetic import Evaluator
from caulk.supervisor.source.heap import Heap
from caulk.supervisor.source.outline import ADD, STORE, Loop
from caulk.supervisor.source.routes import Route
from caulk.supervisor.source.terms import Term, make, value_of

HUGE = 2.0**40  # a length past every limit
GUESS = 1000.0  # stands in for a number that cannot be read, to see the shape of a formula


@dataclass(eq=False)
class Case:
    """A route with one set of conditions that all hold. A limit that cannot be read is 0."""

    route: Route
    evaluator: Evaluator
    repeats: bool = False  # its outermost function is called again and again by code that was not read
    loops: tuple[Loop, ...] = ()  # without one that only drains the container
    drains: bool = False  # the change is repeated for as long as the conditions hold
    full_at: list[float] = field(default_factory=list)  # it runs once the length is past these
    room_until: list[float] = field(default_factory=list)  # it runs until the length has reached these
    is_exact: bool = False  # the length must equal its limit
    budgets: list[tuple[Term, float]] = field(default_factory=list)  # running sizes, and the limits they must pass
    periods: list[float] = field(default_factory=list)  # it runs every so many counts
    at_episode_end: bool = False
    others: list[Term] = field(default_factory=list)  # conditions that are not understood
    occasions: set[Term] = field(default_factory=set)  # all its undecided conditions but those on the length

    @property
    def places(self) -> list[tuple[str, int]]:
        return [loop[:2] for loop in self.loops]

    @property
    def evaluator_now(self) -> Evaluator:
        return replace(self.evaluator, reads_changing=True)

    def at(self, length: float, guess: float | None = None) -> Evaluator:
        """An evaluator that supposes this length for the container."""
        return replace(self.evaluator, length=length, reads_changing=True, guess=guess)

    def mentions_length(self, term: Term) -> bool:
        lengths = filter(None, map(terms.measured, terms.walk(term)))
        return any(self.at(1).length_of(container) is not None and not _is_literal(container) for container in lengths)

    def may_rise(self, term: Term) -> bool:
        """Whether the term depends on a counter or a size other than the container's own length."""
        term = value_of(term)
        if not self.mentions_length(term):
            is_fixed = self.evaluator.value(term) is not None
            return not is_fixed and self.evaluator.heap.program.is_running_count(term)
        return not terms.measured(term) and any(map(self.may_rise, term.parts))


def _is_literal(term: Term) -> bool:
    return value_of(term).kind == terms.DISPLAY


def cases_of(route: Route, heap: Heap, node: int) -> Iterator[Case]:
    """The route's cases that can happen, given the numbers that the census saw."""
    peers = [terms.plain(name) for peer in route.peers for name in terms.spellings(peer)]
    known: dict[Term, bool] = {}

    def is_container(term: Term) -> bool:
        if term not in known:
            known[term] = heap.is_at(term, node) or any(_may_be_same(terms.plain(term), peer) for peer in peers)
        return known[term]

    evaluator = Evaluator(heap, node, is_container)
    if any(evaluator.holds(loop.test) is False for loop in route.loops):
        return
    tests, loops, drains = list(route.change.context.tests), route.loops, False
    if loops and loops[-1].test != terms.NOTHING and route.change.action not in (ADD, STORE):
        if drains := _drains(loops[-1], route):
            tests, loops = [*tests, loops[-1].test], loops[:-1]
    for conditions in terms.combinations([terms.alternatives(test) for test in tests]):
        case = Case(route, evaluator, loops=loops, drains=drains)
        if all(_note(case, condition) for condition in conditions):
            yield case


def _drains(loop: Loop, route: Route) -> bool:
    """Whether a `while` loop is there only to take items out: it adds none, and takes no step."""
    for function in route.functions:
        inside = [each for each in function.changes if loop[:2] in [other[:2] for other in each.context.loops]]
        calls = [call.name for call, at, _ in function.calls if loop[:2] in [other[:2] for other in at.loops]]
        if inside or calls:
            removed = {each.container for each in inside if each.action not in (ADD, STORE)}
            adds = any(each.action in (ADD, STORE) and each.container in removed for each in inside)
            is_direct = function is route.functions[0] or len(set(calls) - {"len"}) == 1
            return is_direct and not adds and "step" not in calls
    return False


def _may_be_same(one: Term, other: Term) -> bool:
    if one.kind == other.kind == terms.ITEM:
        return one.parts[0] == other.parts[0] and (one.name == other.name or not other.name)
    return one == other and one.kind != terms.UNKNOWN


def _note(case: Case, condition: Term) -> bool:
    """Files a condition under its kind. False if it shows that the case never happens, or bounds nothing."""
    holds = case.evaluator.holds(condition)
    if holds is not None:
        return holds
    modulus = _period(condition) or _scheduled_period(case, condition)
    if not modulus and (case.mentions_length(condition) or case.evaluator.is_container(condition)):
        if (outcome := _note_length(case, condition)) is not None:
            return outcome
    case.occasions.add(terms.plain(condition))
    program = case.evaluator.heap.program
    if modulus:
        period = case.evaluator_now.value(modulus)
        case.periods.append(period if period and period > 0 else 0)
        return not case.may_rise(modulus)
    if program.is_step_flag(condition):
        case.at_episode_end = True
    elif budget := _budget(case, condition):
        size, limit = budget
        value, present = case.evaluator_now.value(limit), case.evaluator_now.value(size)
        if value is not None and (not 0 < value < HUGE or (condition.kind == "==" and (present or 0) > value)):
            return False
        case.budgets.append((size, value or 0))
        case.is_exact |= condition.kind == "=="
    else:
        case.others.append(condition)
    return True


def _period(condition: Term) -> Term | None:
    """The n of `count % n == k` or `not count % n`."""
    sides = map(value_of, condition.parts if condition.kind in ("==", "not") else ())
    return next((side.parts[1] for side in sides if side.kind == "%"), None)


def _scheduled_period(case: Case, condition: Term) -> Term | None:
    """The n of `due(count)`, where `due` is an object that was made as `Every(n)`."""
    call, program = value_of(condition), case.evaluator.heap.program
    if call.kind != terms.CALL or len(call.parts) != 2 or not program.is_running_count(call.parts[1]):
        return None
    if call.name == terms.CALLED:
        made = [value_of(call.parts[0])]
    elif call.parts[0] == terms.NOTHING:
        variables = (Term(kind, call.name) for kind in (terms.GLOBAL, terms.LOCAL))
        made = [each.value for variable in variables for _, each in program.assignments_named(variable)]
    else:
        made = [each.value for _, each in program.assignments_to(make(terms.FIELD, call.parts[0], name=call.name))]
    if len(made) != 1 or made[0].kind != terms.CALL or len(made[0].parts) < 2:
        return None
    first = made[0].parts[1]
    period = first.parts[0] if first.kind == terms.KEYWORD else first
    return period if (case.evaluator_now.value(period) or 0) > 1 else None


def _note_length(case: Case, condition: Term) -> bool | None:
    """Files a condition on the container's length. None if it is not a comparison with a fixed limit."""
    if case.may_rise(condition):
        return None
    if condition.kind in ("==", "!="):
        size, limit = condition.parts if case.mentions_length(condition.parts[0]) else condition.parts[::-1]
        if case.evaluator.value(limit) == 0:
            return True if condition.kind == "!=" else None
        case.is_exact |= condition.kind == "=="
        condition = make(">", size, limit) if condition.kind == "==" else make(">", limit, size)
    elif condition.kind == ">=":
        condition = make(">", *condition.parts)
    is_readable = case.at(HUGE).holds(condition) is not None
    guess = None if is_readable else GUESS
    when_empty, when_huge = case.at(0, guess).holds(condition), case.at(HUGE, guess).holds(condition)
    if when_empty is None or when_huge is None:
        return None
    if when_empty == when_huge:
        return when_huge
    low, high = 0.0, HUGE
    while is_readable and high - low > 1:
        middle = math.floor((low + high) / 2)
        low, high = (middle, high) if case.at(middle).holds(condition) == when_empty else (low, middle)
    if not when_huge:
        case.room_until.append(high if is_readable else 0)
    elif low or not is_readable:  # or else it only asks whether there are any items
        case.full_at.append(low)
    return True


def _budget(case: Case, condition: Term) -> tuple[Term, Term] | None:
    """The running size and the limit of `size > limit`."""
    if condition.kind not in (">", ">=", "=="):
        return None
    size, limit = condition.parts
    left = value_of(limit)
    if left.kind == "-" and case.evaluator.value(size) == 0:  # 0 > limit - size
        limit, size = left.parts
    elif value_of(size).kind == "-" and case.evaluator.value(limit) == 0:  # size - limit > 0
        size, limit = value_of(size).parts
    elif condition.kind == "==" and case.may_rise(limit):
        size, limit = limit, size
    return (size, limit) if case.may_rise(size) and not case.may_rise(limit) else None
