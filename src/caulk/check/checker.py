"""Applies the rules to files."""

import ast
from collections.abc import Collection, Sequence
from pathlib import Path

from caulk.check import files, syntax
from caulk.check.finding import Finding, Result, Site, Trap
from caulk.check.names import Names
from caulk.check.project import Project
from caulk.check.rules import RULES
from caulk.check.source import explain
from caulk.diagnosis.growth import finding_builder
from caulk.diagnosis.verdict import NOTE
from caulk.errors import UsageError


def check(paths: Sequence[Path], ignored: Collection[str] = ()) -> Result:
    unreadable: list[tuple[str, str]] = []
    found = files.find(paths, lambda error: unreadable.append((str(error.filename), explain(error))))
    if not found and not unreadable:
        raise UsageError(f"there is no .py or .ipynb file in {str(paths[0])!r}: name a folder that has your scripts")
    names = Names(Project())
    rules = [rule(names) for rule in RULES]
    traps: dict[tuple[ast.AST, str, str], Trap] = {}  # a shared module is reached from several scripts
    for module in [names.project.read(path, str(path)) for path in found]:
        problems = list(module.source.problems)
        for rule in rules:
            try:
                for trap in rule.find(module):
                    key = trap.node, trap.kind, trap.subject
                    if not trap.is_silenced and (key not in traps or traps[key].severity == NOTE != trap.severity):
                        traps[key] = trap
            except RecursionError as error:
                problems.append(explain(error))
        unreadable += [(module.file, problem) for problem in dict.fromkeys(problems)]
    in_order = sorted(traps.values(), key=lambda trap: (trap.module.file, syntax.start(trap.node), trap.subject))
    return Result(tuple(_finding(trap, ignored) for trap in in_order), tuple(unreadable), len(found))


def _finding(trap: Trap, ignored: Collection[str]) -> Finding:
    module, node = trap.module, trap.node
    text = module.source.lines[node.lineno - 1]
    column = len(text.encode(errors="replace")[: node.col_offset].decode(errors="ignore")) + 1  # ast counts bytes
    site = Site(module.file, *module.source.place(node.lineno), column, module.scope(node).name, text.strip())
    # Of the path only the file's name counts, so that neither the checkout's place nor the current folder matters.
    fingerprint = finding_builder.fingerprint(trap.kind, f"{module.path.name} {site.function} {trap.subject}")
    severity, evidence = trap.severity, [trap.message]
    if fingerprint in ignored and severity != NOTE:
        severity, evidence = NOTE, [*evidence, "Accepted by `ignore` under [tool.caulk]."]
    return Finding(trap.kind, severity, site, trap.holder, tuple(evidence), trap.fix, fingerprint)
