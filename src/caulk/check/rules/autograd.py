"""A tensor that is appended or summed together with its graph, where no backward pass needs that graph."""

import ast
from collections.abc import Iterator

from caulk.check import syntax
from caulk.check.finding import Trap
from caulk.check.graphs import BACKWARD, Graph, Graphs, holder_of
from caulk.check.module import Module
from caulk.check.names import Instance, Names
from caulk.check.syntax import Loop
from caulk.diagnosis.verdict import LEAK

_FEW = 16  # passes
_FIX = "Keep its .item(), or its .detach() if it is not a scalar."


class Autograd:
    def __init__(self, names: Names) -> None:
        self._names, self._graphs = names, Graphs(names)

    def find(self, module: Module) -> Iterator[Trap]:
        for node, target, value in self._stores(module):
            holder = holder_of(target)
            if not syntax.last_name(holder) or not self._accumulates(module, node, holder):
                continue
            graph = self._graphs.of(module, value)
            if graph and not self._graphs.is_off(module, node) and self._is_useless(module, node, holder, graph):
                name = syntax.brief(target)
                effect = (
                    "keeps the autograd graph of every item"
                    if isinstance(node, ast.Call)
                    else "keeps the autograd graph of every pass"
                )
                proof = f"`{syntax.brief(graph.proof)}` ({graph.module.where(graph.proof, module)})"
                why = (
                    f"is the one that {proof} has used"
                    if graph.is_spent
                    else f"comes from {proof}, and gets no backward pass"
                )
                yield Trap("autograd", LEAK, module, node, name, f"{name} {effect}: the graph {why}.", _FIX, name)

    def _stores(self, module: Module) -> Iterator[tuple[ast.stmt | ast.Call, ast.expr, ast.expr]]:
        """The place, what grows, and what is added to it."""
        for method in ("append", "appendleft", "extend"):
            for call in module.calls.get(method, ()):
                if isinstance(call.func, ast.Attribute) and len(call.args) == 1:
                    if not isinstance(self._names.value(module, call.func.value), Instance):  # it may detach
                        yield call, call.func.value, call.args[0]
        for node in module.nodes(ast.AugAssign):
            if isinstance(node.op, ast.Add | ast.Sub):
                yield node, node.target, node.value
        for node in module.nodes(ast.Assign):
            target = node.targets[0]
            if isinstance(node.value, ast.BinOp):  # total = total + loss, or a running mean
                operands = list(syntax.operands(node.value))
                others = [operand for operand in operands if ast.unparse(operand) != ast.unparse(target)]
                yield from ((node, target, operand) for operand in others if len(others) < len(operands))
            if isinstance(target, ast.Subscript) and _is_counter(target.slice, _loop_around(module, node)):
                yield node, target.value, node.value  # losses[step] = loss

    def _accumulates(self, module: Module, node: ast.AST, holder: ast.expr) -> bool:
        """Whether the holder outlives the pass, or the call, that adds to it."""
        scope, loop = module.scope(node), _loop_around(module, node)
        if loop and _is_few(loop):  # gradient accumulation: only the loop around that one can keep much
            loop = _loop_around(module, loop)
        if not loop and not scope.parent:
            return False
        for use in module.same_variable(holder):
            parent = module.parent(use)
            is_reset = isinstance(use.ctx, ast.Store) or isinstance(parent, ast.Attribute) and parent.attr == "clear"
            statement = module.statement(use)
            if is_reset and statement is not node and not isinstance(statement, ast.AugAssign):
                # A reset behind a condition, as at each line of a log, lets graphs accumulate in between.
                in_the_pass = not loop or syntax.contains(loop, statement)
                if in_the_pass and any(child in module.block(statement) for child, _ in module.around(node)):
                    return False
        is_local = isinstance(holder, ast.Name) and scope.owner_of(holder.id) is scope
        return bool(loop) or not is_local

    def _is_useless(self, module: Module, node: ast.AST, holder: ast.expr, graph: Graph) -> bool:
        fates = set(self._graphs.fates(module, holder, set()))
        if graph.is_spent:
            return BACKWARD not in fates
        if fates or not self._names.is_container(module, holder) or not self._graphs.surely_records(module.scope(node)):
            return False
        # An unspent graph is useless only if all that reads the holder is in sight.
        if isinstance(holder, ast.Name):
            owner = module.scope(holder).owner_of(holder.id)
            return bool(owner and all(isinstance(binding, ast.Name) for binding in owner.bindings[holder.id]))
        return (
            isinstance(holder, ast.Attribute)
            and syntax.last_name(holder.value) == "self"
            and bool(module.calls.get("backward"))
        )


def _loop_around(module: Module, node: ast.AST) -> Loop | None:
    return next((parent for _, parent in module.around(node) if isinstance(parent, Loop)), None)


def _is_few(loop: Loop) -> bool:
    match loop:
        case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(int(count))])):
            return count <= _FEW
    return False


def _is_counter(index: ast.expr, loop: Loop | None) -> bool:
    match loop:
        case ast.For(ast.Name(name) | ast.Tuple([ast.Name(name), _]), ast.Call(ast.Name("range" | "enumerate"))):
            return syntax.last_name(index) == name
    return False
