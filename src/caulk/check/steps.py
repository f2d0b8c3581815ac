"""Boils each body down to the steps that matter to settings: imports, calls, backend starts and assignments."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from caulk.check import libraries, syntax
from caulk.check.environ import Write, writes
from caulk.check.module import Module, Scope
from caulk.check.names import Names
from caulk.settings import CUDA, JAX, TORCH

IMPORTED, STARTED = "imported", "started"


@dataclass(frozen=True)
class Event:
    what: str  # IMPORTED or STARTED
    readers: tuple[str, ...]
    module: Module
    node: ast.AST


@dataclass(frozen=True)
class Launch:
    workers: bool  # a library's env workers, as opposed to a process of the script's own


@dataclass(frozen=True)
class Choice:
    branches: Sequence[list["Step"]]


@dataclass(frozen=True)
class Repeat:
    body: list["Step"]
    at_least_once: bool


@dataclass(frozen=True)
class IfMain:
    script: list["Step"]
    imported: list["Step"]


# A Module is an import, a Scope a call, and a statement a way out: return, raise, break or continue.
Step = Event | Write | Launch | Choice | Repeat | IfMain | Module | Scope | ast.stmt


class Steps:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._known: dict[Scope, list[Step]] = {}
        self._without_writes: set[Scope] = set()

    def of(self, scope: Scope) -> list[Step]:
        if scope not in self._known:
            body = getattr(scope.node, "body", [])
            self._known[scope] = self._all(scope.module, body if isinstance(body, list) else [body])
        return self._known[scope]

    def leads_to_a_write(self, start: Scope) -> bool:
        """Whether running the scope can reach an assignment of a setting.

        Few files do, and to follow each through all its imports would take quadratic time in a large package.
        """
        pending: list[Step] = [start]
        seen: set[Scope] = set()
        while pending:
            match step := pending.pop():
                case Write():
                    return True
                case Module():
                    pending.append(step.top)
                case Scope() if step not in seen and step not in self._without_writes:
                    seen.add(step)
                    pending += self.of(step)
                case Choice():
                    pending += [inner for branch in step.branches for inner in branch]
                case Repeat():
                    pending += step.body
                case IfMain():
                    pending += [*step.script, *step.imported]
        self._without_writes |= seen
        return False

    def _all(self, module: Module, nodes: Sequence[ast.AST | None]) -> list[Step]:
        return [step for node in nodes if node for step in self._one(module, node)]

    def _one(self, module: Module, node: ast.AST) -> list[Step]:
        def of(*nodes: ast.AST | None) -> list[Step]:
            return self._all(module, nodes)

        match node:
            case ast.Name() | ast.Constant():
                return []
            case ast.Import() | ast.ImportFrom():
                return list(self._imports(module, node))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                return of(*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults)
            case ast.If():
                test = ast.unparse(node.test) if isinstance(node.test, ast.Compare) else syntax.last_name(node.test)
                if test in ("__name__ == '__main__'", "'__main__' == __name__"):
                    return [IfMain(of(*node.body), of(*node.orelse))]
                if test == "TYPE_CHECKING" or isinstance(node.test, ast.Constant) and not node.test.value:
                    return of(*node.orelse)
                return [*of(node.test), Choice([of(*node.body), of(*node.orelse)])]
            case ast.IfExp():
                return [*of(node.test), Choice([of(node.body), of(node.orelse)])]
            case ast.BoolOp():
                return [*of(node.values[0]), Choice([of(*node.values[1:]), []])]
            case ast.Match():
                return [*of(node.subject), Choice([*(of(*case.body) for case in node.cases), []])]
            case ast.For() | ast.AsyncFor():
                body = Repeat(of(*node.body), self._is_filled(module, node.iter))
                return [*of(node.iter), body, Choice([of(*node.orelse), []])]
            case ast.While():
                return [*of(node.test), Repeat(of(*node.body), bool(self._names.constant(module, node.test)))]
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                first, *others = node.generators
                surely = not (others or first.ifs or isinstance(node, ast.GeneratorExp))
                items = of(node.key, node.value) if isinstance(node, ast.DictComp) else of(node.elt)
                return [*of(first.iter), Repeat(items, surely and self._is_filled(module, first.iter))]
            case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
                return [*of(*ast.iter_child_nodes(node)), node]
            case ast.Assign():
                return of(node.value, *node.targets)
            case ast.Call():
                return [*of(node.func, *node.args, *node.keywords), *self._call(module, node)]
        if handlers := getattr(node, "handlers", None):  # a handler may run before any of the body has
            main = of(*getattr(node, "body", ()), *getattr(node, "orelse", ()))
            rescues = Choice([*(of(*handler.body) for handler in handlers), []])
            ends_early = any(isinstance(step, ast.stmt) for step in main)
            steps: list[Step] = [Choice([main, [rescues]])] if ends_early else [*main, rescues]
            return [*steps, *of(*getattr(node, "finalbody", ()))]
        return [*of(*ast.iter_child_nodes(node)), *writes(self._names, module, node)]

    def _is_filled(self, module: Module, iterable: ast.expr) -> bool:
        match iterable:
            case ast.Call(ast.Name("range"), [count]):
                return isinstance(number := self._names.constant(module, count), int) and number > 0
        return self._names.is_listed(module, iterable)

    def _imports(self, module: Module, node: ast.Import | ast.ImportFrom) -> Iterator[Step]:
        project = self._names.project
        for alias in node.names:
            dotted, level = (alias.name, 0) if isinstance(node, ast.Import) else (node.module or "", node.level)
            locations: list[Path] = project.locate(module, dotted, level)
            if locations and isinstance(node, ast.ImportFrom):
                locations = [*locations, locations[-1] / alias.name]
            yield from filter(None, map(project.at, locations))
            if not locations and (readers := libraries.LOADS.get(dotted.partition(".")[0])):
                yield Event(IMPORTED, readers, module, node)

    def _call(self, module: Module, call: ast.Call) -> Iterator[Step]:
        names = self._names
        name, value = names.dotted(module, call.func), names.value(module, call.func)
        callee = names.callee(module, call)
        yield from writes(names, module, call)
        aliases = [name]
        if isinstance(value, Scope) and value.is_class and not callee:  # a subclass with the library's constructor
            aliases = [base for base in names.lineage(value) if isinstance(base, str)]
        elif callee and any(map(libraries.JIT.fullmatch, names.decorators(callee))):
            aliases = ["jax.jit()"]
        aliases = [alias.removesuffix(".__init__") for alias in aliases]
        readers = [reader for reader, calls in libraries.STARTS.items() if any(map(calls.fullmatch, aliases))]
        readers += [JAX] if name == "flax.nnx.Rngs" and (call.args or call.keywords) else []
        readers += [TORCH] if not callee and self._uses_cuda(module, call, name) else []
        if readers:
            # JAX starts every platform that it has, unless it is told which.
            may_spare_cuda = readers == [JAX] and any("jax_platforms" in line.lower() for line in module.source.lines)
            yield Event(STARTED, (JAX,) if may_spare_cuda else (*readers, CUDA), module, call)
        if any(map(libraries.LAUNCHES.fullmatch, aliases)) and not self._runs_a_tool(module, call):
            yield Launch(workers=False)
        spoken = (call.func, *call.args, *(keyword.value for keyword in call.keywords))
        if any(
            map(libraries.WORKERS.fullmatch, (*map(syntax.last_name, spoken), *(k.arg or "" for k in call.keywords)))
        ):
            yield Launch(workers=True)
        if (
            libraries.RUNNERS.fullmatch(name)
            and call.args
            and isinstance(main := names.value(module, call.args[0]), Scope)
        ):
            callee = None if main.is_class else main
        if callee:
            yield callee

    def _uses_cuda(self, module: Module, call: ast.Call, name: str) -> bool:
        method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
        allocates = name.startswith("torch.") and name != "torch.device" or libraries.SB3_MODEL.fullmatch(name)
        devices = [
            keyword.value for keyword in call.keywords if keyword.arg == "device" and (allocates or method == "to")
        ]
        if libraries.SB3_MODEL.fullmatch(name) and all(self._names.constant(module, at) == "auto" for at in devices):
            return all(keyword.arg for keyword in call.keywords)  # it takes the GPU, unless **options say otherwise
        devices += call.args[:1] if method == "to" else []
        return method == "cuda" or any(self._is_cuda(module, device) for device in devices)

    def _is_cuda(self, module: Module, device: ast.AST | None) -> bool:
        if isinstance(device, ast.Name) and (owner := module.scope(device).owner_of(device.id)):
            if len(bindings := owner.bindings[device.id]) == 1 and isinstance(bindings[0], ast.Name):
                device = module.assigned(bindings[0])
        if isinstance(device, ast.Call) and self._names.dotted(module, device.func) == "torch.device" and device.args:
            device = device.args[0]
        if isinstance(device, ast.IfExp) and "available" in syntax.words(device.test):
            device = device.body  # without a GPU the setting does not matter
        return str(self._names.constant(module, device)).startswith("cuda")

    def _runs_a_tool(self, module: Module, call: ast.Call) -> bool:
        command = call.args[0] if call.args else None
        if isinstance(command, ast.List | ast.Tuple) and command.elts:
            command = command.elts[0]
        return bool(libraries.TOOLS.match(str(self._names.constant(module, command))))
