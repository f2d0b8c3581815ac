"""Checks what `ReplayBuffer.add` is given, and turns it into the fields of a store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from caulk.rl._buffer.routine import CAST, EITHER_BEFORE, EXACT, NO_ENV_AXIS
from caulk.rl._fields import PAIR, USER_DEFINED, Array, Field, Path, field_of, name_of
from caulk.rl._frameworks import foreign_name, to_array, to_numpy

# A store's first fields. In next-step mode "reset" follows them, and then come the user's own.
REWARD, TERMINATED, TRUNCATED, FIRST, PRIORITY = range(5)
_PYTHON_TYPES = (bool, int, float, complex, str, bytes, list, tuple)


def flatten(path: Path, value: Any, into: dict[Path, Any]) -> dict[Path, Any]:
    if type(value) is np.ndarray or not isinstance(value, Mapping):
        into[path] = value
        return into
    for key, part in value.items():
        if not isinstance(key, str):
            raise TypeError(f"{name_of(path)} has the key {key!r}: use strings as keys")
        flatten((*path, key), part, into)
    return into


def leaves_of(obs: Any, action: Any, next_obs: Any, extras: Any) -> tuple[dict[Path, Any], dict[Path, Any]]:
    """The values of a transition by path, and those of its next observation."""
    if extras is not None and not isinstance(extras, Mapping):
        raise TypeError(f"extras must be a dict of arrays, not {type(extras).__name__}")
    leaves = flatten(("obs",), obs, {})
    following = flatten(("obs",), next_obs, {})
    if following.keys() != leaves.keys():
        check_keys(following, leaves, "next_obs")
    flatten(("action",), action, leaves)
    if extras is not None:
        flatten(("extras",), extras, leaves)
    return leaves, following


def steps_in(reward: Any, envs: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of the arguments of `extend`, going by its rewards."""
    shape = _array(("reward",), reward).shape
    if not shape or shape[1:] != envs:
        wanted = f"(steps, {envs[0]})" if envs else "(steps,)"
        raise ValueError(f"reward has shape {shape}, and extend() takes {wanted}. For one step, use add().")
    return shape


