"""Moves a memory setting to the top of the script, above the imports that read it."""

import ast
import sys

from caulk.check import syntax
from caulk.check.launch import literal_writes
from caulk.check.module import Module
from caulk.diagnosis.verdict import Finding, Verdict
from caulk.patch.files import Edit, NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program, place
from caulk.patch.removal import remove_import_for, remove_statement


def move_setting(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    assert finding.cure
    name, (module, statement) = finding.cure.name, program.statement_at(finding.site)
    script = program.script or module
    writes = [pair for pair in literal_writes(program.names, script) if syntax.contains(statement, pair[0].node)]
    writes = [pair for pair in writes if pair[0].module is module]
    if len(writes) != 1 or writes[0][0].setting.name != name or not _does_only_that(statement):
        raise NoPatch(
            f"{place(module, statement)} does not just set {name} to one literal on every path, so which value belongs "
            "at the top is your decision."
        )
    (write, value), file = writes[0], program.file(script)
    key, literal = file.string(name), file.string(value)
    line = f"os.environ.setdefault({key}, {literal})" if write.is_default else f"os.environ[{key}] = {literal}"
    edits = _put_at_the_top(program, script, line) + remove_statement(program, module, statement)
    if module is not script:
        edits += remove_import_for(program, module, statement, "os")
    return Mend(edits, f"{name} is now set at the top of {script.file}, before it is read.")


def _does_only_that(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Subscript()]):
            return True
        case ast.Expr(ast.Call(func=function)):
            return syntax.last_name(function) in ("setdefault", "putenv")
    return False


def _put_at_the_top(program: Program, script: Module, line: str) -> list[Edit]:
    """After the docstring and the standard library's imports. `import os` is brought up there if it comes later."""
    body, file = script.source.tree.body, program.file(script)
    first_other = next(statement for statement in body if not _is_harmless(statement))
    opening = body[: body.index(first_other)]
    imports = [statement for statement in body if isinstance(statement, ast.Import)]
    of_os = [s for s in imports if any(alias.name == "os" and not alias.asname for alias in s.names)]
    if of_os and of_os[0] in opening:
        return file.insert_before(first_other, line, "")
    later = [edit for statement in of_os[:1] if len(statement.names) == 1 for edit in file.remove(statement)]
    return file.insert_before(first_other, "import os", "", line, "") + later


def _is_harmless(statement: ast.stmt) -> bool:
    """Whether it is a docstring, or an import from the standard library."""
    match statement:
        case ast.Expr(ast.Constant()):
            return True
        case ast.Import(names=aliases):
            return all(alias.name.partition(".")[0] in sys.stdlib_module_names for alias in aliases)
        case ast.ImportFrom(module=str(name), level=0):
            return name.partition(".")[0] in sys.stdlib_module_names
    return False
