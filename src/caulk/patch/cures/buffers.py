"""Puts a compact, lossless buffer in the place of one that stores frames in full."""

import ast
from collections.abc import Iterable, Iterator

from caulk.check import syntax
from caulk.check.libraries import SB3_MODEL
from caulk.check.module import Module
from caulk.diagnosis.verdict import Finding, KeptArrays, Verdict
from caulk.patch.files import Edit, NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program, Use, place
from caulk.patch.removal import remove_import_for
from caulk.record.census import ATTRIBUTE, INSIDE, KEY

_ARRAYS = ("numpy.zeros", "numpy.empty")
_TENSORS = ("torch.zeros", "torch.empty")
_DEQUE = "collections.deque"
_ATTRIBUTES = ("shape", "dtype", "ndim", "size", "nbytes", "append", "extend", "clear", "popleft", "maxlen")
_FUNCTIONS = ("len", "sample", "choice", "choices")
_ACCOUNT = "The program now needs caulk to run."


def compact_buffer(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    cure = finding.cure
    assert cure
    if ".replay_buffer" in (finding.holder or "") and (models := _models_of_stable_baselines(program)):
        return _for_stable_baselines(program, models)
    edits: list[Edit] = []
    done, reasons = [], []
    for name, key in dict.fromkeys(map(_variable_and_key, cure.arrays)):
        try:
            _require_plain_items(name, cure.arrays)
            module, target, call = _making(program, name, key)
            reads = _own_reads(program, module, target)
            edits += _compact(program, name, module, call, _entries(program, reads, key) if key else reads)
            done.append(f"{name}[{key!r}]" if key else name)
        except NoPatch as reason:
            reasons.append(str(reason))
    if not done:
        raise NoPatch(*reasons[:1])
    account = f"{' and '.join(done)}: each frame is now stored once, and compressed. {_ACCOUNT}"
    return Mend(edits, " ".join((account, *reasons)))


def _variable_and_key(arrays: KeptArrays) -> tuple[str, str | None]:
    """The key is that of an array in a dict of them."""
    return arrays.variable, next((name for edge, name in arrays.route[:1] if edge == KEY), None)


def _require_plain_items(name: str, columns: Iterable[KeptArrays]) -> None:
    if any(edge in (ATTRIBUTE, INSIDE) for arrays in columns if arrays.variable == name for edge, _ in arrays.route):
        raise NoPatch(f"The frames in {name} are inside objects. A compact buffer takes tuples, lists and dicts.")


def _making(program: Program, name: str, key: str | None) -> tuple[Module, ast.expr, ast.Call]:
    """The one assignment that makes the buffer of that name: its module, its target and its call."""
    found = [
        (module, target, value)
        for module in program.modules
        for target in module.uses.get(name, ())
        if isinstance(target.ctx, ast.Store) and isinstance(value := _entry(module.assigned(target), key), ast.Call)
        if program.names.dotted(module, value.func) in (*_ARRAYS, *_TENSORS, _DEQUE)
    ]
    if len(found) != 1:
        raise NoPatch(f"{name} is not made by one plain call of np.zeros, torch.zeros or deque in your own code.")
    return found[0]


def _entry(value: ast.expr | None, key: str | None) -> ast.expr | None:
    match value:
        case ast.Dict(keys=keys, values=values):
            return dict(zip((getattr(one, "value", one) for one in keys), values, strict=True)).get(key)
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return next((keyword.value for keyword in keywords if keyword.arg == key), None)
    return None if key else value


def _entries(program: Program, tables: Iterable[Use], key: str) -> Iterator[Use]:
    """The expressions that may be that entry of a dict."""
    for module, table in tables:
        parent = module.parent(table)
        loop = module.parent(module.parent(parent)) if module.is_called(parent) else None
        match parent, getattr(loop, "target", None):
            case ast.Subscript(slice=index) as parent, _:
                if not isinstance(index, ast.Constant) or index.value == key:
                    yield module, parent
            case ast.Attribute(attr="items"), ast.Tuple([_, entry]):
                yield from program.reads_in_loop(module, entry)
            case ast.Attribute(attr="values"), ast.Name() as entry:
                yield from program.reads_in_loop(module, entry)
            case ast.Attribute(attr="keys") | ast.For() | ast.comprehension(), _:
                pass
            case _:
                raise _may_refuse(module, table)


def _compact(program: Program, name: str, module: Module, call: ast.Call, uses: Iterable[Use]) -> list[Edit]:
    file, maker = program.file(module), program.names.dotted(module, call.func)
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    rl, edits = program.imported(module, "caulk.rl", call)
    rows = list(_rows_read(program, uses))
    if maker == _DEQUE and "maxlen" in keywords and len(call.args) <= 1:
        edits += remove_import_for(program, module, call.func, "collections")
        return edits + file.replace(call.func, f"{rl}.CompactDeque")
    if maker in _ARRAYS and set(keywords) <= {"shape", "dtype"}:
        has_dtype = len(call.args) + len(keywords) == 2
        last = [*call.args, *keywords.values()][-1]
        return (
            edits + file.replace(call.func, f"{rl}.CompactArray") + file.wrap(last, "", "" if has_dtype else ", float")
        )
    dtype = program.names.dotted(module, keywords["dtype"]) if "dtype" in keywords else "torch.float32"
    if maker in _TENSORS and set(keywords) <= {"dtype"} and dtype in ("torch.uint8", "torch.float32"):
        shape = ", ".join(map(file.source, call.args))
        shape = shape if len(call.args) == 1 and not isinstance(call.args[0], ast.Starred) else f"({shape})"
        edits += file.replace(call, f"{rl}.CompactArray({shape}, {file.string(dtype.removeprefix('torch.'))})")
        if any(syntax.last_name(getattr(row, "value", None)) != name for _, row in rows):
            raise NoPatch(f"{name} is read together with other tensors, whose rows need no conversion.")
        for home, row in rows:
            torch, imports = program.imported(home, "torch", row)
            edits += [*imports, *program.file(home).wrap(row, f"{torch}.from_numpy(", ")")]
        return edits
    raise NoPatch(f"`{syntax.brief(call)}` ({place(module, call)}) has arguments that a compact buffer does not take.")


def _own_reads(program: Program, module: Module, target: ast.expr) -> Iterator[Use]:
    """The reads of a variable, but for those of an attribute of the same name that is plainly another class's."""
    owner = program.names.value(module, getattr(target, "value", None))
    for home, use in program.reads(module, target):
        other = program.names.value(home, getattr(use, "value", None))
        if owner is None or other is None or other == owner:
            yield home, use


def _rows_read(program: Program, uses: Iterable[Use]) -> Iterator[Use]:
    """The expressions that read rows of the buffer. Raises NoPatch at a use that a compact buffer would refuse."""
    for module, use in uses:
        match parent := module.parent(use):
            case ast.Subscript() if parent.value is use and not _is_written_through(module, parent):
                yield from [(module, parent)] if isinstance(parent.ctx, ast.Load) else []
            case ast.Attribute() if parent.attr in _ATTRIBUTES:
                pass
            case ast.Call() if syntax.last_name(parent.func) in _FUNCTIONS:
                pass
            case ast.If() | ast.While() | ast.UnaryOp(op=ast.Not()) | ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Tuple() | ast.List() if (items := _loop_variables(program, module, parent)) is not None:
                yield from _rows_read(program, (use for item in items for use in program.reads_in_loop(module, item)))
            case _:
                raise _may_refuse(module, use)


def _may_refuse(module: Module, use: ast.expr) -> NoPatch:
    return NoPatch(f"{place(module, use)} uses {syntax.brief(use)} in a way that a compact buffer may refuse.")


def _is_written_through(module: Module, row: ast.Subscript) -> bool:
    """Whether a row is changed in place, as in `frames[i][0] = x` or `frames[i].copy_(x)`."""
    match module.parent(row):
        case ast.Subscript(ctx=ast.Store(), value=value):
            return value is row
        case ast.Attribute(attr=method):
            return method.endswith("_") or method == "fill"
        case ast.AugAssign(target=target):
            return target is row
    return False


def _loop_variables(program: Program, module: Module, items: ast.expr) -> list[ast.expr] | None:
    """The variables that take each of the items in turn. None if anything else is done with them."""
    match module.parent(items):
        case ast.For(target=ast.Name() as variable) | ast.comprehension(target=ast.Name() as variable):
            return [variable]
        case ast.Assign(targets=[ast.Name() as name]):
            found = [_loop_variables(program, *use) for use in program.reads(module, name)]
            return None if None in found else [variable for variables in found for variable in variables or ()]
    return None


def _models_of_stable_baselines(program: Program) -> list[tuple[Module, ast.Call]]:
    """The calls that make a model with a replay buffer."""
    return [
        (module, call)
        for module, call in program.calls("DQN", "QRDQN", "SAC", "TD3", "DDPG", "TQC", "CrossQ")
        if SB3_MODEL.fullmatch(dotted := program.names.dotted(module, call.func)) or dotted.startswith("sbx.")
    ]


def _for_stable_baselines(program: Program, models: list[tuple[Module, ast.Call]]) -> Mend:
    if len(models) != 1:
        raise NoPatch("Models are made in several places. `caulk run --fix` needs no edit.")
    module, call = models[0]
    if any(keyword.arg in (None, "replay_buffer_class", "optimize_memory_usage") for keyword in call.keywords):
        raise NoPatch(f"{place(module, call)} may choose a buffer of its own. `caulk run --fix` needs no edit.")
    rl, edits = program.imported(module, "caulk.rl", call)
    last = max((*call.args, *call.keywords), key=syntax.end)
    file, argument = program.file(module), f"replay_buffer_class={rl}.SB3ReplayBuffer"
    edits += file.wrap(last, "", f",{file.space_before(last)}{argument}")
    return Mend(edits, f"The model now has the compact replay buffer. {_ACCOUNT}")
