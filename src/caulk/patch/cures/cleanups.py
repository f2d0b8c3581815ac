"""Removes a call of gc.collect() or empty_cache() that gains nothing."""

import ast

from caulk.check.libraries import CLEANUPS
from caulk.diagnosis.verdict import Finding, Verdict
from caulk.patch.files import NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program, place
from caulk.patch.removal import remove_import_for, remove_statement


def remove_call(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    assert finding.cure and finding.site
    module, call = program.module_at(finding.site), finding.cure.name
    statements = [
        statement
        for statement in module.nodes(ast.Expr)
        if statement.lineno == finding.site.line and isinstance(statement.value, ast.Call)
        if CLEANUPS.fullmatch(dotted := program.names.dotted(module, statement.value.func))
        if f"{dotted}()".endswith(call)
    ]
    if not statements:
        raise NoPatch(f"{place(*program.statement_at(finding.site))} does more than call {call}.")
    edits = remove_statement(program, module, statements[0]) + remove_import_for(program, module, statements[0], "gc")
    return Mend(edits, f"The call of {call} is removed.")
