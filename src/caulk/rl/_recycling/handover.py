"""Finds the random generators inside an env, and gives their states to a new env that was made in the same way."""

from __future__ import annotations

import contextlib
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from caulk.rl._recycling.generators import global_generators, is_generator, set_state, state_of

# The search is bounded, since the env may be full of what it has leaked.
_MOST_OBJECTS = 100_000
_MOST_MEMBERS = 1000  # in one container
_DEEPEST = 8  # below a wrapper or the env
_LEAVES = (type, ModuleType, FunctionType, MethodType, np.ndarray, str, bytes, int, float, type(None))
_MISSING = object()

Route = tuple[Any, ...]  # the name of a root, and then the key of each member on the way


class Found(NamedTuple):
    routes: list[Route]
    state: Any
    spare: Any  # the generator itself, where it can be pickled, for a place that has none yet


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the env."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def _roots(env: Any) -> dict[str, Any]:
    roots: dict[str, Any] = {f"layer {number}": layer for number, layer in enumerate(layers(env))}
    for kind in {kind for layer in layers(env) for kind in type(layer).__mro__}:
        for name, owner in (kind.__module__, sys.modules.get(kind.__module__)), (repr(kind), kind):
            members = getattr(owner, "__dict__", {}).items()
            roots[name] = {key: it for key, it in members if is_generator(it) or issubclass(type(it), gym.Space)}
    return roots | {"globals": global_generators()}


def _members(owner: Any) -> Any:
    """A dict, list or tuple of what an object holds. It calls none of the object's code."""
    if issubclass(type(owner), dict | list | tuple):
        return owner
    try:
        return object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return ()


def _search(env: Any) -> Iterator[tuple[Route, Any]]:
    roots = _roots(env)
    waiting: deque[tuple[Route, Any]] = deque(((name,), root) for name, root in roots.items())
    seen = set(map(id, roots.values()))
    while waiting and len(seen) < _MOST_OBJECTS:
        route, owner = waiting.popleft()
        members = _members(owner)
        if len(members) > _MOST_MEMBERS:
            continue
        for key, value in list(members.items() if isinstance(members, dict) else enumerate(members)):
            if issubclass(type(value), _LEAVES) or type(key) not in (str, int):
                continue
            if is_generator(value):
                yield (*route, key), value
            elif id(value) not in seen and len(route) < _DEEPEST:
                seen.add(id(value))
                waiting.append(((*route, key), value))


def generators_in(env: Any) -> list[Found]:
    found: dict[int, Found] = {}
    for route, generator in _search(env):
        if id(generator) not in found:
            spare = (
                generator if type(generator) in (np.random.Generator, np.random.RandomState, random.Random) else None
            )
            found[id(generator)] = Found([], state_of(generator), spare)
        found[id(generator)].routes.append(route)
    return list(found.values())


def _member(members: Any, key: Any) -> Any:
    if isinstance(members, dict):
        return members.get(key, _MISSING)
    return members[key] if isinstance(key, int) and key < len(members) else _MISSING


def give_generators(env: Any, generators: list[Found]) -> None:
    """Places that had one generator have one again, and those that had their own have their own."""
    roots = _roots(env)
    taken: dict[int, Any] = {}
    for routes, state, spare in generators:
        places = []
        for *way, key in routes:
            owner: Any = roots
            for step in way:
                owner = _member(_members(owner), step)
            if owner is not _MISSING:
                places.append((_members(owner), key))
        generator = spare
        for there in (_member(members, key) for members, key in places):
            if is_generator(there) and id(there) not in taken:
                with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):  # it is of another kind
                    set_state(there, state)  # in place, since a closure or a bound method may refer to it too
                    generator = there
                    break
        if generator is not None:
            taken[id(generator)] = generator
            for members, key in places:
                with contextlib.suppress(IndexError, TypeError):  # a tuple, or a list that is shorter now
                    members[key] = generator
