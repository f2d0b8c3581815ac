"""The env that a program uses in place of one that leaks."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import pickle
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from caulk.rl._recycling import worker
from caulk.rl._recycling.generators import NP_RANDOM, SharedGenerators, global_generators
from caulk.rl._recycling.link import Link, WorkerEnded
from caulk.rl._recycling.mailbox import by_value, dumps
from caulk.rl._sizes import size_in_bytes

_WATCHED_STEPS = 256  # the first steps, in which it learns which of the program's generators a step draws from
_RESET_TRIES = 3
_KEPT_HERE = {"action_space", "metadata", "np_random", "observation_space", "render_mode", "replacements", "spec"}
_WRAPPERS_WITH_STATE = {"EpisodicLifeEnv", "Monitor", "NormalizeObservation", "NormalizeReward", "RecordVideo"}


class WorkerTraceback(Exception):
    """Where in the worker an error was raised."""


class RecycledEnv(gym.Env[Any, Any]):
    """Runs `make_env()` in a worker process, and replaces the worker at a reset once it has grown by `max_growth`.

    Random generators are carried over, so seeded episodes are as they would be without it. Any other state that
    outlasts a reset is lost, unless `get_state(env)` returns it and `set_state(env, state)` puts it into the new env.
    If the worker dies, `on_crash` chooses between a RuntimeError ("raise") and a truncated episode ("truncate").
    """

    def __init__(
        self,
        make_env: Callable[[], gym.Env[Any, Any]],
        max_growth: int | str = "1GB",
        *,
        on_crash: str = "raise",
        get_state: Callable[[Any], Any] | None = None,
        set_state: Callable[[Any, Any], object] | None = None,
    ) -> None:
        _check(make_env, on_crash, get_state, set_state)
        generators = global_generators()
        recipe = worker.Recipe(make_env, size_in_bytes("max_growth", max_growth), get_state, set_state, generators)
        self.replacements = 0
        self._truncates = on_crash == "truncate"
        self._shared = SharedGenerators(generators)
        self._first_states = self._shared.changes(generators)  # so that each worker makes the same env
        self._in_each_step: tuple[str, ...] = ()  # the generators that are brought into agreement at every step
        self._watched = 0
        self._twin: gym.Env[Any, Any] = gym.Env()  # has this side's np_random and spaces
        self._generators: bytes | None = None  # these three are for the next worker
        self._state: bytes | None = None
        self._assigned: dict[str, bytes] = {}
        self._crash: str | None = None  # from a worker's death until the next reset
        self._obs = self._frame = None  # the latest, for a truncated episode
        self._is_ready = False  # whether the worker has its env, and all that is carried over
        self._link = Link(functools.partial(worker.serve, recipe))
        self._hang_up = weakref.finalize(self, self._link.close)
        try:
            self._start_first(has_hook=get_state is not None)
        except BaseException:
            self._hang_up()
            raise

    def _start_first(self, has_hook: bool) -> None:
        try:
            self._link.start_worker()
            self._shared.forget()
            self._ask("make", (), self._shared.names)
            facts = self._ask("describe", (), ())
        except WorkerEnded as ending:
            raise RuntimeError(f"The env's worker {ending} in make_env(). Try make_env() by itself.") from None
        self._layers = facts.pop("layers")
        self.metadata, self.render_mode, self.spec = facts.pop("metadata"), facts.pop("render_mode"), facts.get("spec")
        vars(self._twin).update(facts)
        self.action_space, self.observation_space = facts["action_space"], facts["observation_space"]
        self._shared.add_env(self._twin)
        self._is_ready = True
        if not has_hook and (names := sorted(_WRAPPERS_WITH_STATE.intersection(self._layers))):
            warnings.warn(
                f"{' and '.join(names)} would start afresh in each new worker. Put such wrappers around the "
                "RecycledEnv, or carry their state with get_state and set_state.",
                stacklevel=3,
            )

    def _ask(self, method: str, arguments: tuple[Any, ...], names: tuple[str, ...]) -> Any:
        """Calls a method of the worker. Both sides agree on the generators in `names` before it and after it."""
        given = names and self._shared.changes(names)
        result, changes, earlier, error = self._link.ask((method, arguments, names, given))
        if changes or earlier:
            self._shared.take(changes)
            if self._is_ready:  # a new worker has agreed on nothing yet
                drawn = dict.fromkeys([*earlier, *(changes if method == "step" else ())])
                self._in_each_step += tuple(name for name in drawn if name not in (*self._in_each_step, NP_RANDOM))
        if error:
            _raise(error)
        return result

    def _start_next(self) -> None:
        """Starts a worker, unless one is ready."""
        if self._is_ready:
            return
        self._link.end_worker()
        self._link.start_worker()
        self.replacements += 1
        error = self._link.ask(("make", (), tuple(self._first_states), self._first_states))[-1]
        if error:
            _raise(error)
        self._ask("take_over", (self._generators, self._state, self._assigned), ())
        self._shared.forget()
        self._ask("wait", (), self._shared.names)
        self._is_ready = True

    def _call(self, method: str, *arguments: Any) -> Any:
        """Any call but a step, a reset or a render."""
        try:
            self._start_next()
            return self._ask(method, arguments, self._shared.names)
        except WorkerEnded as ending:
            raise self._crashed(ending) from None

    def _crashed(self, ending: WorkerEnded) -> RuntimeError:
        self._is_ready, self._crash = False, f"The env's worker {ending}."
        advice = "" if self._truncates else ' With on_crash="truncate", a crash only ends the episode.'
        return RuntimeError(f"{self._crash} reset() starts a new one.{advice}")

    def _survive(self, ending: WorkerEnded) -> None:
        error = self._crashed(ending)
        if not self._truncates:
            raise error from None
        warnings.warn(f"{self._crash} A new one takes the next episode.", RuntimeWarning, stacklevel=3)

    def step(self, action: Any) -> Any:
        if self._crash is None:
            names = self._in_each_step
            if self._watched < _WATCHED_STEPS:
                self._watched, names = self._watched + 1, self._shared.names
            try:
                if not self._is_ready:
                    raise gym.error.ResetNeeded("The last reset() did not finish. Call it again before step().")
                if names:
                    result = self._ask("step", (action,), names)
                else:
                    result, _, _, error = self._link.step(action)
                    if error:
                        _raise(error)
                if self._truncates:
                    self._obs = result[0]
                return result
            except WorkerEnded as ending:
                self._survive(ending)
        if not self._truncates or self._obs is None:
            raise gym.error.ResetNeeded(f"{self._crash} Call reset() before step().")
        return copy.deepcopy(self._obs), 0.0, False, True, {"worker_crash": self._crash}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # An env that takes no options, or no seed, works as long as it is given none.
        arguments = {name: value for name, value in (("seed", seed), ("options", options)) if value is not None}
        for tries in range(1, _RESET_TRIES + 1):
            try:
                result = self._reset(arguments)
                break
            except WorkerEnded as ending:
                if tries == _RESET_TRIES:
                    self._crashed(ending)
                    raise RuntimeError(f"{self._crash} So did the last {tries - 1}, in the same reset().") from None
                self._survive(ending)
                if self._twin._np_random is not None:
                    self._twin._np_random.random()  # the same draws might end the same way
        self._crash = None
        if self._truncates:
            self._obs = result[0]
        return result

    def _reset(self, arguments: dict[str, Any]) -> Any:
        while True:
            self._start_next()
            if results := self._ask("reset", (arguments,), self._shared.names):
                return results[0]
            carried = self._ask("hand_over", (list(self._assigned),), self._shared.names)
            self._generators, self._state, self._assigned = carried
            self._is_ready = False
            with contextlib.suppress(WorkerEnded):  # all that was needed of it is here
                self._ask("close", (), ())

    def render(self) -> Any:
        if self._crash is None:
            try:
                self._start_next()
                frame = self._ask("render", (), self._in_each_step)
                if self._truncates:
                    self._frame = frame
                return frame
            except WorkerEnded as ending:
                self._survive(ending)
        if not self._truncates:
            raise gym.error.ResetNeeded(f"{self._crash} Call reset() before render().")
        return copy.deepcopy(self._frame)

    def close(self) -> None:
        """Closes the env, and returns once its processes have ended."""
        try:
            if self._link.is_idle:
                self._ask("close", (), ())
        except WorkerEnded as ending:
            warnings.warn(f"The env's worker {ending} before its env was closed.", RuntimeWarning, stacklevel=2)
        finally:
            self._link.close()

    def in_worker(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Calls `function(env, *arguments)` in the worker, on the env itself, and gives a copy of the result."""
        return self._call("apply", by_value(function), arguments)

    def _share_np_random(self) -> None:
        """A wrapper around this env may draw from its generator at any time, once it has got it."""
        if NP_RANDOM not in self._in_each_step:
            if self._is_ready and not self._link.is_closed:
                self._call("wait")
            self._in_each_step += (NP_RANDOM,)

    @property
    def _np_random(self) -> Any:
        self._share_np_random()
        return self._twin._np_random

    @_np_random.setter
    def _np_random(self, generator: Any) -> None:
        self._share_np_random()
        self._twin._np_random = generator

    @property
    def _np_random_seed(self) -> Any:
        return self._twin._np_random_seed

    @_np_random_seed.setter
    def _np_random_seed(self, seed: Any) -> None:
        self._twin._np_random_seed = seed

    def __getattr__(self, name: str) -> Any:
        """A copy of an attribute of the env or of one of its wrappers. A method is called in the worker."""
        if name.startswith("_") or name in _KEPT_HERE or self._link.is_closed:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._fetch(name)

    def _fetch(self, name: str) -> Any:
        kind, value = self._call("get", name)
        if kind == worker.ABSENT:
            raise AttributeError(f"{self._layers[-1]} and its wrappers have no attribute {name!r}")
        if kind == worker.METHOD:
            return lambda *arguments, **keywords: self._call("call", name, arguments, keywords)
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # a write would never reach the env
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or self._is_here(name):
            super().__setattr__(name, value)
        else:
            self._assign(name, value)

    def _assign(self, name: str, value: Any) -> None:
        self._call("set", name, value)
        self._assigned[name] = dumps(value)

    def _is_here(self, name: str) -> bool:
        return name in _KEPT_HERE or hasattr(type(self), name)

    def has_wrapper_attr(self, name: str) -> bool:
        return self._is_here(name) or bool(self._call("has", name))

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name) if self._is_here(name) else self._fetch(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if self._is_here(name):
            setattr(self, name, value)
        elif force or self.has_wrapper_attr(name):
            self._assign(name, value)
        else:
            return False
        return True

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A RecycledEnv cannot be copied or pickled, since its env is in another process. Pass a function that "
            "makes one, as in lambda: RecycledEnv(make_env)."
        )

    def __str__(self) -> str:
        return f"<{type(self).__name__}<{self.spec.id if self.spec else self._layers[-1]}>>"


def _raise(error: tuple[bytes, str]) -> NoReturn:
    raise pickle.loads(error[0]) from WorkerTraceback("\n" + error[1])


def _check(make_env: Any, on_crash: str, get_state: Any, set_state: Any) -> None:
    if not hasattr(os, "fork"):
        raise NotImplementedError(
            "RecycledEnv forks its workers, which this system cannot do. On Windows, run the program in WSL."
        )
    if not callable(make_env):
        raise TypeError(
            'make_env must be a function that makes the env, as in lambda: gym.make("Ant-v5"), not '
            f"{type(make_env).__name__}"
        )
    if on_crash not in ("raise", "truncate"):
        raise ValueError(f'on_crash must be "raise" or "truncate", not {on_crash!r}')
    if (get_state, set_state) != (None, None) and not (callable(get_state) and callable(set_state)):
        raise TypeError("Give both get_state(env) and set_state(env, state), as functions, or neither")


RecycledEnv.__module__ = "caulk.rl"
