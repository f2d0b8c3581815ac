"""Which expressions carry an autograd graph, and where a value that carries one goes."""

import ast
import dataclasses
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from caulk.check import syntax
from caulk.check.module import Module, Scope
from caulk.check.names import Instance, Names

BACKWARD, UNKNOWN = "backward", "unknown"
_MOST_CALLERS = 4  # that are followed upwards, to see whether gradients are on

# Methods and torch functions whose result has a graph if an operand has one.
_KEEPS = re.compile(
    r"mean|sum|abs|pow|square|sqrt|exp|log|neg|add|sub|mul|div|norm|std|var|clamp|clip|tanh|sigmoid|relu|(log_)?softmax"
    r"|a(max|min)|(max|min)imum|gather|stack|cat|(un)?squeeze|view|reshape|flatten|clone|cpu|cuda|float|double|to"
    r"|log_prob|entropy|rsample|\w+_loss|\w*cross_entropy\w*|kl_div(ergence)?"
)
_TAKES_TENSORS = re.compile(r"torch\.nn\.\w+Loss\(\)|torch\.distributions\.(\w+\.)?[A-Z]\w+")
_LAYERS = re.compile(r"torch\.nn\.(Linear|Conv\dd|Sequential)\(\)(\.(to|cuda)\(\))?")
# Calls and attributes behind which no graph goes on.
_ENDS = re.compile(
    r"item|detach|tolist|numpy|data|shape|size|float|int|len|str|print|format|round|clear|append(left)?|extend"
    r"|add_scalars?|info|debug|plot"
)
_NO_GRAD = re.compile(r"torch\.(autograd\.)?(no_grad|inference_mode|set_grad_enabled)(\(\))?")


@dataclass(frozen=True)
class Graph:
    module: Module
    proof: ast.Call  # its backward(), or the forward pass of a model that is being trained
    is_spent: bool  # backward() has been called, so nothing needs the graph any more
    is_boxed: bool = False  # in a tuple, a list or a dict


