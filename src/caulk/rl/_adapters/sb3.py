"""The replay buffer of Stable-Baselines3 and SBX, on a store. A seeded run draws what it would from the stock ones."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from stable_baselines3.common import buffers, type_aliases
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.utils import get_device

from caulk.rl._adapters.sb3_views import ObservationDict, Observations, refuse_write
from caulk.rl._buffer import checkpoint
from caulk.rl._buffer.pickling import Pickled
from caulk.rl._buffer.routine import CAST, EXACT, all_false
from caulk.rl._buffer.store import Folder, Step, Store
from caulk.rl._fields import Array, Field, field_of, whole_number
from caulk.rl._frameworks import to_tensor
from caulk.rl._signals import holding_if_free

# A store's first fields, which are plain arrays as in the stock buffer. The observations follow them.
COLUMNS = ("actions", "rewards", "dones", "timeouts")
OBSERVATIONS = ("observations", "next_observations")
_ACTIONS, _REWARDS, _DONES, _TIMEOUTS, _OBSERVATIONS = range(5)
_CPU = get_device("cpu")
_RULES = bytes([CAST] * len(COLUMNS) + [EXACT])
_FIXED = {*COLUMNS, *OBSERVATIONS, "pos", "full", "buffer_size", "n_envs"}


def fields_for(observation_space: Any, action_space: Any) -> list[Field]:
    action_dtype = np.float32 if action_space.dtype == np.float64 else action_space.dtype
    fields = [field_of(("actions",), (get_action_dim(action_space),), action_dtype, plain=True)]
    fields += [field_of((name,), (), np.float32) for name in COLUMNS[1:]]
    shapes = get_obs_shape(observation_space)
    if not isinstance(shapes, dict):
        return [*fields, field_of(("obs",), shapes, observation_space.dtype, 2)]
    if nested := [key for key, shape in shapes.items() if isinstance(shape, dict)]:
        raise TypeError(f"Stable-Baselines3 takes no Dict inside a Dict observation: flatten {nested[0]!r}")
    return fields + [field_of(("obs", key), shape, observation_space[key].dtype, 2) for key, shape in shapes.items()]


def _model_being_set_up() -> Any:
    """Finds the model that is making this buffer, among the callers.

    Neither library tells a custom buffer class the model's n_steps and gamma.
    """
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name in ("__init__", "<lambda>"):
        frame = frame.f_back
    model = frame.f_locals.get("self") if frame and frame.f_code.co_name == "_setup_model" else None
    return model if isinstance(model, OffPolicyAlgorithm) else None


def _column(index: int) -> property:
    return property(lambda self: self._store.columns[index][0])


class SB3ReplayBuffer(buffers.ReplayBuffer):  # type: ignore[misc]
    """A compact replay buffer for Stable-Baselines3 and SBX.

    Pass it as `replay_buffer_class`. It takes Dict observations too, and follows the model's `n_steps` and `gamma`.

    `replay_buffer_kwargs` may give `max_bytes` and `spill_dir`, as for caulk.rl.ReplayBuffer.
    """

    actions, rewards, dones, timeouts = map(_column, range(len(COLUMNS)))

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int | None = None,
        gamma: float | None = None,
        max_bytes: int | str | None = None,
        spill_dir: Folder = None,
    ) -> None:
        model = _model_being_set_up()
        self.n_steps = whole_number("n_steps", getattr(model, "n_steps", 1) if n_steps is None else n_steps)
        self.gamma = getattr(model, "gamma", 0.99) if gamma is None else gamma
        self.obs_shape = get_obs_shape(observation_space)
        if optimize_memory_usage and (
            handle_timeout_termination or self.n_steps > 1 or isinstance(self.obs_shape, dict)
        ):
            raise ValueError("Leave out optimize_memory_usage=True: this buffer stores each observation once anyway")
        if self.n_steps > 1 and "discounts" not in type_aliases.ReplayBufferSamples._fields:
            raise ValueError("This Stable-Baselines3 cannot train on n-step returns: upgrade it to 2.7 or later")
        self.observation_space, self.action_space = observation_space, action_space
        self.action_dim, self.device = get_action_dim(action_space), get_device(device)
        self.optimize_memory_usage, self.handle_timeout_termination = optimize_memory_usage, handle_timeout_termination
        self._discounted = self.n_steps > 1
        rows = max(whole_number("buffer_size", buffer_size, 0) // whole_number("n_envs", n_envs), 1)
        self._store = Store(fields_for(observation_space, action_space), rows, int(n_envs), max_bytes, spill_dir)
        self._shapes = [(int(n_envs), *field.shape) for field in self._store.fields]

    @property
    def buffer_size(self) -> int:
        return self._store.rows

    @property
    def n_envs(self) -> int:
        return self._store.n_envs

    @property
    def pos(self) -> int:
        return self._store.steps % self._store.rows

    @property
    def full(self) -> bool:
        return self._store.steps >= self._store.rows

    @property
    def nbytes(self) -> int:
        """The memory in use now. What has spilled is not counted."""
        return self._store.nbytes

    @property
    def observations(self) -> Any:
        return self._observations("observations", 0)

    @property
    def next_observations(self) -> Any:
        if self.optimize_memory_usage:
            raise AttributeError("With optimize_memory_usage=True there is no next_observations")
        return self._observations("next_observations", 1)

    def _observations(self, name: str, part: int) -> Any:
        arrays: dict[Any, Any] = {}
        for index, field in enumerate(self._store.fields[_OBSERVATIONS:], _OBSERVATIONS):
            key = field.path[1] if field.path[1:] else None
            is_plain = not field.tail and not self.optimize_memory_usage
            arrays[key] = self._store.columns[index][part] if is_plain else Observations(self, name, index)
        return arrays[None] if None in arrays else ObservationDict(name, arrays)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED:
            old = getattr(self, name, None)
            if value is old or (isinstance(old, int) and np.ndim(value) == 0 and value == old):
                return
            alike = name in COLUMNS and type(value) is np.ndarray and value.flags.c_contiguous and value.flags.writeable
            if alike and old is not None and (value.shape, value.dtype) == (old.shape, old.dtype):
                self._store.columns[COLUMNS.index(name)][0] = value
                return
            self._allow_write(name)
        object.__setattr__(self, name, value)

    def _allow_write(self, name: str) -> None:
        refuse_write(name)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_store": Pickled(self._store.snapshot())}

    def __copy__(self) -> Any:
        raise TypeError("A shallow copy would share the buffer's storage: use copy.deepcopy()")

    def reset(self) -> None:
        self._store.clear()

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        store = self._store
        fields, shapes = store.fields, self._shapes
        if self.handle_timeout_termination:
            flags = [info.get("TimeLimit.truncated", False) for info in infos]
            is_none = flags.count(False) == len(flags) == store.n_envs
            timeouts = all_false(store.n_envs) if is_none else _as(flags, fields[_TIMEOUTS], shapes[_TIMEOUTS])
        else:
            timeouts = self.timeouts[self.pos]
        if action.shape != shapes[_ACTIONS]:
            action = action.reshape(shapes[_ACTIONS])
        given: list[tuple[Any, ...]] = [(action,), (reward,), (done,), (timeouts,)]
        for field in fields[_OBSERVATIONS:]:
            path = field.path
            given.append((obs[path[1]], next_obs[path[1]]) if len(path) > 1 else (obs, next_obs))
        if not store.add_if_routine(given, _RULES):
            store.add(_converted(given, fields, shapes))

    def sample(self, batch_size: int, env: Any = None) -> Any:
        store = self._store
        if not store.steps:
            raise ValueError("The replay buffer is empty: add transitions before sampling")
        if self.optimize_memory_usage and self.full:  # the stock buffer has then overwritten the oldest observation
            return self._batch((np.random.randint(1, store.rows, size=batch_size) + self.pos) % store.rows, env)
        return self._batch(np.random.randint(0, store.filled, size=batch_size), env)

    def _get_samples(self, batch_inds: Any, env: Any = None) -> Any:
        rows = np.arange(self.buffer_size)[batch_inds]
        if rows.max(initial=-1) >= self._store.filled:
            raise IndexError(f"Row {rows.max()} was never written: the buffer has {self._store.filled} rows so far")
        return self._batch(rows, env)

    def _batch(self, rows: Array, env: Any) -> Any:
        store = self._store
        slots = last = rows
        if store.n_envs > 1:  # the stock buffer asks with one env too, but that takes nothing from the generator
            slots = last = rows * store.n_envs + np.random.randint(0, store.n_envs, size=len(rows))
        with store.lock:
            columns, extra = store.columns, []
            if self._discounted:
                last, rewards, discounts = self._n_step(slots, env)
                extra = [discounts]
            else:
                rewards = self._normalize_reward(columns[_REWARDS][0].take(slots).reshape(-1, 1), env)
            dones = columns[_DONES][0].take(last) * (1 - columns[_TIMEOUTS][0].take(last))
            actions = columns[_ACTIONS][0].reshape(-1, self.action_dim).take(slots, 0)
            pairs = [self._pair(index, slots, last) for index in range(_OBSERVATIONS, len(store.fields))]
        device = None if self.device == _CPU else self.device
        actions, dones, rewards, *extra = [
            to_tensor(array, device) for array in (actions, dones.reshape(-1, 1), rewards, *extra)
        ]
        if not isinstance(self.obs_shape, dict):
            obs, next_obs = [to_tensor(self._normalize_obs(array, env), device) for array in pairs[0]]
            return type_aliases.ReplayBufferSamples(obs, actions, next_obs, dones, rewards, *extra)
        trees = (dict(zip(self.obs_shape, arrays, strict=True)) for arrays in zip(*pairs, strict=True))
        obs, next_obs = (
            {key: to_tensor(a, device) for key, a in self._normalize_obs(tree, env).items()} for tree in trees
        )
        return type_aliases.DictReplayBufferSamples(obs, actions, next_obs, dones, rewards, *extra)

    def _pair(self, index: int, slots: Array, last: Array) -> list[Array]:
        store = self._store
        if self.optimize_memory_usage:  # the stock buffer then reads next_obs from the next row, even after an ending
            following = (slots + store.n_envs) % (store.rows * store.n_envs)
            newest = following // store.n_envs == self.pos
            [next_obs] = store.read(index, np.where(newest, slots, following), 0)
            next_obs[newest] = store.read(index, slots[newest], 1)[0]
            return [*store.read(index, slots, 0), next_obs]
        return store.read(index, slots) if last is slots else store.read(index, slots, 0) + store.read(index, last, 1)

    def _n_step(self, starts: Array, env: Any) -> tuple[Array, Array, Array]:
        """The slot at which each return ends, the return, and its discount. It rounds as NStepReplayBuffer does."""
        ahead = np.arange(self.n_steps)
        slots = (starts[:, None] + ahead * self.n_envs) % (self.buffer_size * self.n_envs)
        stops = np.logical_or(self.dones.take(slots), self.timeouts.take(slots))
        stops |= slots // self.n_envs == (self.pos - 1) % self.buffer_size
        stops[:, -1] = True
        end = stops.argmax(axis=1)[:, None]
        rewards = self._normalize_reward(self.rewards.take(slots), env) * self.gamma ** ahead.astype(np.float32)
        returns = (rewards * (ahead <= end)).sum(axis=1, keepdims=True)
        return np.take_along_axis(slots, end, 1)[:, 0], returns, self.gamma ** (end + 1).astype(np.float32)

    def save(self, path: checkpoint.File) -> None:
        """Writes a checkpoint with no pickle in it. If that fails, the file that was there before stays whole."""
        with holding_if_free(self._store.lock):
            checkpoint.save(path, checkpoint.serialize(self._store.snapshot(), "SB3ReplayBuffer"))

    def load(self, path: checkpoint.File) -> None:
        """Takes the transitions of a checkpoint in place of its own."""
        old = self._store
        store, _ = checkpoint.load(path, "SB3ReplayBuffer", old.max_bytes or sys.maxsize, old.spill_dir)
        if (theirs := _description(store)) != (ours := _description(old)):
            raise ValueError(f"{path} has {theirs}, and this buffer {ours}. Make the model as it was then.")
        store.max_bytes = old.max_bytes
        self._store = store


def _description(store: Store) -> str:
    fields = (store.fields[_ACTIONS], *store.fields[_OBSERVATIONS:])
    arrays = ", ".join(f"{field.name} {field.dtype} {field.shape}" for field in fields)
    return f"{store.rows:,} steps of {store.n_envs} envs with {arrays}"


def _converted(given: list[tuple[Any, ...]], fields: list[Field], shapes: list[tuple[int, ...]]) -> Step:
    values: Step = []
    for index, parts in enumerate(given):
        field, shape = fields[index], shapes[index]
        first = _as(parts[0], field, shape)
        values.append((first,) if len(parts) == 1 else (first, _as(parts[1], field, shape)))
    return values


def _as(value: Any, field: Field, shape: tuple[int, ...]) -> Array:
    """Converts and broadcasts, as assigning to the stock buffer's array would."""
    if type(value) is np.ndarray and value.shape == shape and value.dtype == field.dtype:
        return value
    given, result = np.array(value), np.empty(shape, field.dtype)
    try:
        result[...] = given.reshape(shape) if field.shape == (1,) and given.shape == shape[:1] else given  # Discrete
    except ValueError as error:
        raise ValueError(f"{field.name} does not fit this buffer's {field.dtype} {shape}: {error}") from None
    return result


SB3ReplayBuffer.__module__ = "caulk.rl"  # saved models then name it by its public path
