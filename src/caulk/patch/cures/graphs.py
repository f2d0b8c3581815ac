"""Keeps a tensor's value without its graph, if no backward pass needs that."""

import ast

from caulk.check import syntax
from caulk.check.graphs import BACKWARD, UNKNOWN, holder_of
from caulk.check.module import Module
from caulk.diagnosis.verdict import HOST, Finding, Verdict
from caulk.patch.files import Edit, NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program, Use, place
from caulk.patch.readers import is_one_number, keep_plain_numbers
from caulk.patch.stores import Store, convert, find_store
from caulk.record.census import INDEX

_FEWEST_UPDATES = 3  # after which a second backward pass through a chain would have failed


def drop_graphs(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    """For a container that gets more and more tensors."""
    assert finding.cure
    store, name = find_store(program, finding), finding.cure.name
    values = [use for _, use in store.values]
    fates = _fates(program, store.module, store.holder)
    if BACKWARD in fates or (fates and _trains(program, verdict) and not _are_spent(program, values)):
        raise NoPatch(
            f"A backward pass {'goes' if BACKWARD in fates else 'may go'} through {name}, so its graphs are needed for "
            "a time. When to empty it is your decision."
        )
    try:
        return Mend(_keep_numbers(program, store, finding), f"{name} now keeps plain numbers, with .item().")
    except NoPatch as reason:
        edits = [edit for arrays, value in store.values for edit in convert(program, store, value, arrays, "detach")]
        return Mend(edits, f"{name} now keeps its tensors without their graphs. They still pile up. {reason}")


def _keep_numbers(program: Program, store: Store, finding: Finding) -> list[Edit]:
    if not all(is_one_number(arrays) for arrays, _ in store.values):
        raise NoPatch("Whether to drop them is your decision.")
    if finding.memory != HOST:
        raise NoPatch("Keep .item() of each if numbers will do, though that waits for the GPU.")
    return keep_plain_numbers(program, store)


def cut_chain(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    """For a variable whose each value is computed from the last."""
    assert finding.cure
    name = finding.cure.name
    module, statement = program.statement_at(finding.stored_at)
    target = next((node for node in _targets(statement) if syntax.last_name(holder_of(node)) == name), None)
    if target is None:
        raise NoPatch(f"{place(module, statement)} does not plainly update {name}.")
    fates = _fates(program, module, holder_of(target))
    # Without retain_graph, torch refuses a second backward pass through a graph, so a long chain has had none.
    is_proven_unused = (verdict.updates or 0) >= _FEWEST_UPDATES and not _retains_graphs(program)
    if BACKWARD in fates or (fates and _trains(program, verdict) and not is_proven_unused):
        raise NoPatch(
            f"A backward pass {'goes' if BACKWARD in fates else 'may go'} through {name}. Cutting its graph changes "
            "the gradients, so how far back they should reach is your decision."
        )
    is_a_tuple = any(arrays.route[-1:] and arrays.route[-1][0] == INDEX for arrays in finding.cure.arrays)
    edits = _cut(program, module, statement, target, is_a_tuple and not isinstance(target, ast.Subscript))
    return Mend(edits, f"{name} no longer keeps the graph of each step.")


def _targets(statement: ast.stmt) -> list[ast.expr]:
    """What a statement assigns to, or changes in place."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)]) | ast.Assign(targets=targets):
            return targets
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            return [target]
        case ast.Expr(value=ast.Call() as call):
            receiver: ast.expr = call
            while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
                receiver = receiver.func.value
            return [receiver]
    return []


def _cut(program: Program, module: Module, statement: ast.stmt, target: ast.expr, is_a_tuple: bool) -> list[Edit]:
    file = program.file(module)
    if isinstance(statement, ast.Expr):
        torch, imports = program.imported(module, "torch", statement)
        return [*imports, *file.put_under(statement, f"with {torch}.no_grad():")]
    value = statement.value if isinstance(statement, ast.AugAssign) else module.assigned(target)
    if value and not is_a_tuple:
        return file.call_method(_carrier(program, module, value, target), "detach")
    variable = file.source(target)
    detached = f"tuple(part.detach() for part in {variable})" if is_a_tuple else f"{variable}.detach()"
    return file.insert_after(statement, f"{variable} = {detached}")


def _carrier(program: Program, module: Module, value: ast.expr, target: ast.expr) -> ast.expr:
    """The one operand that brings a graph into the value, as `loss` does in a running mean. Otherwise the value."""
    operands = [
        operand
        for operand in syntax.operands(value)
        if ast.unparse(operand) != ast.unparse(target) and program.names.constant(module, operand) is None
    ]
    return operands[0] if len(operands) == 1 else value


def _fates(program: Program, module: Module, holder: ast.expr | None) -> set[str]:
    if holder is None:
        return {UNKNOWN}
    first_mentions = dict(reversed(list(program.mentions(module, holder))))
    return {fate for home, use in first_mentions.items() for fate in program.graphs.fates(home, use, set())}


def _trains(program: Program, verdict: Verdict) -> bool:
    return bool(verdict.updates) or any(program.calls("backward", "grad"))


def _retains_graphs(program: Program) -> bool:
    keywords = (keyword.arg for _, call in program.calls("backward", "grad") for keyword in call.keywords)
    return any(name in ("retain_graph", "create_graph") for name in keywords)


def _are_spent(program: Program, values: list[Use]) -> bool:
    """Whether each value has had its backward pass by the time that it is stored."""
    return all((graph := program.graphs.of(*value)) and graph.is_spent for value in values)
