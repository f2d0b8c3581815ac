"""Decides whether the code that changes a container holds it to a size.

A number called `capacity` beside a list proves nothing: code that runs must use it on that list, and must keep up with
the code that adds. Where that is in doubt, the result is a limit that is not certain.
"""

from collections.abc import Iterator
from typing import NamedTuple

from caulk.supervisor.source import terms
from caulk.supervisor.source.conditions import GUESS, HUGE, Case
from caulk.supervisor.source.outline import ADD, DELETE, REMOVE, REPLACE, STORE, TOP_LEVEL
from caulk.supervisor.source.terms import Term, value_of

_WELL_PAST = 2  # times a limit, for code that trims now and then
_JUST_PAST = 1.1  # times a limit, for code that trims at each addition
_SEQUENCES = {"list", "deque"}


class Limit(NamedTuple):
    value: float  # 0 if it cannot be read
    is_capacity: bool  # it is in items, and certain
    case: Case


class Usage(NamedTuple):
    """The cases of one container that happen again and again."""

    additions: list[Case]
    overwrites: list[Case]
    removals: list[Case]
    length: float  # at present


def usage_of(cases: list[Case], classes: set[str], length: float) -> Usage:
    stores = [case for case in cases if case.route.change.action == STORE]
    additions = [case for case in cases if case.route.change.action == ADD]
    if not classes & _SEQUENCES:
        additions += [case for case in stores if not case.route.change.amount.kind == terms.TEXT]
    removals = [case for case in cases if case.route.change.action in (REMOVE, REPLACE, DELETE)]
    removals = [case for case in removals if not additions or any(_run_together(case, add) for add in additions)]
    return Usage(additions, stores, removals, length)


def _run_together(one: Case, other: Case) -> bool:
    """Whether they are parts of the same training loop, as far as can be told."""
    in_other_thread = (
        one.route.functions[-1] is not other.route.functions[-1] and one.route.functions[-1].name != TOP_LEVEL
    )
    return one.repeats or other.repeats or in_other_thread or one.places[:1] == other.places[:1]


def limits(usage: Usage) -> Iterator[Limit]:
    """The limits that the container is held to, without those that it has outgrown."""
    for limit in (
        *_limits_on_adding(usage),
        *filter(None, (_limit_by_removal(case, usage) for case in usage.removals)),
    ):
        if limit.is_capacity and usage.length > limit.value + 1:
            limit = limit._replace(is_capacity=False)
        if limit.is_capacity or not _is_outgrown(limit, usage):
            yield limit


def items_within_budget(limit: Limit, usage: Usage) -> int:
    """About how many items fit, where a loop evicts while a count that can be read is over its budget. Otherwise 0.

    A buffer of episodes is bounded in this way by its count of steps.
    """
    case = limit.case
    if len(case.budgets) != 1 or not case.drains or case.others or case.periods or case.full_at:
        return 0
    present = case.evaluator_now.value(case.budgets[0][0]) or 0
    return int(usage.length * limit.value / present) if 0 < usage.length <= present <= limit.value else 0


def _is_outgrown(limit: Limit, usage: Usage) -> bool:
    case = limit.case
    if not limit.value:
        return False
    if case.budgets and not case.full_at:
        size = max(case.budgets, key=lambda budget: budget[1])[0]
        is_scaled = any(part.kind in ("/", "//", ">>") for part in terms.walk(size))  # an item may be less than a unit
        present = max(case.evaluator_now.value(size) or 0, 0 if is_scaled else usage.length)
        return present > _WELL_PAST * limit.value
    if case.is_exact:
        return usage.length > limit.value
    is_at_each_addition = all(_accompanies(case, add) for add in usage.additions)
    if is_at_each_addition or not _is_complete(case):
        return usage.length > _JUST_PAST * limit.value + 1
    return usage.length > _WELL_PAST * limit.value + max(case.periods, default=0)


def _limits_on_adding(usage: Usage) -> Iterator[Limit]:
    """The limits of a container that stops taking items, and overwrites the old ones or drops the new."""
    wraps = [(case, modulus) for case in usage.overwrites if (modulus := _modulus(case)) is not None]
    found = []
    for add in usage.additions:
        values = [*add.room_until, *(modulus for case, modulus in wraps if case is add or _takes_over(case, add))]
        values += _room_by_count(add, usage)
        if not values:
            return
        found.append((add, min(filter(None, values), default=0)))
    found = found or [(case, modulus) for case, modulus in wraps if modulus]
    if found:
        case, value = max(found, key=lambda pair: pair[1])
        is_readable = all(value for _, value in found)
        yield Limit(value if is_readable else 0, is_readable, case)


def _takes_over(store: Case, add: Case) -> bool:
    """Whether the addition is made only while the slot to be written does not exist yet."""
    if add.route.change.action != ADD:
        return False
    index = terms.plain(store.route.change.amount)
    asks_for_slot = any(add.mentions_length(test) and index in terms.walk(test) for test in add.occasions)
    return asks_for_slot or (bool(add.others) and _are_branches(store, add))


def _are_branches(one: Case, other: Case) -> bool:
    """Whether one is in the `else` of the other's `if`."""
    tests = [case.route.change.context.tests[-1:] for case in (one, other)]
    return any(first == (terms.make("not", *second),) for first, second in (tests, tests[::-1]))


def _room_by_count(add: Case, usage: Usage) -> list[float]:
    """The limit of `if count < limit: append, else: overwrite`."""
    for store in usage.overwrites:
        if store is not add and store not in usage.additions and store.budgets and _are_branches(store, add):
            return [store.budgets[-1][1]]
    return []


