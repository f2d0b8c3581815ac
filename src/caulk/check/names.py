"""What an expression refers to, as far as the source makes it certain."""

import ast
from dataclasses import dataclass
from pathlib import Path

from caulk.check import syntax
from caulk.check.module import Module, Scope
from caulk.check.project import Project
from caulk.check.syntax import Function


@dataclass(frozen=True)
class Instance:
    of: Scope


@dataclass(frozen=True)
class Literal:
    node: ast.Constant | ast.Dict | ast.List | ast.Tuple | ast.Set
    module: Module


# A str is a library's dotted name, with `()` for a call's result: "torch.optim.Adam().step". A Path is the location of
# one of the project's modules, and a Scope one of its functions or classes. None is unknown.
Value = str | Path | Scope | Instance | Literal | None


class Names:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._known: dict[ast.AST, Value] = {}

    def value(self, module: Module, node: ast.AST | None) -> Value:
        """What an expression, or one binding of a name, refers to."""
        if node is None:
            return None
        if node not in self._known:
            self._known[node] = None  # what depends on itself is unknown
            self._known[node] = self._evaluate(module, node)
        return self._known[node]

    def dotted(self, module: Module, node: ast.AST | None) -> str:
        return value if isinstance(value := self.value(module, node), str) else ""

    def constant(self, module: Module, node: ast.AST | None) -> object:
        value = self.value(module, node)
        return value.node.value if isinstance(value, Literal) and isinstance(value.node, ast.Constant) else None

    def is_listed(self, module: Module, node: ast.AST) -> bool:
        """Whether it is a list, tuple or set whose items are written out."""
        return isinstance(value := self.value(module, node), Literal) and bool(getattr(value.node, "elts", None))

    def is_container(self, module: Module, node: ast.AST) -> bool:
        """Whether a variable or an attribute starts as a plain container or number, which does nothing of its own."""
        values = [module.assigned(use) for use in module.same_variable(node) if isinstance(use.ctx, ast.Store)]
        return any(
            isinstance(value, ast.Constant | ast.List | ast.Dict | ast.ListComp | ast.DictComp)
            or syntax.last_name(getattr(value, "func", None)) in ("list", "deque", "defaultdict", "zeros", "tensor")
            for value in values
        )

    def callee(self, module: Module, call: ast.Call) -> Scope | None:
        """The project's function whose body the call runs."""
        value = self.value(module, call.func)
        if isinstance(value, Instance):
            value = self._inherited(value.of, "__call__") or self._inherited(value.of, "forward")
        elif isinstance(value, Scope) and value.is_class:
            value = self._inherited(value, "__init__") or self._inherited(value, "__post_init__")
        return value if isinstance(value, Scope) and not value.is_class and not value.is_generator else None

    def callers(self, function: Scope) -> list[ast.Call]:
        """The calls of a function in its own file."""
        named = function.parent if function.name.endswith(".__init__") and function.parent else function
        calls = function.module.calls.get(getattr(named.node, "name", "<lambda>"), [])
        return [call for call in calls if self.callee(function.module, call) is function]

    def lineage(self, cls: Scope) -> list[Scope | str]:
        """A class and its bases."""
        found: list[Scope | str] = [cls]
        for known in found:
            if isinstance(known, Scope) and isinstance(known.node, ast.ClassDef):
                bases = [self.value(known.module, base) for base in known.node.bases]
                found += [base for base in bases if isinstance(base, Scope | str) and base not in found]
        return found

    def decorators(self, function: Scope) -> list[str]:
        return [self.decorator(function.module, node) for node in getattr(function.node, "decorator_list", ())]

    def decorator(self, module: Module, node: ast.expr) -> str:
        """`jax.jit` for `@jax.jit`, `@jax.jit(...)` and `@partial(jax.jit, ...)`."""
        return self.dotted(module, node).removesuffix("()") or syntax.last_name(node)

    def member(self, owner: Value, name: str, visited: tuple[Path, ...] = ()) -> Value:
        if isinstance(owner, str):
            return f"{owner}.{name}"
        if isinstance(owner, Scope) and owner.is_class:
            return self._inherited(owner, name)
        if isinstance(owner, Instance):
            return self._attribute(owner.of, name) or self._inherited(owner.of, name)
        if isinstance(owner, Path) and owner not in visited:
            module = self.project.at(owner)
            found = module and self._global(module, name, (*visited, owner))
            return found or (owner / name if self.project.exists(owner / name) else None)
        return None

    def origin(self, module: Module, statement: ast.ImportFrom) -> Value:
        found = self.project.locate(module, statement.module or "", statement.level)
        return found[-1] if found else statement.module

    def _evaluate(self, module: Module, node: ast.AST) -> Value:
        match node:
            case ast.Name(ctx=ast.Load()):
                owner = module.scope(node).owner_of(node.id)
                return self._variable(owner, node.id, node) if owner else self._global(module, node.id, ())
            case ast.Name() | ast.Attribute(ctx=ast.Store()):
                item = module.parent(node)
                return self.value(
                    module, item.context_expr if isinstance(item, ast.withitem) else module.assigned(node)
                )
            case ast.Attribute():
                return self.member(self.value(module, node.value), node.attr)
            case ast.Call():
                return self._result(module, node)
            case ast.alias():
                statement = module.parent(node)
                if isinstance(statement, ast.ImportFrom):
                    return self.member(self.origin(module, statement), node.name)
                dotted = node.name if node.asname else node.name.partition(".")[0]
                return found[-1] if (found := self.project.locate(module, dotted)) else dotted
            case ast.arg():
                return self._parameter(module, node)
            case ast.Constant() | ast.Dict() | ast.List() | ast.Tuple() | ast.Set():
                return Literal(node, module)
        return module.bodies.get(node)

    def _result(self, module: Module, call: ast.Call) -> Value:
        name, scope = syntax.last_name(call.func), module.scope(call)
        if name in ("__import__", "import_module") and call.args:
            return library if isinstance(library := self.constant(module, call.args[0]), str) else None
        if name == "super" and scope.parent and scope.parent.is_class:
            return next(iter(self.lineage(scope.parent)[1:]), None)
        if isinstance(call.func, ast.Attribute) and name in ("to", "cuda", "eval", "train"):  # a torch module's chain
            if isinstance(receiver := self.value(module, call.func.value), Instance):
                return None if self._inherited(receiver.of, name) else receiver
        called = self.value(module, call.func)
        if called == "functools.partial" and call.args:
            return self.value(module, call.args[0])
        if isinstance(called, str):
            return f"{called}()"
        if isinstance(called, Scope):
            return Instance(called) if called.is_class else self._agreed(called.module, called.returns)
        return None

    def _agreed(self, module: Module, nodes: list[ast.expr] | list[ast.AST]) -> Value:
        """The one value of all of them. `x = None`, as a placeholder or a fallback, does not count."""
        values = {self.value(module, node) for node in nodes}
        values -= {value for value in values if isinstance(value, Literal) and getattr(value.node, "value", 0) is None}
        return values.pop() if len(values) == 1 else None

    def _variable(self, owner: Scope, name: str, use: ast.AST | None = None) -> Value:
        module, bindings = owner.module, owner.bindings[name]
        if len(bindings) > 1 and all(module.parent(module.statement(node)) is owner.node for node in bindings):
            if use and module.scope(use) is owner:  # straight-line code: the latest counts
                bindings = [node for node in bindings if syntax.end(module.statement(node)) <= syntax.start(use)]
            bindings = bindings[-1:]
        return self._agreed(module, bindings)

    def _global(self, module: Module, name: str, visited: tuple[Path, ...]) -> Value:
        if name in module.top.bindings:
            return self._variable(module.top, name)
        for star in reversed(module.top.bindings.get("*", [])):
            statement = module.parent(star)
            origin = self.origin(module, statement) if isinstance(statement, ast.ImportFrom) else None
            if isinstance(origin, Path) and (found := self.member(origin, name, visited)):
                return found
        return None

    def _inherited(self, cls: Scope, name: str) -> Value:
        for base in self.lineage(cls):
            if isinstance(base, Scope) and name in base.bindings:
                return self._variable(base, name)
        return None

    def _attribute(self, cls: Scope, name: str) -> Value:
        """What the methods assign to `self.name`."""
        for base in self.lineage(cls):
            if isinstance(base, Scope):
                stores: list[ast.AST] = [
                    use
                    for use in base.module.uses.get(name, ())
                    if isinstance(use, ast.Attribute) and isinstance(use.ctx, ast.Store)
                    if syntax.last_name(use.value) == "self" and base.module.scope(use).parent is base
                ]
                if stores:
                    return self._agreed(base.module, stores)
        return None

    def _parameter(self, module: Module, parameter: ast.arg) -> Value:
        """`self`, or the project's class that it is annotated with, or what every caller in the file passes."""
        definition = module.parent(module.parent(parameter))
        function = module.bodies[definition]
        if not isinstance(definition, Function) or not function.parent:
            return None
        positional = [*definition.args.posonlyargs, *definition.args.args]
        if function.parent.is_class and "staticmethod" not in self.decorators(function):
            if positional[:1] == [parameter]:
                return function.parent if parameter.arg == "cls" else Instance(function.parent)
            positional = positional[1:]
        if isinstance(annotation := self.value(module, parameter.annotation), Scope) and annotation.is_class:
            return Instance(annotation)
        passed: list[ast.AST] = []
        for call in self.callers(function):
            given = {known.arg: value for known, value in zip(positional, call.args, strict=False)}
            given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
            if parameter.arg not in given:
                return None
            passed.append(given[parameter.arg])
        return self._agreed(module, passed)
