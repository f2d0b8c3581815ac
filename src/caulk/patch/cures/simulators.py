"""Runs an env whose simulator leaks in a worker that is replaced now and then."""

import ast
import re

from caulk.check import syntax
from caulk.check.module import Module, Scope
from caulk.diagnosis.verdict import Finding, Verdict
from caulk.patch.files import NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program, place

_ENV_CLASS = re.compile(r"gymnasium\.(core\.)?Env|gymnasium\.envs\..*Env")
_ENV_API = ("reset", "step", "render", "close", "action_space", "observation_space", "metadata", "render_mode", "spec")
_GROWTHS = {"16MB": 16e6, "32MB": 32e6, "64MB": 64e6, "128MB": 128e6, "256MB": 256e6, "512MB": 512e6, "1GB": 1e9}
_REPLACEMENTS = 8  # in a run as long as the one that was seen, so that such a run shows the cure


def recycle_env(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    module, call = _making(program, finding)
    _require_plain_use(program, module, call)
    file = program.file(module)
    rl, edits = program.imported(module, "caulk.rl", call)
    fitting = [text for text, size in _GROWTHS.items() if size <= finding.bytes / _REPLACEMENTS]
    growth = fitting[-1] if fitting else next(iter(_GROWTHS))
    option = f", max_growth={file.string(growth)})"
    if call.args or call.keywords:
        edits += file.wrap(call, f"{rl}.RecycledEnv(lambda: ", option)
    else:
        edits += file.replace(call, f"{rl}.RecycledEnv({file.source(call.func)}{option}")
    account = (
        f"The env now runs in a worker, which is replaced between episodes once it has grown by {growth}. Raise that "
        "as far as your memory allows. Of what the env keeps from one episode to the next, only its random state is "
        "carried over. The program now needs caulk to run."
    )
    return Mend(edits, account)


def _making(program: Program, finding: Finding) -> tuple[Module, ast.Call]:
    """The one call that makes the env."""
    module, statement = program.statement_at(finding.site)
    function = module.scope(statement)
    if function.parent and _is_env_class(program, function.parent):
        assert isinstance(function.parent.node, ast.ClassDef)
        calls = program.calls(function.parent.node.name)
        found = [(home, call) for home, call in calls if program.names.value(home, call.func) is function.parent]
    elif _steps_an_env(statement):
        found = [
            pair for pair in program.calls("make") if program.names.dotted(pair[0], pair[1].func) == "gymnasium.make"
        ]
    else:
        found = []
    if len(found) != 1:
        raise NoPatch("The memory is not that of one Gymnasium env that your own code makes in one place.")
    return found[0]


def _is_env_class(program: Program, scope: Scope) -> bool:
    bases = program.names.lineage(scope) if scope.is_class else []
    return any(isinstance(base, str) and _ENV_CLASS.fullmatch(base) for base in bases)


def _steps_an_env(statement: ast.stmt) -> bool:
    calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    methods = [function for function in calls if syntax.last_name(function) in ("reset", "step", "render")]
    return any("env" in syntax.words(method) for method in methods)


def _require_plain_use(program: Program, module: Module, call: ast.Call) -> None:
    """In another process, only an env's methods and spaces can be reached."""
    node: ast.AST = call
    while isinstance(outer := module.parent(node), ast.Call):
        node = outer
    statement = module.statement(node)
    targets = [part for part in ast.walk(statement) if isinstance(getattr(part, "ctx", None), ast.Store)]
    variables = (part for part in targets if isinstance(part, ast.expr) and module.assigned(part) is node)
    uses = [(home, home.parent(use)) for variable in variables for home, use in program.reads(module, variable)]
    uses += [(home, use) for home in program.modules for use in home.uses.get("unwrapped", ())]
    for home, use in uses:
        if isinstance(use, ast.Attribute) and use.attr not in _ENV_API:
            raise NoPatch(f"{place(home, use)} reaches into the env, which it could not do in another process.")
