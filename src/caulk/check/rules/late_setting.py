"""A memory setting that is assigned after it has been read, or spelled so that it has no effect."""

import ast
from collections.abc import Iterator

from caulk.check import syntax
from caulk.check.environ import Write, writes
from caulk.check.finding import Trap
from caulk.check.module import Module
from caulk.check.names import Names
from caulk.check.steps import IMPORTED, STARTED, Event, IfMain, Launch, Steps
from caulk.check.timeline import Moment, Trace
from caulk.diagnosis.verdict import NOTE, WASTE
from caulk.settings import CUDA, IMPORT, PROCESS_START, TORCH_CONFIGS, faults, torch_backend


class LateSetting:
    def __init__(self, names: Names) -> None:
        self._names, self._steps = names, Steps(names)

    def find(self, module: Module) -> Iterator[Trap]:
        moments = Trace(self._steps, module.top).moments
        yield from _late(moments, bool(moments) and self._is_script(module))
        reached = {moment.write.node for moment in moments}
        for write in self._writes(module):
            yield from _misspelled(write)
            # Nothing is known of what precedes a callback or a worker's function, so only its own order counts.
            if write.node not in reached and (function := module.scope(write.node)).parent:
                yield from _late(Trace(self._steps, function).moments, is_script=False)

    def _is_script(self, module: Module) -> bool:
        """Whether the module is run directly.

        Otherwise it is there to be imported, perhaps by a script that goes on to start processes.
        """
        has_main = any(isinstance(step, IfMain) for step in self._steps.of(module.top))
        return has_main or bool(module.source.cells) or not self._names.project.may_be_imported(module)

    def _writes(self, module: Module) -> Iterator[Write]:
        if module.uses.get("environ") or module.uses.get("putenv") or _imports_from_os(module):
            for node in module.nodes(ast.Subscript, ast.AugAssign, ast.Call):
                yield from writes(self._names, module, node)


def _imports_from_os(module: Module) -> bool:
    return any(statement.module == "os" for statement in module.nodes(ast.ImportFrom))


def _late(moments: list[Moment], is_script: bool) -> Iterator[Trap]:
    earlier: list[Write] = []
    for moment in moments:
        write = moment.write
        same = [other for other in earlier if other.setting is write.setting]
        varies = moment.is_repeat and write.varies and not write.is_default
        changes = not same or not write.is_default and same[-1].expression != write.expression and write not in same
        earlier.append(write)
        if (changes or varies) and Launch(workers=False) not in moment.launches:
            if is_script or write.setting.when != PROCESS_START:
                yield from _judge(moment)


def _judge(moment: Moment) -> Iterator[Trap]:
    write, setting = moment.write, moment.write.setting
    name, reader = setting.name, setting.reader
    started, imported = moment.past.get((STARTED, reader)), moment.past.get((IMPORTED, reader))
    if moment.launches and (setting.when == PROCESS_START or reader == CUDA):
        return  # as commonly meant for env workers
    severity, fix = WASTE, "Set it at the top of the script, above the imports, or in the shell."
    if setting.when == PROCESS_START:
        message = f"{name} has no effect here: {reader} reads it {setting.when}."
        fix = f"Set it in the shell: {name}={write.value or '...'} python ..."
    elif setting.when == IMPORT and imported:
        message = f"{name} has no effect here: {reader} read it at {_told(imported, write)}."
    elif imported and name in TORCH_CONFIGS and torch_backend(write.value) != torch_backend(None):
        message = f"{name} cannot choose a backend here: {reader} chose one at {_told(imported, write)}."
    elif started:
        when = "from the second pass of the loop on" if moment.is_repeat else "here"
        message = f"{name} has no effect {when}: it was read when {_told(started, write)} started {reader}."
        fix = "Run each value in a process of its own." if moment.is_repeat else fix
    elif imported:
        severity = NOTE
        message = f"{name} is set after {_told(imported, write)}, and works only if nothing has started {reader} yet."
    else:
        return
    if moment.script is not write.module:
        message = f"When {moment.script.file} runs, {message}"
    if moment.launches and severity == WASTE:
        severity, message = NOTE, f"{message} It reaches only the workers that start later."
    yield Trap("late-setting", severity, write.module, write.node, name, message, fix)


def _told(event: Event, write: Write) -> str:
    return f"`{syntax.brief(event.node)}` ({event.module.where(event.node, write.module)})"


def _misspelled(write: Write) -> Iterator[Trap]:
    for name, problem, fix in faults(write.setting.reader, {write.setting.name: write.value or ""}):
        yield Trap("late-setting", WASTE, write.module, write.node, f"{name} value", problem, fix)