class Graphs:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._known: dict[ast.AST, Graph | None] = {}
        self._trained: dict[Module, set[str]] = {}

    def of(self, module: Module, node: ast.AST | None) -> Graph | None:
        if node and node not in self._known:
            self._known[node] = None
            self._known[node] = self._find(module, node)
        return self._known[node] if node else None

    def is_off(self, module: Module, node: ast.AST) -> bool:
        """Whether `node` is under `no_grad` in its own function."""
        items = [item for _, parent in module.around(node) if isinstance(parent, ast.With) for item in parent.items]
        contexts = [self._names.dotted(module, part) for item in items for part in ast.walk(item.context_expr)]
        return any(map(_NO_GRAD.fullmatch, (*contexts, *self._names.decorators(module.scope(node)))))

    def surely_records(self, scope: Scope, seen: tuple[Scope, ...] = ()) -> bool:
        """Whether the file shows a way to this code with gradients on."""
        module = scope.module
        switches = module.calls.get("set_grad_enabled", ())
        if any(isinstance(module.parent(call), ast.Expr) for call in switches) or scope in seen:
            return False
        if not scope.parent or any(syntax.last_name(call.func) == "backward" for call in scope.calls):
            return True
        if getattr(scope.node, "decorator_list", None) and scope.name != "main":
            return False  # any decorator may switch them off
        calls = module.calls.get(getattr(scope.node, "name", "<lambda>"), ())
        return any(
            not self.is_off(module, call) and self.surely_records(module.scope(call), (*seen, scope))
            for call in calls
            if len(seen) < _MOST_CALLERS
        )

    def _find(self, module: Module, node: ast.AST) -> Graph | None:
        match node:
            case ast.Name():
                return self._variable(module, node)
            case ast.BinOp():
                return self._tensor(module, (node.left, node.right))
            case ast.UnaryOp(op=ast.USub()):
                return self._tensor(module, [node.operand])
            case ast.Subscript():
                return self._tensor(module, [node.value])
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Dict(values=items):
                found = _best(self.of(module, item) for item in items)
                return found and dataclasses.replace(found, is_boxed=True)
            case ast.Call() if not self.is_off(module, node):
                return self._result(module, node)
        return None

    def _tensor(self, module: Module, operands: Iterable[ast.expr]) -> Graph | None:
        return _best(graph for operand in operands if (graph := self.of(module, operand)) and not graph.is_boxed)

    def _variable(self, module: Module, use: ast.Name) -> Graph | None:
        binding = _reaching(module, use)
        for call in reversed(module.scope(use).calls) if binding else ():
            method = syntax.last_name(call.func)
            root = _differentiated(call) if method in ("backward", "detach_") else None
            if root and not _exclude_each_other(module, call, use):
                losses = self._summed_losses(module, root) if method == "backward" else ()
                if any(name.id == use.id and _reaching(module, name) is binding for name in (root, *losses)):
                    is_tensor = method == "backward" and not isinstance(self._names.value(module, use), Instance)
                    return Graph(module, call, is_spent=True) if is_tensor else None
        if not isinstance(binding, ast.Name) or self.is_off(module, binding):
            return None
        parent = module.parent(binding)
        if isinstance(parent, ast.AugAssign):
            return self._tensor(module, [parent.value])
        if isinstance(parent, ast.Tuple) and isinstance(whole := module.assigned(parent), ast.Call):
            callee, index = self._names.callee(module, whole), parent.elts.index(binding)
            if not callee or self.is_off(module, whole):
                return None
            rows = [row.elts for row in callee.returns if isinstance(row, ast.Tuple)]
            return _best(self.of(callee.module, row[index]) for row in rows if len(row) == len(parent.elts))
        return self.of(module, module.assigned(binding))

    def _summed_losses(self, module: Module, total: ast.Name) -> Iterator[ast.Name]:
        """The losses that a loss is the sum of, but not its weights or a loss that was detached."""
        binding = _reaching(module, total)
        for operand in syntax.operands(module.assigned(binding)) if isinstance(binding, ast.Name) else ():
            if isinstance(operand, ast.Name) and operand.id.lower().rpartition("_")[2] == "loss":
                source = _reaching(module, operand)
                value = module.assigned(source) if isinstance(source, ast.Name) else None
                calls = [part for part in syntax.operands(value) if isinstance(part, ast.Call)]
                if any(
                    _KEEPS.fullmatch(syntax.last_name(call.func))
                    and isinstance(call.func, ast.Attribute)
                    and not self.is_off(module, call)
                    for call in calls
                ):
                    yield operand

    def _result(self, module: Module, call: ast.Call) -> Graph | None:
        name, dotted = syntax.last_name(call.func), self._names.dotted(module, call.func)
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        callee = self._names.callee(module, call)
        if name in self._trained_models(module) or _LAYERS.fullmatch(dotted) and not any(_frozen(module)):
            if not callee or all(self._may_carry(callee, value) for value in callee.returns):
                return Graph(module, call, is_spent=False)
        if callee:
            return _best(self.of(callee.module, value) for value in callee.returns)
        if _TAKES_TENSORS.fullmatch(dotted):
            return self._tensor(module, arguments)
        if name == "dict":
            found = self._tensor(module, arguments)
            return found and dataclasses.replace(found, is_boxed=True)
        if _KEEPS.fullmatch(name):
            if isinstance(call.func, ast.Attribute) and (found := self._tensor(module, [call.func.value])):
                return found
            if re.fullmatch(r"torch\.[\w.]+", dotted):
                return self._tensor(module, arguments[:2])
        return None

    def _may_carry(self, forward: Scope, value: ast.expr) -> bool:
        """Whether a model's own `forward` plainly returns one tensor, graph and all."""
        cuts = {"detach", "item", "numpy", "sample", "argmax"}
        return (
            not isinstance(value, ast.Tuple | ast.Dict)
            and not self.is_off(forward.module, value)
            and not any(syntax.last_name(call.func) in cuts for call in forward.calls)
        )

    def _trained_models(self, module: Module) -> set[str]:
        """The last names of the objects whose parameters go to an optimizer."""
        if module not in self._trained:
            self._trained[module] = {
                syntax.last_name(call.func.value)
                for call in module.calls.get("parameters", ())
                for _, outer in module.around(call)
                if isinstance(call.func, ast.Attribute) and isinstance(outer, ast.Call)
                if self._names.dotted(module, outer.func).startswith("torch.optim.")
            } - {"", *_frozen(module)}
        return self._trained[module]

    def fates(self, module: Module, target: ast.AST, seen: set[ast.AST]) -> Iterator[str]:
        """Where the graphs in a variable or an attribute may go: to BACKWARD, or to code that is UNKNOWN."""
        for use in module.same_variable(target):
            if isinstance(use.ctx, ast.Load) and use not in seen and not module.is_called(use):
                seen.add(use)
                yield from self._fate(module, use, seen)

    def _fate(self, module: Module, use: ast.AST, seen: set[ast.AST]) -> Iterator[str]:
        for child, parent in module.around(use):
            match parent:
                case ast.Attribute(attr="backward") | ast.Call(func=ast.Attribute(attr="backward" | "grad")):
                    yield BACKWARD
                case ast.Attribute() if _ENDS.fullmatch(parent.attr) and parent.attr != "float":
                    return
                case ast.Call(func=ast.Attribute(attr="append" | "extend", value=holder)) if child is not parent.func:
                    yield from () if self._names.is_container(module, holder_of(holder)) else [UNKNOWN]
                    yield from self._moved(module, [holder], seen)
                    return
                case ast.Call() if child is not parent.func:
                    name = syntax.last_name(parent.func)
                    if _ENDS.fullmatch(name) or self._names.dotted(module, parent.func).startswith(
                        ("numpy.", "wandb.")
                    ):
                        return
                    if not _KEEPS.fullmatch(name) and name not in ("zip", "enumerate", "reversed", "list"):
                        yield UNKNOWN
                case ast.FormattedValue() | ast.Compare() | ast.If() | ast.While() | ast.Expr() | ast.Delete():
                    return
                case ast.Return() | ast.Yield() | ast.Lambda() | ast.NamedExpr():
                    yield UNKNOWN
                case ast.Assign():
                    yield from self._moved(module, parent.targets, seen)
                    return
                case ast.AugAssign() | ast.AnnAssign() | ast.For() | ast.comprehension():
                    yield from self._moved(module, [parent.target], seen)
                    return

    def _moved(self, module: Module, targets: Iterable[ast.expr], seen: set[ast.AST]) -> Iterator[str]:
        for target in map(holder_of, targets):
            if isinstance(target, ast.Tuple | ast.List):
                yield from self._moved(module, target.elts, seen)
            else:
                yield from () if isinstance(target, ast.Name) else [UNKNOWN]
                yield from self.fates(module, target, seen)


