"""Random generators: their states as plain values, and those that an env shares with the program around it."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

NP_RANDOM = "np_random"
_SPACES = ("action_space", "observation_space")

States = dict[str, Any]


def is_generator(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    return issubclass(kind, np.random.Generator | np.random.RandomState) or _is_torchs(value) or _is_atari(value)


def _is_torchs(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "Generator", None) and value.device.type == "cpu"


def _is_atari(value: Any) -> bool:
    """The emulator draws its sticky actions itself."""
    return type(value) is getattr(sys.modules.get("ale_py"), "ALEInterface", None)


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(part) for key, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def state_of(generator: Any) -> Any:
    """A value that can be pickled, and compared with ==."""
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return _plain(generator.get_state(legacy=False))
    if isinstance(generator, random.Random):
        return generator.getstate()
    if _is_atari(generator):
        return generator.cloneState(include_rng=True)
    return generator.get_state().numpy().tobytes()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif _is_atari(generator):
        generator.restoreState(state)
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def global_generators() -> dict[str, Any]:
    """Those behind `random`, `np.random` and torch, and those in the script's own variables."""
    found = {"random": random.random.__self__, "numpy": np.random.get_state.__self__}  # type: ignore[attr-defined]
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = generator
    variables = list(getattr(sys.modules.get("__main__"), "__dict__", {}).items())
    return found | {f"__main__.{name}": it for name, it in variables if is_generator(it) and not _is_atari(it)}


def _with_members(space: Any) -> list[Any]:
    """A space, and all the spaces in it."""
    found = [space]
    for value in vars(space).values():
        value = list(value.values()) if isinstance(value, Mapping) else value
        members = value if isinstance(value, tuple | list) else [value]
        found += [inner for member in members if isinstance(member, gym.Space) for inner in _with_members(member)]
    return found


def _np_random_of(owner: Any) -> Any:
    generator = getattr(owner, "_np_random", None)
    return None if generator is None else state_of(generator)


def _set_np_random(owner: Any, state: Any) -> None:
    """Changes the generator that is there, if it is of that kind, since others may refer to it."""
    if state is None:
        owner._np_random = None
        return
    generator, is_legacy = getattr(owner, "_np_random", None), "gauss" in state
    kind: Any = np.random.RandomState if is_legacy else np.random.Generator
    if not isinstance(generator, kind) or state_of(generator)["bit_generator"] != state["bit_generator"]:
        generator = owner._np_random = kind(getattr(np.random, state["bit_generator"])(0))
    set_state(generator, state)


class SharedGenerators:
    """One side's copies of the generators from which both an env and the program may draw.

    Each side tells the other what has changed since they last agreed. So the draws come in the same order as in one
    process.
    """

    def __init__(self, generators: dict[str, Any]) -> None:
        self._generators = generators
        self._agreed: States = {}
        self._env: Any = None
        self.names = tuple(generators)

    def add_env(self, env: Any) -> None:
        """Adds an env's `np_random` and its spaces, as they are now."""
        self._env, self.names = env, (*self._generators, NP_RANDOM, *_SPACES)
        self.changes([NP_RANDOM, *_SPACES])

    def changes(self, names: Iterable[str]) -> States:
        changed = {}
        for name in names:
            state = self._get(name)
            if name not in self._agreed or state != self._agreed[name]:
                changed[name] = self._agreed[name] = state
        return changed

    def forget(self) -> None:
        """Makes all count as changed, for another side that knows nothing yet."""
        self._agreed = {}

    def _get(self, name: str) -> Any:
        if name == NP_RANDOM:
            return getattr(self._env.unwrapped, "_np_random_seed", None), _np_random_of(self._env.unwrapped)
        if name in _SPACES:
            return [_np_random_of(space) for space in _with_members(getattr(self._env, name))]
        return state_of(self._generators[name])

    def take(self, changes: States) -> None:
        for name, state in changes.items():
            if name == NP_RANDOM:
                self._env.unwrapped._np_random_seed = state[0]
                _set_np_random(self._env.unwrapped, state[1])
            elif name in _SPACES:
                for space, part in zip(_with_members(getattr(self._env, name)), state, strict=False):
                    _set_np_random(space, part)
            else:
                set_state(self._generators[name], state)
            self._agreed[name] = self._get(name) if name in _SPACES else state
