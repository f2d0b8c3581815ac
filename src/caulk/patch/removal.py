"""Takes a statement out, with whatever is there only for its sake."""

import ast

from caulk.check import syntax
from caulk.check.module import Module
from caulk.patch.files import Edit
from caulk.patch.program import Program


def remove_statement(program: Program, module: Module, statement: ast.stmt) -> list[Edit]:
    """An `if` that has nothing else goes too. Any other block that would be empty gets `pass`."""
    file, parent = program.file(module), module.parent(statement)
    if len(module.block(statement)) > 1:
        return file.remove(statement)
    if isinstance(parent, ast.If) and not parent.orelse and _has_no_effect(parent.test):
        if not file.source(parent).startswith("elif"):
            return remove_statement(program, module, parent)
    return file.replace(statement, "pass")


def remove_alias(program: Program, module: Module, alias: ast.alias) -> list[Edit]:
    """Takes one name out of an import."""
    statement, file = module.parent(alias), program.file(module)
    assert isinstance(statement, ast.Import | ast.ImportFrom)
    if len(statement.names) == 1:
        return remove_statement(program, module, statement)
    index = statement.names.index(alias)
    if alias is statement.names[-1]:
        return [Edit(file, file.span(statement.names[index - 1])[1], file.span(alias)[1], "")]
    return [Edit(file, file.span(alias)[0], file.span(statement.names[index + 1])[0], "")]


def remove_import_for(program: Program, module: Module, node: ast.AST, package: str) -> list[Edit]:
    """Takes out an import from a standard module, if only that node uses it."""
    for alias in module.nodes(ast.alias):
        uses = module.uses.get(alias.asname or alias.name, ())
        if program.names.dotted(module, alias).partition(".")[0] == package:
            if uses and all(syntax.contains(node, use) for use in uses):
                return remove_alias(program, module, alias)
    return []


def _has_no_effect(test: ast.expr) -> bool:
    calls = [node for node in ast.walk(test) if isinstance(node, ast.Call)]
    is_binding = any(isinstance(node, ast.NamedExpr | ast.Await | ast.Yield) for node in ast.walk(test))
    return not is_binding and all(syntax.last_name(call.func) in ("len", "is_available") for call in calls)
