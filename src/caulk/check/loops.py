"""Which loops are a training's, and what runs on each of their passes."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from caulk.check import libraries, syntax
from caulk.check.module import Module, Scope
from caulk.check.names import Names
from caulk.check.syntax import Comprehension, Loop

STEP, EPISODE, SWEEP, OTHER = "step", "episode", "sweep", "other"

_DEEPEST = 6  # calls followed from a loop
_RARE = 10  # passes: `if step % n == 0` is deliberate rationing from here on
_COUNTERS = {"range", "trange", "count"}
_STEPS, _EPISODES = {"step", "steps", "timestep", "timesteps"}, {"episode", "episodes", "ep"}
_TRIALS = {"seed", "seeds", "trial", "trials", "fold", "folds", "experiment", "experiments", "runs", "configs"}
_TRIAL = {"run", "repeat", "attempt", "retry"}  # only as the whole name of the variable
_ENDINGS = {"done", "dones", "terminated", "truncated", "terminations", "truncations", "terminal"}
_DEVICES = {"cuda", "gpu", "mps", "xpu"}
_WARM_UP = {"len", "warmup", "warm", "starts"}
_RUN_ONCE = ("functools.cache", "functools.lru_cache", "functools.cached_property")


@dataclass(frozen=True)
class Region:
    """Code that runs again and again: a loop's body, a method that a library calls, or a function that they call."""

    scope: Scope
    node: ast.AST  # the loop or the definition
    through: tuple[tuple["Region", ast.Call], ...] = ()  # the calls that lead here, outermost first

    def holds(self, node: ast.AST) -> bool:
        if isinstance(self.node, Loop):
            return syntax.start(self.node.body[0]) <= syntax.start(node) <= syntax.end(self.node.body[-1]) or any(
                decorator is node for decorator in getattr(self.node.body[0], "decorator_list", ())
            )
        return self.node is self.scope.node or syntax.contains(self.node, node)

    @property
    def calls(self) -> list[ast.Call]:
        return [call for call in self.scope.calls if self.holds(call)]

    def depth(self, node: ast.AST) -> int:
        """How many of the region's inner loops hold `node`."""
        inner = [parent for _, parent in self.around(node) if parent is not self.node]
        return sum(isinstance(parent, Loop | Comprehension) for parent in inner)

    def around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        for child, parent in self.scope.module.around(node):
            yield child, parent
            if parent is self.node:
                return


