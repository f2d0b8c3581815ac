"""What a scope can own, and how it is released."""

import dataclasses
import gc
import itertools
import types
from collections.abc import Callable, Iterable
from typing import Any

from caulk.remedy import arrays
from caulk.remedy.holders import Trace
from caulk.remedy.scopes.force import take_back

_PLAIN = {int, float, bool, str, bytes, type(None)}
_IS_COROUTINE = 0x80  # CO_COROUTINE
_CODE = (type, types.ModuleType, types.FunctionType, types.FrameType, types.GeneratorType)
_MOST_REACHED = 20_000  # objects, from what is kept
_NEWEST = 64  # items of an outer scope's container, which may be a whole replay buffer


def _closer(thing: object) -> Callable[[], object] | None:
    """The object's close(), or else its shutdown(). A socket has both, and its shutdown() is no way to end it."""
    if issubclass(type(thing), (type, types.ModuleType)) or type(thing) in _PLAIN or arrays.is_array(thing):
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
    return not _is_asynchronous(closer) if closer else arrays.parts_of(thing) is not None or arrays.is_followed(thing)


def check(thing: object) -> None:
    if not can_be_owned(thing):
        name = type(thing).__name__
        if _closer(thing):
            raise TypeError(f"a scope cannot await the close() of {name}: use `async with` or an AsyncExitStack")
        raise TypeError(
            f"a scope cannot own {name}: give it arrays, tensors, TensorDicts, torch modules, things with close() or "
            "shutdown(), or lists, tuples, dicts and dataclasses of those"
        )


def is_container(thing: object) -> bool:
    return not arrays.is_array(thing) and arrays.parts_of(thing) is not None


def unpack(
    things: Iterable[object], spared: Iterable[int] = (), newest: int | None = None
) -> tuple[dict[int, Any], list[int]]:
    """All that is in them and can be owned, in order and by address, and the addresses of the containers.

    With `newest`, only so many of each container's last items are looked at.
    """
    leaves: dict[int, Any] = {}
    containers, seen, waiting = [], set(spared), list(things)[::-1]
    while waiting:
        thing = waiting.pop()
        if type(thing) in _PLAIN or id(thing) in seen:
            continue
        seen.add(id(thing))
        if arrays.is_array(thing) or _closer(thing) or arrays.is_followed(thing):
            leaves[id(thing)] = thing
        elif (parts := arrays.parts_of(thing)) is not None:
            containers.append(id(thing))
            waiting += itertools.islice(reversed(list(parts) if isinstance(parts, set | frozenset) else parts), newest)
    return leaves, containers


def reachable(kept: list[Any]) -> dict[int, Any]:
    """What is kept and what that refers to, nearest first: a wrapper needs its env, and a distribution its mean."""
    found = unpack(kept)[0] | {id(thing): thing for thing in kept}
    level = [thing for thing in found.values() if not arrays.is_array(thing)]
    while level and len(found) < _MOST_REACHED:
        new = {id(part): part for part in gc.get_referents(*level) if type(part) not in _PLAIN}
        level = [part for address, part in new.items() if address not in found and not _leads_everywhere(part)]
        found |= {id(part): part for part in level}
    return found


def _leads_everywhere(thing: object) -> bool:
    return issubclass(type(thing), _CODE) or type(thing).__module__ == "caulk.remedy.scopes.scope"


@dataclasses.dataclass
class Claims:
    """Who else needs what a scope owns."""

    kept: list[Any]
    owned_above: Callable[[int], bool]
    containers_above: Callable[[], list[Any]]  # to which more may have been added since
    hand_up: Callable[[Any], object] | None


def release(
    owned: dict[int, Any], claims: Claims, force: bool, tensors_too: bool, errors: list[BaseException]
) -> tuple[list[Trace], list[int]]:
    """Closes and drops what is owned, but for what others have a claim on.

    Containers are read again now, so what was added to one since is released too. Returns what may have survived, and
    the addresses of the containers.
    """
    try:
        leaves, containers = unpack(owned.values(), map(id, claims.kept))
    finally:
        owned.clear()
    needed = reachable(claims.kept)
    in_use = {id(memory): memory for memory in map(arrays.memory_of, filter(arrays.is_array, needed.values()))}
    is_final = force or not all(map(arrays.is_array, leaves.values()))
    added = unpack(claims.containers_above(), newest=_NEWEST + len(leaves))[0] if is_final else {}
    traces = []
    while leaves:
        address, thing = leaves.popitem()
        if address in added or claims.owned_above(address):
            continue
        if address in needed:
            if claims.hand_up and can_be_owned(thing):
                claims.hand_up(thing)
            continue
        if not (in_use and id(arrays.memory_of(thing)) in in_use):
            traces.append(Trace.of(thing))
        _close(thing, errors)
    thing = None
    traces = [trace for trace in reversed(traces) if trace.reference and trace.is_alive()]
    return take_back(traces, tensors_too) if force and traces else traces, containers


def _says_it_is_closed(thing: object) -> bool:
    try:
        return object.__getattribute__(thing, "is_closed") is True  # a closed TorchRL env's __getattr__ recurses
    except AttributeError:
        return False


def _close(thing: object, errors: list[BaseException]) -> None:
    was_closed = False
    try:
        if closer := _closer(thing):
            check(thing)
            was_closed = _says_it_is_closed(thing)
            closer()
    except BaseException as error:  # the rest are closed all the same
        if not (was_closed and isinstance(error, Exception)):  # a TorchRL env refuses, once its collector has closed it
            errors.append(error)
