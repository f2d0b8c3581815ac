"""What a scope can own, and how it is released."""

from collections.abc import Callable, Iterable
from typing import Any

from caulk.remedy import arrays
from caulk.remedy.force import take_back
from caulk.remedy.holders import Trace

_PLAIN = {int, float, bool, str, bytes, type(None)}
_IS_COROUTINE = 0x80  # CO_COROUTINE


def _closer(thing: object) -> Callable[[], object] | None:
    """A socket has both, and its shutdown() is no way to end it."""
    if isinstance(thing, type) or type(thing) in _PLAIN or arrays.is_array(thing):
        return None
    # A TensorDict's attributes may be its keys, and a wrapper's those of what it wraps.
    source = thing if arrays.parts_of(thing) is None else type(thing)
    name = next((name for name in ("close", "shutdown") if callable(getattr(source, name, None))), None)
    return getattr(thing, name) if name else None


def _is_asynchronous(closer: object) -> bool:
    return bool(getattr(getattr(closer, "__code__", None), "co_flags", 0) & _IS_COROUTINE)


def can_be_owned(thing: object) -> bool:
    if arrays.is_array(thing):
        return True
    closer = _closer(thing)
    return not _is_asynchronous(closer) if closer else arrays.parts_of(thing) is not None or arrays.is_model(thing)


def check(thing: object) -> None:
    if not can_be_owned(thing):
        name = type(thing).__name__
        if _closer(thing):
            raise TypeError(f"a scope cannot await the close() of {name}: use `async with` or an AsyncExitStack")
        raise TypeError(
            f"a scope cannot own {name}: give it arrays, tensors, TensorDicts, torch modules, things with close() or "
            "shutdown(), or lists, tuples, dicts and dataclasses of those"
        )


def unpack(things: Iterable[object], spared: Iterable[int] = ()) -> tuple[dict[int, Any], list[int]]:
    """All that is in them and can be owned, in order and by address, and the addresses of the containers."""
    leaves: dict[int, Any] = {}
    containers, seen, waiting = [], set(spared), list(things)[::-1]
    while waiting:
        thing = waiting.pop()
        if type(thing) in _PLAIN or id(thing) in seen:
            continue
        seen.add(id(thing))
        if arrays.is_array(thing) or _closer(thing) or arrays.is_model(thing):
            leaves[id(thing)] = thing
        elif (parts := arrays.parts_of(thing)) is not None:
            containers.append(id(thing))
            waiting += list(parts)[::-1]
    return leaves, containers


def contents_of(thing: object) -> Iterable[int]:
    """The addresses of what is in a container now."""
    return () if arrays.is_array(thing) else unpack([thing])[0].keys() - {id(thing)}


def release(
    owned: dict[int, Any], kept: list[Any], is_above: Callable[[int], bool], force: bool, errors: list[BaseException]
) -> tuple[list[Trace], list[int]]:
    """Closes and drops what is owned, but for what an outer scope owns too.

    Containers are read again now, so what was added to one since is released too. Returns what may have survived, and
    the addresses of the containers.
    """
    try:
        kept_leaves = unpack(kept)[0]
        leaves, containers = unpack(owned.values(), kept_leaves)
    finally:
        owned.clear()
    in_use = {id(memory): memory for memory in map(arrays.memory_of, filter(arrays.is_array, kept_leaves.values()))}
    traces = []
    while leaves:
        address, thing = leaves.popitem()
        if is_above(address):
            continue
        if not (in_use and id(arrays.memory_of(thing)) in in_use):
            traces.append(Trace.of(thing))
        _close(thing, errors)
    thing = None
    traces = [trace for trace in reversed(traces) if trace.reference and trace.is_alive()]
    return take_back(traces) if force and traces else traces, containers


def _close(thing: object, errors: list[BaseException]) -> None:
    try:
        closer = _closer(thing)
        if _is_asynchronous(closer):
            check(thing)
        if closer:
            closer()
    except BaseException as error:  # the rest are closed all the same
        errors.append(error)