class Loops:
    def __init__(self, names: Names, any_period: bool = False) -> None:
        """Finds loops through `names`.

        With `any_period`, what runs every nth pass counts as usual, however large n is.
        """
        self._names, self._any_period = names, any_period

    def of(self, module: Module) -> Iterator[Region]:
        """The module's regions. Inner loops come before outer ones, and the methods that a library calls last."""
        for loop in sorted(module.nodes(ast.For, ast.AsyncFor, ast.While), key=syntax.start, reverse=True):
            yield Region(module.scope(loop), loop)
        for node, method in module.bodies.items():
            bases = libraries.HOOKS.get(getattr(node, "name", ""))
            if bases and method.parent and method.parent.is_class:
                if any(isinstance(base, str) and bases.fullmatch(base) for base in self._names.lineage(method.parent)):
                    yield Region(method, node)

    def describe(self, loop: Region, kind: str, seen_from: Module) -> str:
        if not isinstance(loop.node, Loop):
            return f"on every call of {loop.scope.name}()"
        return f"in the {'' if kind == OTHER else f'{kind} '}loop at {loop.scope.module.where(loop.node, seen_from)}"

    def repeated(self, loop: Region) -> Iterator[Region]:
        """The loop, and the project's functions that it calls on most passes."""
        regions, seen = [loop], set()
        for region in regions:
            yield region
            for call in region.calls if len(region.through) < _DEEPEST else ():
                callee = self._names.callee(region.scope.module, call)
                if callee and callee not in seen and self.is_usual(region, call):
                    seen.add(callee)
                    decorators = self._names.decorators(callee)  # a jitted function's body runs once too, to be traced
                    if not any(name in _RUN_ONCE or libraries.JIT.fullmatch(name) for name in decorators):
                        regions.append(Region(callee, callee.node, (*region.through, (region, call))))

    def kind(self, loop: Region) -> str:
        node, module = loop.node, loop.scope.module
        if not isinstance(node, Loop):
            return STEP
        deeds = set(self._deeds(loop, 0, set()))
        named = syntax.words(node.test if isinstance(node, ast.While) else node.target)
        gathers = ("step", 1) in deeds  # a whole episode or rollout on each pass
        counter = named if self.counts(loop) or gathers else set()
        if (
            any(deed == "learn" for deed, _ in deeds)
            or self._is_sweep(loop, deeds)
            and not counter & (_STEPS | _EPISODES)
        ):
            return SWEEP
        if (
            counter & _EPISODES
            or gathers
            and ("reset", 0) in deeds
            and ("step", 0) not in deeds
            and self._is_long(loop)
        ):
            return EPISODE
        if ("step", 0) in deeds or counter & _STEPS and not (gathers and isinstance(node, ast.While)):
            return STEP
        sources = ast.walk(node.iter) if isinstance(node, ast.For) else ()
        collects = any(libraries.COLLECTOR.fullmatch(self._names.dotted(module, part)) for part in sources)
        return STEP if collects or ("update", 0) in deeds and not gathers else OTHER

    def _is_sweep(self, loop: Region, deeds: set[tuple[str, int]]) -> bool:
        node = loop.node
        return (
            ("set-up", 0) in deeds
            or isinstance(node, ast.For)
            and bool(
                syntax.words(node.target, node.iter) & _TRIALS
                or syntax.last_name(node.target) in _TRIAL
                or self._names.is_listed(loop.scope.module, node.iter)
            )
        )

    def _is_long(self, loop: Region) -> bool:
        match loop.node:
            case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(int(count))])):
                return count >= _RARE
        return self.counts(loop)

    def counts(self, loop: Region) -> bool:
        """Whether it is a `while`, or a `for` over numbers."""
        iterable = getattr(loop.node, "iter", None)
        return iterable is None or any(syntax.last_name(part) in _COUNTERS for part in ast.walk(iterable))

    def _deeds(self, region: Region, depth: int, seen: set[tuple[Scope, int]]) -> Iterator[tuple[str, int]]:
        """What a pass does, each with the number of inner loops around it."""
        module = region.scope.module
        for call in region.calls:
            name, deep = syntax.last_name(call.func), depth + region.depth(call)
            is_method = isinstance(call.func, ast.Attribute)
            if libraries.SETS_UP.fullmatch(self._names.dotted(module, call.func)):
                if self.is_usual(region, call):
                    yield "set-up", deep
            elif is_method and name in ("step", "step_and_maybe_reset") and call.args:
                if not syntax.words(call.func) & {"scheduler", "scaler", "optimizer", "caulk"}:
                    yield "step", deep
            elif is_method and name in ("backward", "apply_gradients", "apply_updates"):
                yield "update", deep
            elif is_method and name == "reset":
                yield "reset", deep
            elif name == "learn" and (
                any(keyword.arg == "total_timesteps" for keyword in call.keywords)
                or self._names.dotted(module, call.func)
            ):
                yield "learn", deep
            callee = self._names.callee(module, call)
            if callee and deep <= 1 and (callee, deep) not in seen:
                seen.add((callee, deep))
                yield from self._deeds(Region(callee, callee.node), deep, seen)

    def is_usual(self, region: Region, node: ast.AST) -> bool:
        """Whether `node` runs on most passes, or once an episode. An unknown condition is taken to be rare."""
        module = region.scope.module
        for child, parent in region.around(node):
            if isinstance(parent, ast.ExceptHandler | ast.match_case):
                return False
            if isinstance(parent, ast.BoolOp) and child is not parent.values[0]:
                return False
            if isinstance(parent, ast.If | ast.IfExp) and child is not parent.test:
                is_else = child is parent.orelse or isinstance(parent.orelse, list) and child in parent.orelse
                if not self._is_often(module, parent.test, not is_else):
                    return False
            block = module.block(child) if isinstance(child, ast.stmt) else []
            if block and isinstance(region.node, Loop) and isinstance(block[-1], ast.Break | ast.Return | ast.Raise):
                # It runs once, on the way out. Leaving an inner loop is no way out.
                if not isinstance(block[-1], ast.Break) or not region.depth(child):
                    return False
            for guard in block[: block.index(child)] if isinstance(child, ast.stmt) and block else ():
                if isinstance(guard, ast.If) and isinstance(guard.body[-1], ast.Continue | ast.Return):
                    ends_the_loop = isinstance(guard.body[-1], ast.Return) and isinstance(region.node, Loop)
                    if not ends_the_loop and not self._is_often(module, guard.test, False):
                        return False
        return True

    def _is_often(self, module: Module, test: ast.expr, outcome: bool) -> bool:
        match test:
            case ast.UnaryOp(op=ast.Not()):
                return self._is_often(module, test.operand, not outcome)
            case ast.BoolOp():
                needs_all = isinstance(test.op, ast.And) == outcome
                return (all if needs_all else any)(self._is_often(module, part, outcome) for part in test.values)
            case ast.Name() if any(_is_end_flag(module, use) for use in module.same_variable(test)):
                return True
            case ast.Compare(left=ast.BinOp(op=ast.Mod(), right=right)) | ast.BinOp(op=ast.Mod(), right=right):
                period = self._names.constant(module, right)
                return self._any_period or isinstance(period, int) and period < _RARE
            case ast.Compare(ops=[ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as order], comparators=[limit]):
                is_past = isinstance(order, ast.Gt | ast.GtE) == outcome
                return is_past and bool(syntax.words(test) & _WARM_UP) and self._is_warm_up(test, limit)
        found = syntax.words(test)
        is_ending = found & _ENDINGS and not isinstance(test, ast.Compare)  # not `steps_done == limit`
        return bool(is_ending or outcome and found & _DEVICES and not found & {"memory", "mem", "clear", "empty"})

    def _is_warm_up(self, test: ast.expr, limit: ast.expr) -> bool:
        """Whether a condition only waits for training to start.

        It is `step > learning_starts` or `len(replay) >= batch_size`, but not `len(frames) > most`.
        """
        return "len" not in syntax.words(test) or bool(syntax.words(limit) & {"batch", "warmup", "starts", "min"})


def _is_end_flag(module: Module, name: ast.expr) -> bool:
    """Whether a name says that an episode has ended: `c` or `d` of `a, b, c, d, e = env.step(...)`."""
    row = module.parent(name)
    if not isinstance(row, ast.Tuple) or name not in row.elts[2:-1]:
        return False
    return syntax.last_name(getattr(module.assigned(row), "func", None)) == "step"