def _modulus(store: Case) -> float | None:
    """The number at which the index of a store wraps round: 0 if it cannot be read, and None if it does not wrap."""
    index = value_of(store.route.change.amount)
    moduli = [modulus] if (modulus := _wrapped_at(index)) else list(_wraps_of(index, store))
    if not moduli or any(store.may_rise(modulus) or store.mentions_length(modulus) for modulus in moduli):
        return None
    value = max(store.evaluator_now.value(modulus) or 0 for modulus in moduli)
    return value if 0 <= value < HUGE else None


def _wrapped_at(index: Term) -> Term | None:
    if index.kind == "&":
        return terms.make("+", index.parts[1], terms.number(1))
    return index.parts[1] if index.kind == "%" and value_of(index.parts[0]).kind != terms.TEXT else None


def _wraps_of(index: Term, store: Case) -> Iterator[Term]:
    """The limits in `index = ... % limit` and `if index >= limit: index = 0`, in the functions on the store's route."""
    for function, assignment in store.evaluator.heap.program.assignments_to(index):
        is_nearby = function in store.route.functions or function.owner == store.route.functions[0].owner != ""
        tests = assignment.context.tests
        if not is_nearby or any(store.evaluator.holds(test) is False for test in tests):
            continue
        if modulus := _wrapped_at(value_of(assignment.value)):
            yield modulus
        elif assignment.value == terms.number(0) and tests and tests[-1].kind in (">", ">=", "=="):
            if terms.plain(assignment.target) in terms.walk(terms.plain(tests[-1].parts[0])):
                yield tests[-1].parts[1]


def left_after(case: Case, length: float, guess: float | None = None) -> float | None:
    """The container's length after the removal, if it had this one before."""
    change, evaluator = case.route.change, case.at(length, guess)
    if change.action == REPLACE:
        return evaluator.length_of(change.amount)
    if change.action == DELETE:
        removed = evaluator.length_of(change.amount)
    else:
        removed = evaluator.length_of(case.loops[-1].source) if _is_counted(case) else 1
    return None if removed is None else length - removed


def _is_counted(case: Case) -> bool:
    """Whether it is a removal in a `for` loop whose count comes from the container's length."""
    if case.route.change.action != REMOVE or not case.loops or case.drains or case.budgets:
        return False
    small, large = (case.at(length, GUESS).length_of(case.loops[-1].source) for length in (HUGE, 2 * HUGE))
    return small is not None and large is not None and small < large and not case.others


def _is_complete(case: Case) -> bool:
    """Whether the removal takes more from a longer container, so that it keeps up with any rate of adding."""
    small, large = (left_after(case, length, GUESS) for length in (HUGE, 2 * HUGE))
    return case.drains or (small is not None and large is not None and large - small < HUGE)


def empties(case: Case) -> bool:
    if case.route.change.action == REMOVE and case.drains:
        return not (case.full_at or case.budgets or case.others)
    return left_after(case, HUGE) == 0 and not _cuts_at_a_count(case)


def _cuts_at_a_count(case: Case) -> bool:
    amount = case.loops[-1].source if _is_counted(case) else case.route.change.amount
    slices = [part for part in terms.walk(amount) if part.kind == terms.SLICE]
    return any(case.may_rise(bound) for cut in slices for bound in cut.parts[1:]) or (
        _is_counted(case) and case.may_rise(amount)
    )


def _limit_by_removal(case: Case, usage: Usage) -> Limit | None:
    left, guessed = left_after(case, HUGE), left_after(case, HUGE, GUESS)
    is_filter = value_of(case.route.change.amount).kind == terms.FILTER
    if guessed is None and case.route.change.action == REPLACE and not is_filter:
        return None
    if (guessed is not None and guessed >= HUGE) or case.room_until:
        return None
    if empties(case) and (case.periods or case.at_episode_end):
        return None
    if case.is_exact and case.budgets and (empties(case) or _counts_a_loop(case)):  # it happens once
        return None
    is_steady = not _cuts_at_a_count(case)
    values = list(case.full_at)
    if guessed and guessed == left_after(case, 2 * HUGE, GUESS) and not case.drains:  # it keeps so many
        if not is_steady:
            return None
        values.append(left or 0)
    if not values:
        return Limit(max(limit for _, limit in case.budgets), False, case) if case.budgets else None
    if not all(values):
        return Limit(0, False, case)
    is_certain = is_steady and guessed is not None and _keeps_up(case, usage)
    return Limit(max(values), is_certain, case)


def _counts_a_loop(case: Case) -> bool:
    return any(value_of(size) in loop.variables for size, _ in case.budgets for loop in case.loops)


def _accompanies(removal: Case, add: Case) -> bool:
    """Whether the removal is tried each time that the addition is made."""
    places = removal.places[:-1] if _is_counted(removal) else removal.places
    same_entry = removal.route.functions[-1] is add.route.functions[-1]
    return same_entry and places == add.places and removal.occasions <= add.occasions


def _keeps_up(case: Case, usage: Usage) -> bool:
    additions = [add for add in usage.additions if not add.room_until]
    shared = set.intersection(*(add.occasions for add in additions)) if additions else set()
    if _is_complete(case) and not case.is_exact:
        doubts = [*case.others, *(size for size, _ in case.budgets)]
        return case.occasions <= shared or not doubts
    if not additions:
        return not case.occasions
    for add in additions:
        alike = [other for other in additions if _accompanies(other, add)]
        removals = [other for other in usage.removals if other.full_at and _accompanies(other, add)]
        added = [
            1 if other.route.change.action == STORE else other.at(0).value(other.route.change.amount) for other in alike
        ]
        removed = sum(HUGE - (left_after(other, HUGE) or 0) for other in removals)
        total = sum(count or HUGE for count in added)
        if total > removed or (case.is_exact and total > len(removals)):
            return False
    return True