def holder_of(target: ast.expr) -> ast.expr:
    """`self.logs` of `self.logs["loss"]` and of `self.logs.setdefault("loss", [])`."""
    match target:
        case ast.Subscript(value=inner) | ast.Call(func=ast.Attribute(value=inner, attr="setdefault")):
            return holder_of(inner)
    return target


def _exclude_each_other(module: Module, one: ast.AST, other: ast.AST) -> bool:
    """Whether they are in the two branches of an `if`."""
    sides = {parent: child in parent.body for child, parent in module.around(one) if isinstance(parent, ast.If)}
    return any(
        isinstance(parent, ast.If) and parent in sides and sides[parent] != (child in parent.body)
        for child, parent in module.around(other)
    )


def _frozen(module: Module) -> Iterator[str]:
    """Names in the statements that switch `requires_grad`, and in the loops around them."""
    for use in (*module.uses.get("requires_grad", ()), *module.uses.get("requires_grad_", ())):
        loops = [parent.iter for _, parent in module.around(use) if isinstance(parent, ast.For)]
        yield from (syntax.last_name(part) for node in (use, *loops) for part in ast.walk(node))


def _reaching(module: Module, use: ast.Name) -> ast.AST | None:
    """The last binding above a use, in its own scope."""
    earlier = [
        node
        for node in module.scope(use).bindings.get(use.id, ())
        if syntax.end(node if hasattr(at := module.statement(node), "body") else at) <= syntax.start(use)
    ]
    return earlier[-1] if earlier else None


def _differentiated(call: ast.Call) -> ast.Name | None:
    """`x` of `x.backward()`, `(x / n).mean().backward()`, `scaler.scale(x).backward()` and `fabric.backward(x)`."""
    node = getattr(call.func, "value", None)
    if call.args:  # or else it is a hand-written layer's method, which takes a gradient
        node = call.args[0] if syntax.words(call.func) & {"accelerator", "fabric", "autograd", "engine"} else None
    while True:
        match node:
            case ast.BinOp(op=ast.Div(), left=inner) | ast.BinOp(left=inner, right=ast.Constant()):
                node = inner
            case ast.UnaryOp(operand=inner) | ast.Call(ast.Attribute(attr="scale"), [inner]):
                node = inner
            case ast.Call(func=ast.Attribute(value=inner, attr="mean" | "sum"), args=[]):
                node = inner
            case _:
                return node if isinstance(node, ast.Name) else None


def _best(graphs: Iterable[Graph | None]) -> Graph | None:
    return max(filter(None, graphs), key=lambda graph: graph.is_spent, default=None)
