"""Tells the supervisor of each compile, and of what differs from the function's last one. No value leaves here."""

from __future__ import annotations

import sys

from caulk.probe import library, peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

    Digest = tuple[int, int, int, set[int], bool]

# As in diagnosis/causes/recompile.py. BUCKET is a new shape whose new lengths are round numbers.
# OBJECT is a new static value that is no number, and so could not be an array.
CLOSURE, SHAPE, BUCKET, DTYPE, VALUE, OBJECT = "closure", "shape", "bucket", "dtype", "value", "object"

_MOST_FUNCTIONS = 2048
_MOST_LEAVES = 512
_DEEPEST = 8
_last_calls: dict[str, tuple[Any, dict[str, Digest]]] = {}


def tell(framework: str, function: str, seconds: float, change: str, argument: str) -> None:
    facts = {"framework": framework, "function": function, "change": change, "argument": argument}
    library.event("compile", **facts, seconds=float(seconds))


def compare(
    key: str, function: Any, arguments: dict[str, Any], static: Collection[str], array_types: tuple[type, ...]
) -> tuple[str, str]:
    """What changed since the last compile under this key, and in which argument. `function` may be None."""
    import weakref

    digests = {name: _digest(value, name in static, array_types) for name, value in arguments.items()}
    last = _last_calls.pop(key, None)
    _last_calls[key] = None if function is None else weakref.ref(function), digests
    if len(_last_calls) > _MOST_FUNCTIONS:
        del _last_calls[next(iter(_last_calls))]
    if last is None:
        return "", ""
    if function is not None and last[0] is not None and last[0]() is not function:
        return CLOSURE, ""
    for part, change in enumerate((VALUE, SHAPE, DTYPE)):
        if names := [name for name in digests if name in last[1] and digests[name][part] != last[1][name][part]]:
            lengths = {length for name in names for length in digests[name][3] - last[1][name][3]}
            round_numbers = lengths and all(length % 8 == 0 or length & (length - 1) == 0 for length in lengths)
            if change == VALUE and not all(digests[name][4] for name in names):
                return OBJECT, ", ".join([name for name in names if not digests[name][4]][:3])
            return BUCKET if change == SHAPE and round_numbers else change, ", ".join(names[:3])
    return "", ""


def _digest(argument: Any, static: bool, array_types: tuple[type, ...]) -> Digest:
    """Hashes of the values, shapes and dtypes in it, its arrays' lengths, and whether its values are all numbers.

    It runs no method of the program's.
    """
    values: list[Any] = []
    shapes: list[Any] = []
    dtypes: list[Any] = []
    waiting = [(argument, 0)]
    while waiting and len(values) + len(shapes) < _MOST_LEAVES:
        value, depth = waiting.pop()
        kind = type(value)
        container = next((base for base in (dict, tuple, list) if issubclass(kind, base)), None)
        if kind in array_types:
            shapes.append(value.shape)
            dtypes.append(value.dtype.str)
        elif kind in (int, float, bool, str, type(None)) or issubclass(kind, sys.modules["numpy"].number):
            (values if static else dtypes).append(value if static else kind.__name__)
        elif container and depth < _DEEPEST:
            shapes.append(container.__len__(value))
            items = dict.values(value) if container is dict else container.__iter__(value)
            waiting += [(item, depth + 1) for item, _ in zip(items, range(_MOST_LEAVES), strict=False)]
        elif static:
            values.append(hex(id(value)))
        elif kind.__dictoffset__ and depth < _DEEPEST:  # a dataclass that is a tree of arrays
            waiting.append((peek.attributes(value), depth + 1))
    lengths = {length for shape in shapes if isinstance(shape, tuple) for length in shape}
    return hash(tuple(values)), hash(tuple(shapes)), hash(tuple(dtypes)), lengths, str not in map(type, values)
