"""`jax.jit` of a new function object on every pass of a loop.

JAX keys its cache on the function's identity. Jitting the same function again costs nothing, but a lambda, a partial,
a nested def, a bound method or the result of `jax.grad` is a new object each time that it is evaluated.
"""

import ast
import re
from collections.abc import Iterator

from caulk.check import syntax
from caulk.check.finding import Trap
from caulk.check.libraries import JIT
from caulk.check.loops import OTHER, SWEEP, Loops, Region
from caulk.check.module import Module, Scope
from caulk.check.names import Instance, Names
from caulk.check.syntax import Function
from caulk.diagnosis.verdict import LEAK

_WRAPS = re.compile(
    r"functools\.partial|jax\.(grad|value_and_grad|vmap|jit|checkpoint|remat|jacfwd|jacrev|hessian|tree_util\.Partial)"
)
_DATA = {"batch", "batches", "minibatch", "minibatches", "loader", "dataloader", "dataset"}
_FIX = "Jit it once, outside the loop, and pass what changes as an argument."


class Recompile:
    def __init__(self, names: Names) -> None:
        self._names, self._loops = names, Loops(names, any_period=True)

    def find(self, module: Module) -> Iterator[Trap]:
        for loop in self._loops.of(module):
            for region in self._loops.repeated(loop):
                for site, made, what in self._jits(region):
                    depths = list(self._calls_of(region, made))
                    if not depths or not self._loops.is_usual(region, site):
                        continue
                    kind = self._loops.kind(loop)
                    if kind != SWEEP and (kind != OTHER or self._is_repetitive(loop, region, min(depths))):
                        home = region.scope.module
                        where = self._loops.describe(loop, kind, home)
                        message = f"{what} is jitted anew {where}, so JAX compiles it again each time."
                        yield Trap("recompile", LEAK, home, site, what, message, _FIX)

    def _is_repetitive(self, loop: Region, region: Region, depth: int) -> bool:
        """Whether a loop with no sign of training repeats the same work.

        Its passes may instead each be a trial that needs a function of its own.
        """
        is_long = (
            self._loops.counts(loop)
            or isinstance(loop.node, ast.For)
            and bool(syntax.words(loop.node.target, loop.node.iter) & _DATA)
        )
        is_used_once = depth == 0
        return is_long and is_used_once if region.through else is_long or is_used_once

    def _jits(self, region: Region) -> Iterator[tuple[ast.expr, ast.AST, str]]:
        """Where a new function is jitted, the node that gives the result, and the function in words."""
        module = region.scope.module
        for call in region.calls:
            if JIT.fullmatch(self._names.dotted(module, call.func)):
                given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "fun")]
                if given and (what := self._new_function(region, given[0])):
                    yield call, call, what
        for bindings in region.scope.bindings.values():
            for node in bindings:
                if isinstance(node, Function) and region.holds(node):
                    for decorator in node.decorator_list:
                        if JIT.fullmatch(self._names.decorator(module, decorator)):
                            yield decorator, node, f"The nested function {node.name}()"

    def _new_function(self, region: Region, node: ast.AST | None) -> str | None:
        module = region.scope.module
        match node:
            case ast.Lambda():
                return "A lambda"
            case ast.FunctionDef():
                return f"The nested function {node.name}()"
            case ast.Attribute(value=owner, attr="apply") if self._is_flax(module, owner):
                return f"The bound method {syntax.brief(node)}"
            case ast.Attribute(value=owner) if isinstance(self._names.value(module, owner), Instance):
                method = self._names.value(module, node)
                if isinstance(method, Scope) and method.parent and method.parent.is_class:
                    return None if self._names.decorators(method) else f"The bound method {syntax.brief(node)}"
            case ast.Call():
                factory = self._names.callee(module, node)
                if _WRAPS.fullmatch(self._names.dotted(module, node.func)) or self._makes_closure(
                    factory, module, node
                ):
                    return f"The result of {syntax.brief(node)}"
            case ast.Name():
                bindings = region.scope.bindings.get(node.id, [])
                earlier = [at for at in bindings if syntax.end(module.statement(at)) <= syntax.start(node)]
                if earlier and region.holds(last := earlier[-1]) and self._loops.is_usual(region, last):
                    return self._new_function(region, module.assigned(last) if isinstance(last, ast.Name) else last)
        return None

    def _is_flax(self, module: Module, node: ast.expr) -> bool:
        value = self._names.value(module, node)
        classes = self._names.lineage(value.of) if isinstance(value, Instance) else [value]
        rebound = any(isinstance(use.ctx, ast.Store) for use in module.uses["apply"])  # net.apply = jit(net.apply)
        return not rebound and any(isinstance(cls, str) and cls.startswith("flax.linen.") for cls in classes)

    def _makes_closure(self, factory: Scope | None, module: Module, call: ast.Call) -> bool:
        result = self._names.value(module, call)
        return bool(
            factory and not self._names.decorators(factory) and isinstance(result, Scope) and result.parent is factory
        )

    def _calls_of(self, region: Region, made: ast.AST) -> Iterator[int]:
        """For each call of the jitted function in the same pass, the inner loops around it. Only a call compiles."""
        module = region.scope.module
        parent = module.parent(made)
        if isinstance(made, Function) or isinstance(parent, ast.Assign | ast.AnnAssign):
            target = parent.targets[0] if isinstance(parent, ast.Assign) else getattr(parent, "target", None)
            uses = [
                use
                for use in module.uses.get(made.name if isinstance(made, Function) else syntax.last_name(target), ())
                if module.scope(use) is region.scope and region.holds(use) and syntax.start(use) > syntax.end(made)
                if isinstance(use.ctx, ast.Load)
            ]
            if not any(_is_put_in_a_table(module.parent(use)) for use in uses):
                yield from (depth for use in uses for depth in self._calls_of(region, use))
        elif isinstance(parent, ast.Call) and (parent.func is made or self._hands_over(module, parent, made)):
            yield region.depth(made) + (parent.func is not made)
        elif isinstance(parent, ast.Return) and region.through:
            yield from self._calls_of(*region.through[-1])

    def _hands_over(self, module: Module, call: ast.Call, argument: ast.AST) -> bool:
        """Whether the project's function that gets `argument` calls it."""
        callee = self._names.callee(module, call)
        if not callee or not isinstance(callee.node, Function):
            return False
        parameters = [known.arg for known in callee.node.args.args if known.arg != "self"]
        name = next((name for name, given in zip(parameters, call.args, strict=False) if given is argument), None)
        return any(isinstance(inner.func, ast.Name) and inner.func.id == name for inner in callee.calls)


def _is_put_in_a_table(parent: ast.AST) -> bool:
    match parent:
        case ast.Assign([ast.Subscript()]) | ast.Call(ast.Attribute(attr="append")):
            return True
    return False