def unflatten(leaves: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in leaves:
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = value
    return tree


def _array(path: Path, value: Any) -> Array:
    try:
        return to_array(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name_of(path)} is not an array ({error}): pass an array, or a dict of arrays") from None


def fields_of(leaves: dict[Path, Any], envs: tuple[int, ...], is_one_step: bool = True) -> list[Field]:
    """The fields for a first transition, which sets every shape and dtype.

    `envs` has the leading axes, if there are any.
    """
    fields = []
    for path, value in leaves.items():
        if envs and type(value) is tuple and value and np.ndim(value[0]):
            raise TypeError(f"{name_of(path)} is a tuple, whose members may be envs or parts: pass an array or a dict")
        array = _array(path, value)
        if array.shape[: len(envs)] != envs:
            axes = f"with n_envs={envs[0]}, that axis comes first" if is_one_step else f"it must begin with {envs}"
            raise ValueError(f"{name_of(path)} has shape {array.shape}: {axes}")
        fields.append(field_of(path, array.shape[len(envs) :], array.dtype, 2 if path[0] == "obs" else 1))
    return fields


def own_fields(reward_dtype: Any, prioritized: bool, has_resets: bool) -> list[Field]:
    own: dict[str, Any] = {"reward": reward_dtype, "terminated": bool, "truncated": bool, "first": bool}
    own |= {"priority": np.float64} if prioritized else {}
    own |= {"reset": bool} if has_resets else {}
    return [field_of((name,), (), dtype) for name, dtype in own.items()]


def rules_for(fields: list[Field], envs: tuple[int, ...]) -> bytes:
    """The rules under which a store can take the arguments of `add` as they are. Dicts and reset steps have none."""
    given = EXACT if envs else NO_ENV_AXIS
    rules = {"reward": given | CAST, "terminated": given, "truncated": given, "first": EITHER_BEFORE, "priority": EXACT}
    own = [field.path[0] for field in fields if field.path[0] in rules]
    if [field.path for field in fields[len(own) :]] != [("obs",), ("action",)]:
        return b""
    return bytes([*(rules[name] for name in own), given])


def check_fields(fields: list[Field], prioritized: bool, has_resets: bool) -> None:
    """Raises ValueError unless a buffer could have had these."""
    own = own_fields(fields[REWARD].dtype, prioritized, has_resets)
    if fields[: len(own)] != own:
        raise ValueError(fields)
    branches = {field.path[:length] for field in fields for length in range(1, len(field.path))}
    for field in fields[len(own) :]:
        if field.parts != {"obs": PAIR, "action": 1, "extras": 1}.get(field.path[0]) or field.path in branches:
            raise ValueError(field)


def conform(field: Field, path: Path, value: Any, envs: tuple[int, ...]) -> Array:
    array = _array(path, value)
    if array.shape != envs + field.shape:
        raise ValueError(
            f"{name_of(path)} has shape {array.shape}, and this buffer takes {envs + field.shape}. Nothing was added."
        )
    if array.dtype != field.dtype:
        exact = _exactly(array, field.dtype) if type(value) in _PYTHON_TYPES else None
        if exact is None:
            given, stored = (foreign_name(dtype) or dtype for dtype in (array.dtype, field.dtype))
            raise TypeError(
                f"{name_of(path)} is {given}, and this buffer takes {stored}, as its first transition had. "
                "Nothing was added: convert one of the two."
            )
        array = exact
    return array if envs else array[None]


def conform_all(
    fields: list[Field], leaves: dict[Path, Any], following: dict[Path, Any], envs: tuple[int, ...]
) -> list[Any]:
    if len(leaves) != len(fields) or not all(field.path in leaves for field in fields):
        check_keys(leaves, [field.path for field in fields])
    values = []
    for field in fields:
        path = field.path
        parts: tuple[Array, ...] = (conform(field, path, leaves[path], envs),)
        if field.parts == PAIR:
            parts += (conform(field, ("next_obs", *path[1:]), following[path], envs),)
        values.append(parts)
    return values


def _exactly(array: Array, dtype: np.dtype[Any]) -> Array | None:
    """Converts a Python number or list to the field's dtype, if that loses nothing.

    Python's numbers and lists have no dtype of their own, so any that holds their values will do.
    """
    kinds = {array.dtype.kind, dtype.kind}
    if not (kinds <= set("biuf") or kinds in ({"U"}, {"S"})):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    pairs = zip(array.ravel().tolist(), converted.ravel().tolist(), strict=True)
    return converted if all(old == new or (old != old and new != new) for old, new in pairs) else None


def check_keys(leaves: dict[Path, Any], paths: Iterable[Path], root: str | None = None) -> None:
    """Raises unless a transition has the same keys as the first.

    `root` renames the first part of each path, for the message.
    """
    wanted = dict.fromkeys(paths)
    for these, those, problem in (wanted, leaves, "is missing"), (leaves, wanted, "is new"):
        for path in these:
            if path not in those:
                name = name_of((root, *path[1:]) if root else path)
                raise ValueError(f"{name} {problem}: every transition needs the same keys. Nothing was added.")


def _one_for_each_env(name: str, value: Any, envs: tuple[int, ...]) -> Array:
    array = to_numpy(_array((name,), value))
    if array.shape != envs:
        wanted = f"one for each env, with shape {envs}" if envs else "a single value, or give the buffer n_envs"
        raise ValueError(f"{name} has shape {array.shape}: pass {wanted}. Nothing was added.")
    if array.dtype.kind not in "biuf" and array.dtype.isbuiltin != USER_DEFINED:
        raise TypeError(f"{name} must be a real number, not {array.dtype}. Nothing was added.")
    return array if envs else array[None]


def rewards(value: Any, envs: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return _one_for_each_env("reward", value, envs).astype(dtype)


def flags(name: str, value: Any, envs: tuple[int, ...]) -> Array:
    if value is False:
        return np.zeros(envs or 1, bool)
    array = _one_for_each_env(name, value, envs)
    if array.dtype.kind != "b" and not ((array == 0) | (array == 1)).all():
        raise ValueError(f"{name} must be true or false, not {value}: check the order of the arguments of add()")
    return array.astype(bool, copy=False)
