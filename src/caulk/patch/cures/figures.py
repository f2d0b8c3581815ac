"""Closes a pyplot figure after its last use."""

import ast

from caulk.check import syntax
from caulk.check.module import Module
from caulk.diagnosis.verdict import Finding, Verdict
from caulk.patch.files import NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program, place

_PYPLOT = "matplotlib.pyplot"
_OPENING = ("figure", "subplots", "subplot_mosaic")


def close_figure(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    module, opening = _opening(program, finding)
    statement = module.statement(opening)
    block = module.block(statement)
    variables = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and _is_assigned(node)}
    last = [later for later in block[block.index(statement) :] if _draws(program, module, later, variables)][-1]
    _require_no_later_use(program, module, statement, last)
    pyplot, imports = program.imported(module, _PYPLOT, statement)
    figure, file = _figure_variable(statement), program.file(module)
    edits = file.insert_after(last, f"{pyplot}.close({figure})")
    account = (
        "Each figure is now closed after its last use. It then waits for the garbage collector, so if you draw many, "
        "make one and reuse it."
    )
    return Mend([*imports, *edits], account)


def _opening(program: Program, finding: Finding) -> tuple[Module, ast.Call]:
    """The one call that opens a figure in the function that the finding names."""
    module, statement = program.statement_at(finding.site)
    calls = [
        call
        for call in module.scope(statement).calls
        if syntax.last_name(call.func) in _OPENING and program.names.dotted(module, call.func).startswith(_PYPLOT)
    ]
    before = [call for call in calls if syntax.start(call) <= syntax.end(statement)]
    if not before:
        raise NoPatch(f"The function at {place(module, statement)} does not itself open the figure.")
    return module, before[-1]


def _is_assigned(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Store)


def _draws(program: Program, module: Module, statement: ast.stmt, variables: set[str]) -> bool:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return any(name.id in variables or program.names.dotted(module, name).startswith("matplotlib") for name in names)


def _require_no_later_use(program: Program, module: Module, first: ast.stmt, last: ast.stmt) -> None:
    """The figure must be done with in its own block: saved, shown or logged there, and not handed on."""
    block = module.block(first)
    statements = block[block.index(first) : block.index(last) + 1]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    is_handed_on = any(
        isinstance(node, ast.Return | ast.Yield) or (isinstance(node, ast.Attribute) and _is_assigned(node))
        for node in nodes
    )
    shows = [call for home, call in program.calls("show") if program.names.dotted(home, call.func).startswith(_PYPLOT)]
    if is_handed_on or any(call not in nodes for call in shows):
        raise NoPatch(
            f"The figure from {place(module, first)} is used elsewhere, so when to close it is your decision."
        )


def _figure_variable(statement: ast.stmt) -> str:
    """Its name, or nothing, for which pyplot takes the current figure."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=[ast.Name(name), _])]):
            return "" if name == "_" else name
        case ast.Assign(targets=[ast.Name(name)], value=ast.Call(func=function)):
            return name if syntax.last_name(function) == "figure" else ""
    return ""
