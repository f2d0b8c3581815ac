"""The replay buffer for a training loop of one's own."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping
from operator import setitem
from typing import Any

import numpy as np
import numpy.typing as npt

from caulk.rl._buffer import batches, checkpoint, draws, transitions
from caulk.rl._buffer.autoreset import NEXT_STEP, ModeCheck, mode_of
from caulk.rl._buffer.batches import Batch
from caulk.rl._buffer.pickling import Pickled
from caulk.rl._buffer.priorities import PriorityTree, tree_bytes
from caulk.rl._buffer.routine import all_false
from caulk.rl._buffer.store import Folder, Step, Store, has_c_codec
from caulk.rl._buffer.transitions import PRIORITY, REWARD, TERMINATED, TRUNCATED
from caulk.rl._fields import Array, Field, whole_number
from caulk.rl._frameworks import check_output, deliver, to_array, to_numpy
from caulk.rl._signals import holding_if_free, setting, write_at_once

_PRIORITY_CEILING = 1e200  # for priority ** alpha, so that the sum of all stays finite


class ReplayBuffer:
    """Keeps the last `capacity` transitions exactly, storing once whatever repeats in them.

    With `n_envs`, every argument of `add` has a leading axis of that length. Give a Gymnasium vector env's
    `metadata["autoreset_mode"]` as `autoreset_mode`, and the steps that it spends on resets are left out. With `alpha`,
    `sample` draws in proportion to priority ** alpha. Memory stays within `max_bytes`: the rest goes to a file in
    `spill_dir`, or `add` raises BudgetError. Batches are arrays of `output` ("numpy", "torch" or "jax") on `device`.
    """

    _store: Store
    _tree: PriorityTree | None
    _resets: Array | None  # in next-step mode, whether each slot has a reset step
    _reset_count: int
    _rules: bytes  # for the arguments of `add` as they are given; empty if they always need work

    def __init__(
        self,
        capacity: int,
        *,
        n_envs: int | None = None,
        autoreset_mode: Any = None,
        alpha: float | None = None,
        max_bytes: int | str | None = None,
        spill_dir: Folder = None,
        output: str = "numpy",
        device: Any = None,
        reward_dtype: npt.DTypeLike = np.float32,
        seed: int | None = None,
    ) -> None:
        check_output(output, device)
        envs = 1 if n_envs is None else whole_number("n_envs", n_envs)
        rows = -(-whole_number("capacity", capacity) // envs)
        if alpha is not None and not 0 <= alpha < math.inf:
            raise ValueError(f"alpha must be 0 or more (0.6 is usual), or None for uniform sampling, not {alpha}")
        if np.dtype(reward_dtype).kind != "f":
            raise TypeError(f"reward_dtype must be a float type, not {np.dtype(reward_dtype)}")
        mode = mode_of(autoreset_mode)
        fields = transitions.own_fields(reward_dtype, alpha is not None, mode == NEXT_STEP)
        store = Store(fields, rows, envs, max_bytes, spill_dir, 0 if alpha is None else tree_bytes(rows * envs))
        random = np.random.PCG64(seed).state
        state: dict[str, Any] = {"batched": n_envs is not None, "alpha": alpha, "highest": 1.0, "random": random}
        state |= {"autoreset_mode": mode, "resetting": [False] * envs}
        self.__setstate__({**state, "store": store, "output": output, "device": device})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._lock = threading.RLock()
        self._envs: tuple[int, ...] = (state["store"].n_envs,) if state["batched"] else ()
        self._alpha = None if state["alpha"] is None else float(state["alpha"])
        self._highest = np.full(state["store"].n_envs, float(state["highest"]))  # a new transition's priority ** alpha
        self._random = np.random.Generator(np.random.PCG64(0))
        self._random.bit_generator.state = state["random"]
        self._output, self._device = state["output"], state["device"]
        self._mode = mode_of(state.get("autoreset_mode"))
        self._resetting: Array | None = None  # in next-step mode, the envs whose next step is a reset
        if self._mode == NEXT_STEP:
            self._resetting = np.array(state["resetting"], bool).reshape(state["store"].n_envs)
        self._check = ModeCheck(self._mode, state["batched"], state["store"].steps)
        self._own = PRIORITY + (self._alpha is not None) + (self._mode == NEXT_STEP)
        self._use(state["store"])

    def _use(self, store: Store, **also: Any) -> None:
        """Takes another store, and sets the other attributes in the same step."""
        tree = None if self._alpha is None else PriorityTree(store.columns[PRIORITY][0].reshape(-1))
        resets = store.columns[self._own - 1][0].reshape(-1) if self._mode == NEXT_STEP else None
        count = 0 if resets is None else int(np.count_nonzero(resets[: store.filled * store.n_envs]))
        old = getattr(self, "_store", None)
        attributes = {"_store": store, "_tree": tree, "_resets": resets, "_reset_count": count, **also}
        attributes["_rules"] = transitions.rules_for(store.fields, self._envs) if has_c_codec() else b""
        write_at_once(setting(self, **attributes))
        del old  # only now, since closing a store's file runs Python code

    @property
    def _format(self) -> int:
        return 2 if self._mode == NEXT_STEP else 1

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"batched": bool(self._envs), "alpha": self._alpha, "highest": float(self._highest[0])}
        state["random"] = self._random.bit_generator.state
        state |= {} if self._mode is None else {"autoreset_mode": self._mode}
        return state if self._resetting is None else state | {"resetting": self._resetting.tolist()}

    def __getstate__(self) -> dict[str, Any]:
        with holding_if_free(self._lock):
            snapshot = self._store.snapshot(self._state)
        store = Pickled(snapshot, self._format)
        return {**snapshot.owner, "store": store, "output": self._output, "device": self._device}

    def __copy__(self) -> ReplayBuffer:
        raise TypeError("A shallow copy would share the buffer's storage: use copy.deepcopy()")

    def __len__(self) -> int:
        return self._store.filled * self._store.n_envs - self._reset_count

    def __repr__(self) -> str:
        return f"<ReplayBuffer: {len(self):,} of {self.capacity:,} transitions in {self.nbytes:,} bytes>"

    @property
    def capacity(self) -> int:
        """The most transitions that it holds: as asked, rounded up to a multiple of `n_envs`.

        In next-step mode a reset step takes a place too.
        """
        return self._store.rows * self._store.n_envs

    @property
    def nbytes(self) -> int:
        """The memory in use now. What has spilled is not counted."""
        return self._store.nbytes

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Copies one step in. At an episode's end, `next_obs` is its final observation, not the one after the reset.

        The first call sets the keys, shapes and dtypes. If a call is refused, the buffer is as it was.
        """
        with self._lock:
            may_be_routine = self._rules and extras is None
            if may_be_routine and self._add_as_given(obs, action, reward, next_obs, terminated, truncated):
                return
            leaves, following = transitions.leaves_of(obs, action, next_obs, extras)
            store, envs = self._store, self._envs
            if is_first := not store.steps:
                store = self._new_store(transitions.fields_of(leaves, envs))
            first = self._episodes_ended()
            values: Step = [
                (transitions.rewards(reward, envs, store.fields[REWARD].dtype),),
                (transitions.flags("terminated", terminated, envs),),
                (transitions.flags("truncated", truncated, envs),),
                (first,),
            ]
            if self._alpha is not None:
                values.append((self._highest,))
            resetting = self._resetting
            if resetting is not None:
                values.append((resetting,))
            values += transitions.conform_all(store.fields[self._own :], leaves, following, envs)
            follows_ending = first if resetting is None else resetting
            if self._check.is_on and not is_first and 1 in follows_ending.tobytes():  # sooner than any()
                self._check.look(store, values, follows_ending)
            if is_first:
                changes = self._mark_resets(store, values)
                store.add(values)
                self._use(store, **changes)
            elif resetting is None:
                store.add(values)
            else:
                store.add(values, setting(self, **self._mark_resets(store, values)))

    def _add_as_given(self, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any) -> bool:
        """Adds a routine step with no work on its values. False if it is not one, and then nothing has changed."""
        if self._check.is_on and 1 in self._episodes_ended().tobytes():
            return False
        if truncated is False:
            truncated = all_false(self._envs)
        values: list[tuple[Any, ...]] = [(reward,), (terminated,), (truncated,), (None,), (obs, next_obs), (action,)]
        if self._alpha is not None:
            values.insert(PRIORITY, (self._highest,))
        return self._store.add_if_routine(values, self._rules)

    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Copies consecutive steps in, all or none. The arguments are those of `add`, with a leading time axis."""
        leaves, following = transitions.leaves_of(obs, action, next_obs, extras)
        axes = transitions.steps_in(reward, self._envs)
        if not axes[0]:
            return
        with self._lock:
            store = self._store
            if is_first := not store.steps:
                store = self._new_store(transitions.fields_of(leaves, axes, is_one_step=False))
            shape = (axes[0], store.n_envs)
            rewards = transitions.rewards(reward, axes, store.fields[REWARD].dtype).reshape(shape)
            ends = transitions.flags("terminated", terminated, axes).reshape(shape)
            cuts = transitions.flags("truncated", truncated, axes).reshape(shape)
            theirs = transitions.conform_all(store.fields[self._own :], leaves, following, axes)
            resets, changes = self._resets_among(store, ends | cuts)
            cuts = cuts | resets
            first = np.concatenate([self._episodes_ended()[None], (ends | cuts)[:-1]])
            values: Step = [(rewards,), (ends,), (cuts,), (first,)]
            values += [] if self._alpha is None else [(self._highest * ~resets,)]
            values += [] if self._resetting is None else [(resets,)]
            values += theirs if self._envs else [tuple(part[:, None] for part in parts) for parts in theirs]
            store.extend(values, axes[0], () if is_first else setting(self, **changes))
            if is_first:
                self._use(store, **changes)

    def _resets_among(self, store: Store, ended: Array) -> tuple[Array, dict[str, Any]]:
        """Which of many steps are resets, and the attributes that change once they are added."""
        resets, resetting = np.zeros_like(ended), self._resetting
        if resetting is None:
            return resets, {}
        for step, row in enumerate(ended):
            resets[step], resetting = resetting, row & ~resetting
        kept = resets[-store.rows :]
        overwritten = store.columns[self._own - 1][0][(store.steps + np.arange(len(kept))) % store.rows]
        count = self._reset_count + int(np.count_nonzero(kept)) - int(np.count_nonzero(overwritten))
        return resets, {"_resetting": resetting, "_reset_count": count}

    def _mark_resets(self, store: Store, values: Step) -> dict[str, Any]:
        """Keeps this step's resets out of episodes and draws. Gives the attributes that change once it is added."""
        resetting = self._resetting
        if resetting is None:
            return {}
        ended = values[TERMINATED][0] | values[TRUNCATED][0]
        if count := int(np.count_nonzero(resetting)):
            ended &= ~resetting
            values[TRUNCATED] = (values[TRUNCATED][0] | resetting,)
            if self._alpha is not None:
                values[PRIORITY] = (self._highest * ~resetting,)
        overwritten = int(np.count_nonzero(store.columns[self._own - 1][0][store.steps % store.rows]))
        return {"_resetting": ended, "_reset_count": self._reset_count + count - overwritten}

    def _expect_resets(self, resetting: Array) -> None:
        """Sets which envs' next step is a reset. It is for a Collector, which knows that."""
        with self._lock:
            self._resetting = resetting.astype(bool).reshape(self._store.n_envs)

    def _new_store(self, fields: list[Field]) -> Store:
        old = self._store
        return Store(old.fields[: self._own] + fields, old.rows, old.n_envs, old.max_bytes, old.spill_dir, old.reserved)

    def _episodes_ended(self) -> Array:
        store = self._store
        if not store.steps:
            return np.ones(store.n_envs, bool)
        row = (store.steps - 1) % store.rows
        ended: Array = store.columns[TERMINATED][0][row] | store.columns[TRUNCATED][0][row]
        return ended

    def end_episodes(self) -> None:
        """Marks each unfinished episode as truncated. Call it when you reset the envs yourself, as after `load`."""
        with self._lock:
            store, writes = self._store, []
            if store.steps:
                row, truncated = (store.steps - 1) % store.rows, store.columns[TRUNCATED][0]
                writes.append((setitem, truncated, row, truncated[row] | ~self._episodes_ended()))
            resetting = None if self._resetting is None else np.zeros_like(self._resetting)
            self._check.restarted_at = store.steps
            with store.lock:
                store.commit([*writes, *setting(self, _resetting=resetting)])

    def clear(self) -> None:
        """Drops every transition, and gives the memory back."""
        with self._lock:
            self._use(self._new_store([]), _highest=np.ones_like(self._highest))

    def sample(self, batch_size: int, *, n_step: int = 1, gamma: float = 0.99, beta: float = 0.4) -> Batch:
        """Draws transitions, with replacement. Each covers `n_step` steps, or fewer where its episode or the data ends.

        In a prioritized buffer the weights are probability ** -beta, scaled so that the batch's largest is 1.
        """
        count = whole_number("batch_size", batch_size)
        if not 0 <= beta <= 1:
            raise ValueError(f"beta must be from 0 to 1, not {beta}")
        with self._lock:
            held = draws.held(self._store)
            if not len(self):
                raise ValueError("The replay buffer is empty: add transitions before sampling")
            if not self._tree:
                return self._batch(draws.uniform(self._store, self._resets, self._random, count), n_step, gamma)
            self._tree.catch_up(held.stop)
            slots, priorities = self._tree.draw(self._random.random(count))
            index = held.start + (slots - held.start) % self.capacity
            return self._batch(index, n_step, gamma, (priorities.min() / priorities) ** beta)

    def sample_sequences(
        self, batch_size: int, length: int, *, cross_episodes: bool = True, gamma: float = 0.99
    ) -> Batch:
        """Draws runs of consecutive steps of one env, uniformly. `first` shows where an episode begins in one."""
        count, length = whole_number("batch_size", batch_size), whole_number("length", length)
        with self._lock:
            index = draws.sequences(self._store, self._resets, self._random, count, length, cross_episodes)
            return self._batch(index, 1, gamma)

    def get(self, index: Any = None, *, n_step: int = 1, gamma: float = 0.99) -> Batch:
        """The transitions with these indices, or all of them, oldest first. The first ever added has index 0."""
        with self._lock:
            held = draws.held(self._store)
            wanted = draws.transitions(self._store, self._resets) if index is None else draws.indices(index)
            if not held or (wanted.size and not held.start <= wanted.min() <= wanted.max() < held.stop):
                holds = f"holds the indices from {held.start} to {held.stop - 1}" if held else "is empty"
                raise IndexError(f"The replay buffer {holds}")
            if self._resets is not None and (are_resets := self._resets[draws.slots_of(self._store, wanted)]).any():
                raise IndexError(f"Index {wanted[are_resets][0]} is of a reset step: get().index has the transitions")
            return self._batch(wanted, n_step, gamma)

    def update_priorities(self, index: Any, priorities: Any) -> None:
        """Sets the priorities of the transitions at a batch's `index`, as a rule to their absolute TD errors.

        Transitions that were dropped since are skipped.
        """
        if self._alpha is None:
            raise ValueError("This buffer samples uniformly: make it with alpha=0.6 to use priorities")
        index, values = draws.indices(index).ravel(), to_numpy(to_array(priorities)).astype(np.float64).ravel()
        if len(values) != len(index):
            raise ValueError(f"There are {len(index)} indices and {len(values)} priorities: pass one for each")
        with np.errstate(all="ignore"):
            powers = values**self._alpha
        if not ((values >= 0) & (powers < _PRIORITY_CEILING) & np.isfinite(values)).all():
            raise ValueError("Priorities must be finite and not negative, so none was changed: pass abs(td_error)")
        with self._lock:
            held = draws.held(self._store)
            if index.size and not 0 <= index.min() <= index.max() < held.stop:
                raise IndexError("The replay buffer never had some of these indices: pass the batch's own index")
            kept = index >= held.start
            if self._resets is not None:
                kept &= ~self._resets[draws.slots_of(self._store, index)]
            assert self._tree
            writes = self._tree.setting(draws.slots_of(self._store, index[kept]), powers[kept])
            with self._store.lock:
                self._store.commit([*writes, (setitem, self._highest, ..., powers[kept].max(initial=self._highest[0]))])
            self._tree.catch_up(held.stop)

    def _batch(self, index: Array, n_step: int, gamma: float, weight: Array | None = None) -> Batch:
        tree = batches.gather(self._store, self._own, index, n_step, gamma, weight)
        return Batch(**deliver(tree, self._output, self._device), index=index)

    def save(self, path: checkpoint.File) -> None:
        """Writes a checkpoint. If that fails, the file that was there before stays whole."""
        with holding_if_free(self._lock):  # so that no thread's change makes the snapshot copy the columns
            snapshot = self._store.snapshot(self._state)
            checkpoint.save(path, checkpoint.serialize(snapshot, "ReplayBuffer", self._format))

    @classmethod
    def load(
        cls,
        path: checkpoint.File,
        *,
        max_bytes: int | str | None = None,
        spill_dir: Folder = None,
        output: str = "numpy",
        device: Any = None,
    ) -> ReplayBuffer:
        """A buffer that goes on as the saved one would have. It has the saved `max_bytes`, unless one is given."""
        check_output(output, device)
        store, state = checkpoint.load(path, "ReplayBuffer", max_bytes, spill_dir)
        buffer = cls.__new__(cls)
        try:
            transitions.check_fields(store.fields, state["alpha"] is not None, state.get("autoreset_mode") == NEXT_STEP)
            buffer.__setstate__({**state, "store": store, "output": output, "device": device})
            if not (0 <= (buffer._alpha or 0) < math.inf and 0 <= buffer._highest[0] < math.inf):
                raise ValueError(state)
        except checkpoint.MISFITS as error:
            raise checkpoint.refusal(os.fspath(path), "is damaged") from error
        return buffer


ReplayBuffer.__module__ = "caulk.rl"  # pickles then name it by its public path
