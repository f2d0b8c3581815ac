"""Decides whether a container is emptied at the end of each episode or rollout."""

from caulk.supervisor.source import terms
from caulk.supervisor.source.conditions import HUGE, Case
from caulk.supervisor.source.rings import Usage, empties
from caulk.supervisor.source.terms import Term


def round_length(case: Case, usage: Usage) -> float | None:
    """The steps between two emptyings by this removal: 0 if that is not known, and None if it is no such thing."""
    if not empties(case) or case.room_until or _makes_a_container(case):
        return None
    restarted = [limit for size, limit in case.budgets if _counts_a_round(size, case)]
    if case.is_exact and not restarted and not case.at_episode_end:
        return None
    is_in_outer_loop = bool(usage.additions) and all(len(case.loops) < len(add.loops) for add in usage.additions)
    if case.periods or restarted:
        length = max([*case.periods, *restarted])
        if length >= HUGE:
            return None
        return 0 if is_in_outer_loop or case.at_episode_end else length  # there it counts episodes, not steps
    if case.at_episode_end or (case.repeats and _is_told_when(case)) or _is_told_by_its_loop(case):
        return 0
    only_needs_a_batch = is_in_outer_loop and all(0 < limit < usage.length for limit in case.full_at)
    if case.budgets or (case.full_at and not only_needs_a_batch):
        return None
    program = case.evaluator.heap.program
    shared = set.intersection(*(add.occasions for add in usage.additions)) if usage.additions else set()
    doubts = [
        test
        for test in case.others
        if terms.plain(test) not in shared and not (test.kind == "not" and program.is_step_flag(test.parts[0]))
    ]
    names = [function.name for function in case.route.functions]
    if (
        case.repeats
        and not case.loops
        and not any("reset" in name or name.endswith(("_end", "_start")) for name in names)
    ):
        return None
    return None if doubts else 0


def _makes_a_container(case: Case) -> bool:
    """Whether the assignment makes the first container of its name: a new entry, or a training function's local."""
    change, heap = case.route.change, case.evaluator.heap
    if not change.rebinds:
        return False
    if change.container.kind == terms.ITEM:
        node = heap.node(case.evaluator.node)
        is_fixed_slot = bool(change.container.name) or "list" in heap.classes(node.parent)
        key = terms.value_of(change.container.parts[1])
        return not is_fixed_slot and not case.at_episode_end and key.kind != terms.ITEM
    function = case.route.functions[0]
    if change.container.kind != terms.LOCAL or change.container.scope != function.name:
        return False
    is_in_loop = any(each.context.loops for each in function.changes if each.line == change.line)
    exits = [way for test in function.exits for ways in terms.alternatives(test) for way in ways]
    return not is_in_loop and not any(map(heap.program.is_step_flag, exits))


def _counts_a_round(size: Term, case: Case) -> bool:
    """Whether the term is a counter that goes up by one, and is set back to 0."""
    assignments = case.evaluator.heap.program.assignments_to(terms.value_of(size))
    values = [each.value for _, each in assignments if not each.is_setup]
    steps = [value for value in values if value != terms.number(0)]
    is_by_one = all(value.kind == "+" and value.parts[1] == terms.number(1) for value in steps)
    return is_by_one and 0 < len(steps) < len(values)


def _is_told_when(case: Case) -> bool:
    """Whether it happens when a library passes a flag to the method that adds, as in `add(self, item, done)`."""
    function = case.route.functions[-1]
    flags = [test for test in case.others if terms.value_of(test) in function.parameters]
    return bool(flags) and flags == case.others and not any(terms.value_of(flag) in function.defaults for flag in flags)


def _is_told_by_its_loop(case: Case) -> bool:
    """Whether it happens when a flag that the loop yields is set, as in `for obs, done in play(env)`."""
    flags = [test for test in case.others if any(terms.value_of(test) in loop.variables for loop in case.loops)]
    return bool(flags) and flags == case.others and not case.budgets and not case.full_at
