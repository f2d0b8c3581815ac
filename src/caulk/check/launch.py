"""The late settings of a script that can safely be made for it at launch."""

import ast
from collections.abc import Iterator
from pathlib import Path

from caulk import settings
from caulk.check.environ import Write
from caulk.check.module import Module, Scope
from caulk.check.names import Names
from caulk.check.project import Project
from caulk.check.rules.late_setting import LateSetting
from caulk.check.steps import Choice, IfMain, Repeat, Step, Steps


def late_literals(script: Path) -> dict[str, tuple[str, str]]:
    """For each name its value, and the place that sets it. It is set on every path, and always to the same literal."""
    names = Names(Project())
    module = names.project.read(script, str(script))
    late = {(trap.node, trap.subject) for trap in LateSetting(names).find(module) if not trap.is_silenced}
    return {
        write.setting.name: (value, f"{write.module.file}:{write.node.lineno}")
        for write, value in literal_writes(names, module)
        if (write.node, write.setting.name) in late and write.setting.reader != settings.CUDA
    }


def literal_writes(names: Names, script: Module) -> Iterator[tuple[Write, str]]:
    """The assignments that the script is sure to make, of a value that works and is the setting's only one."""
    found = list(_writes(Steps(names), script.top, script, True, set()))
    for write, certain in found:
        values = {other.value for other, _ in found if other.setting is write.setting}
        if certain and (value := write.value) and values == {value} and "\0" not in value and "mimalloc" not in value:
            if not settings.faults(write.setting.reader, {write.setting.name: value}):
                yield write, value


def _writes(
    steps: Steps, scope: Scope, script: Module, certain: bool, seen: set[tuple[Scope, bool]]
) -> Iterator[tuple[Write, bool]]:
    """Each assignment that the script can reach, and whether it is sure to."""

    def follow(body: list[Step], certain: bool) -> Iterator[tuple[Write, bool]]:
        for step in body:
            match step:
                case Write():
                    yield step, certain and not _is_guarded(step)
                case Module() | Scope():
                    yield from _writes(steps, step.top if isinstance(step, Module) else step, script, certain, seen)
                case IfMain():
                    yield from follow(step.script if scope.module is script else step.imported, certain)
                case Repeat():
                    yield from follow(step.body, False)
                case Choice():
                    for branch in step.branches:
                        yield from follow(branch, False)
            certain &= not _may_return(step)

    if (scope, certain) not in seen:
        seen.add((scope, certain))
        yield from follow(steps.of(scope), certain)


def _may_return(step: Step) -> bool:
    bodies = step.branches if isinstance(step, Choice) else [step.body] if isinstance(step, Repeat) else []
    return isinstance(step, ast.Return) or any(_may_return(inner) for body in bodies for inner in body)


def _is_guarded(write: Write) -> bool:
    """Whether a conditional expression, `and` or `or` may skip the write. The steps do not show those."""
    return any(isinstance(parent, ast.IfExp | ast.BoolOp) for _, parent in write.module.around(write.node))
