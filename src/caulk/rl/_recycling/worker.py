"""The process that has the env, and answers its owner's calls."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym

from caulk.rl._recycling import handover
from caulk.rl._recycling.generators import SharedGenerators, States
from caulk.rl._recycling.growth import Growth
from caulk.rl._recycling.keeper import CALL, DONE, FIRST_ECHO, LEAVE, STEP, STEPPED, Line
from caulk.rl._recycling.link import keep_output_in_order
from caulk.rl._recycling.mailbox import Mailbox, dumps

VALUE, METHOD, ABSENT = range(3)  # what an attribute is


class Recipe(NamedTuple):
    """What each worker inherits."""

    make_env: Callable[[], Any]
    max_growth: int
    get_state: Callable[[Any], Any] | None
    set_state: Callable[[Any, Any], object] | None
    generators: dict[str, Any]


def serve(recipe: Recipe, line: Line, mailbox: Mailbox) -> None:
    requests, answers = line.requests, line.answers.fileno()
    worker = Worker(recipe, requests)
    try:
        with contextlib.suppress(ConnectionError):
            os.write(answers, DONE)
            while (word := os.read(requests, 1)) and word != LEAVE:
                if word == STEP or word == CALL:
                    answer = _step(worker, mailbox) if word == STEP else _answer(worker, mailbox)
                    keep_output_in_order()
                    os.write(answers, answer)
                elif word[0] >= FIRST_ECHO:
                    os.write(answers, word)
    finally:
        worker.close()


def _step(worker: Worker, mailbox: Mailbox) -> bytes:
    try:
        result = worker.step(mailbox.take_plain())
    except BaseException as error:
        return _reply(mailbox, None, error=_packed(error))
    return STEPPED if mailbox.put_plain(result) else _reply(mailbox, result)


def _answer(worker: Worker, mailbox: Mailbox) -> bytes:
    changes: States = {}
    earlier: States = {}
    try:
        method, arguments, names, given = mailbox.take()
        if names:
            earlier = worker.shared.changes(names)
            changes = {name: state for name, state in earlier.items() if name not in given}
            worker.shared.take(given)
        try:
            result = getattr(worker, method)(*arguments)
        finally:
            if names:
                changes |= worker.shared.changes(names)
    except BaseException as error:
        return _reply(mailbox, None, changes, tuple(earlier), _packed(error))
    return _reply(mailbox, result, changes, tuple(earlier))


def _reply(mailbox: Mailbox, result: Any, changes: Any = (), earlier: Any = (), error: Any = None) -> bytes:
    """`changes` has the generators that changed, and `earlier` names those that had before this call."""
    try:
        mailbox.put((result, changes, earlier, error))
    except Exception as refusal:
        problem = TypeError(
            f"What the env gave cannot leave its worker: {refusal}. Leave that object out, or use it there, with "
            "env.in_worker(function)."
        )
        mailbox.put((None, changes, earlier, _packed(problem)))
    return DONE


def _packed(error: BaseException) -> tuple[bytes, str]:
    """The error's pickle, and its traceback as text."""
    try:
        data = dumps(error)
        pickle.loads(data)
    except Exception:
        data = dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return data, "".join(traceback.format_exception(error))


class Worker:
    """The owner calls its methods by name."""

    def __init__(self, recipe: Recipe, descriptor: int) -> None:
        self._recipe, self._descriptor = recipe, descriptor
        self._env: Any = None
        self._growth: Growth | None = None
        self.shared = SharedGenerators(recipe.generators)

    def make(self) -> None:
        env = self._recipe.make_env()
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"make_env must return one gymnasium.Env, not {type(env).__module__}.{type(env).__name__}. In a vector "
                "env, make each member a RecycledEnv. Shimmy converts the envs of gym and other libraries."
            )
        self._env = env
        self.shared.add_env(env)

    def describe(self) -> dict[str, Any]:
        env = self._env
        facts = {name: getattr(env, name) for name in ("action_space", "observation_space", "metadata", "render_mode")}
        facts |= {name: getattr(env.unwrapped, name, None) for name in ("_np_random", "_np_random_seed")}
        with contextlib.suppress(Exception):  # its arguments may be anything
            facts["spec"] = pickle.loads(dumps(env.spec))
        return facts | {"layers": [type(layer).__name__ for layer in handover.layers(env)]}

    def step(self, action: Any) -> Any:
        return self._env.step(action)

    def reset(self, arguments: dict[str, Any]) -> Any:
        """Gives a list of the env's result, or an empty one if this worker should be replaced first."""
        if self._growth and self._growth.is_too_much():
            return []
        result = self._env.reset(**arguments)
        self._growth = self._growth or Growth(self._recipe.max_growth, self._descriptor)
        return [result]

    def render(self) -> Any:
        return self._env.render()

    def wait(self) -> None:
        """Does nothing, for a call that only brings the generators into agreement."""

    def _owner_of(self, name: str) -> Any:
        return next((layer for layer in handover.layers(self._env) if hasattr(layer, name)), None)

    def has(self, name: str) -> bool:
        return self._owner_of(name) is not None

    def get(self, name: str) -> tuple[int, Any]:
        if (owner := self._owner_of(name)) is None:
            return ABSENT, None
        value = getattr(owner, name)
        return (METHOD, None) if callable(value) and not isinstance(value, type) else (VALUE, value)

    def set(self, name: str, value: Any) -> None:
        owner = self._owner_of(name)
        setattr(self._env.unwrapped if owner is None else owner, name, value)

    def call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return getattr(self._owner_of(name), name)(*arguments, **keywords)

    def apply(self, function: bytes, arguments: tuple[Any, ...]) -> Any:
        return pickle.loads(function)(self._env, *arguments)

    def hand_over(self, assigned: list[str]) -> tuple[bytes, bytes | None, dict[str, bytes]]:
        """Its generators, the hook's state, and the attributes that the owner has set. Only a worker unpickles them."""
        get_state = self._recipe.get_state
        state = dumps(get_state(self._env)) if get_state else None
        values = {name: dumps(getattr(self._owner_of(name), name)) for name in assigned if self.has(name)}
        return dumps(handover.generators_in(self._env)), state, values

    def take_over(self, generators: bytes | None, state: bytes | None, values: dict[str, bytes]) -> None:
        for name, value in values.items():
            self.set(name, pickle.loads(value))
        if state is not None and self._recipe.set_state:
            self._recipe.set_state(self._env, pickle.loads(state))
        if generators is not None:
            handover.give_generators(self._env, pickle.loads(generators))

    def close(self) -> None:
        env, self._env = self._env, None
        self.shared = SharedGenerators({})
        if env is not None:
            env.close()
            del env
            gc.collect()  # no interpreter's exit will flush its files, or remove its temporary folders
