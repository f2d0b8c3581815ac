"""Batches of experience from Gymnasium envs."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from caulk.rl._buffer.autoreset import NEXT_STEP
from caulk.rl._fields import whole_number
from caulk.rl._training.acting import Actor, Policy, check_action, check_env_axis, mover, on_host, without_gradients
from caulk.rl._training.envs import envs_for
from caulk.rl._training.tracks import Track, track_for
from caulk.rl._trees import each, with_named_members

if TYPE_CHECKING:
    from caulk.rl._buffer.replay import ReplayBuffer

_FROM_ENVS = ("reward", "terminated", "truncated", "valid")
_NOT_PLAIN: tuple[Any, Any, Any] = None, None, None


@dataclass(eq=False, repr=False)
class Rollout:
    """Arrays with two leading axes: (step, env). Dicts and tuples come back as dicts and tuples of them."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any  # at an episode's end, its final observation
    terminated: Any
    truncated: Any
    valid: Any  # false where a vector env spent the step on a reset
    state: Any  # what the policy was given with `obs`; None if it has none
    extras: dict[str, Any]
    returns: list[float]  # of the episodes that ended in this batch
    reused: bool  # its arrays are the collector's storage, until the next batch or close()

    def __getattr__(self, name: str) -> Any:
        if name in self.__dataclass_fields__:
            raise RuntimeError(
                "This batch was in its collector's storage, which has moved on: use reuse=False to keep it"
            )
        raise AttributeError(f"A Rollout has no {name!r}")

    def add_to(self, buffer: ReplayBuffer) -> None:
        """Adds every step to a buffer that was made with the same `n_envs`. A tuple goes in as a dict, by position."""
        valid, takes_resets = on_host(self.valid), getattr(buffer, "_mode", None) == NEXT_STEP
        if not takes_resets and not valid.all():
            raise ValueError(
                "Some of these steps are resets: make the buffer with autoreset_mode='NextStep', which leaves them "
                "out, or use an unwrapped env from gym.make_vec(name, n, 'sync')"
            )
        parts = self.obs, self.action, self.reward, self.next_obs, self.terminated, self.truncated, self.extras or None
        parts = each(on_host, tuple(map(with_named_members, parts)))
        for step in range(len(parts[2])):
            if takes_resets:
                buffer._expect_resets(~valid[step])
            buffer.add(*each(lambda rows, at=step: rows[at], parts))


class Collector:
    """Runs `policy` on a Gymnasium env or vector env, which it then owns, for `steps` steps of each env a batch.

    The policy takes observations with a leading env axis, as arrays of `output` ("numpy", "torch" or "jax") on
    `policy_device`, and returns the actions, or (actions, a dict of extras). With an initial `state` it takes
    (obs, state) and returns (actions, state) or (actions, state, extras).

    Each batch is the caller's own. With `reuse` it is the storage itself, and lasts only until the next one.
    """

    def __init__(
        self,
        env: Any,
        policy: Policy,
        steps: int,
        *,
        output: str = "numpy",
        env_device: Any = None,
        policy_device: Any = None,
        storing_device: Any = None,
        state: Any = None,
        reuse: bool = False,
        seed: int | None = None,
    ) -> None:
        self._steps, self._reuse = whole_number("steps", steps), reuse
        self._seed = None if seed is None else whole_number("seed", seed, 0)
        self._output, self._device = output, storing_device
        self._to_storage = mover(output, "cpu" if storing_device is None else storing_device)
        actor = Actor(policy, output, policy_device, env_device, state)
        envs = envs_for(env, self._steps)
        check_env_axis("state", state, envs.count)
        self._parts: tuple[Any, Actor] | None = envs, actor
        self._tracks: dict[str, Track] = {}
        self._plain: dict[str, tuple[Any, Any, Any]] = {}  # a short cut to NumPy tracks: the rows, dtype and shape
        self._has_extras: bool | None = None
        self._obs: Any = None  # None until the envs are reset, and after an error
        self._returns = np.zeros(envs.count)
        self._lent: weakref.ref[Rollout] | None = None

    def __enter__(self) -> Collector:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Collector:
        return self

    def __next__(self) -> Rollout:
        return self.collect()

    def collect(self) -> Rollout:
        """The next batch. After an error or an interrupt, it starts new episodes."""
        if self._parts is None:
            raise RuntimeError("This collector is closed: make a new one")
        envs, actor = self._parts
        self._take_back()
        obs, self._obs = self._obs, None
        with without_gradients():
            if obs is None:
                obs, self._seed = envs.reset(self._seed), None
                actor.restart()
                self._returns[:] = 0
            self._obs = self._fill(envs, actor, obs)
        arrays = {name: track.read(copy=not self._reuse) for name, track in self._tracks.items()}
        arrays |= {name: self._to_storage(getattr(envs, name).copy()) for name in _FROM_ENVS}
        batch = Rollout(
            **{"state": None, "extras": {}, **arrays}, returns=self._ended_returns(envs), reused=self._reuse
        )
        self._lent = weakref.ref(batch) if self._reuse else None
        return batch

    def _fill(self, envs: Any, actor: Actor, obs: Any) -> Any:
        """Steps the envs through one batch, and returns the observations to act on next.

        Each value is stored before the policy or the env can overwrite it.
        """
        envs.begin_batch()
        has_state, is_on_host, write = actor.state is not None, self._device is None, self._write
        act, advance, ndarray = actor.act, envs.step, np.ndarray
        observations, first_type, _ = self._plain.get("obs", _NOT_PLAIN)
        following, obs_type, obs_shape = self._plain.get("next_obs", _NOT_PLAIN)
        actions, action_type, action_shape = self._plain.get("action", _NOT_PLAIN)
        # Within an episode each obs is the step before's next_obs, and NumPy copies a run of those at once.
        in_runs, start, last = first_type is obs_type is not None, 0, self._steps - 1
        for step in range(self._steps):
            if has_state:
                write("state", step, actor.state)
            if step == start or not in_runs:
                write("obs", step, obs)
            action, extras = act(obs)
            if extras or self._has_extras is not False:
                check_action(action, envs.env.action_space)
                self._write_extras(step, extras or {})
            if not step:
                convert = actor.converter_for(action)
            for_env = convert(action)
            # The usual case is written out, since a call costs a hundredth of a small env's step.
            if type(for_env) is ndarray and for_env.dtype is action_type and for_env.shape == action_shape:
                actions[step] = for_env
            else:
                write("action", step, for_env if is_on_host else action)
            obs, has_ends = advance(step, for_env)
            if type(obs) is ndarray and obs.dtype is obs_type and obs.shape == obs_shape:
                following[step] = obs
            else:
                write("next_obs", step, obs)
            if in_runs and (has_ends or step == last):
                observations[start + 1 : step + 1], start = following[start:step], step + 1
            if has_ends:
                if has_state:
                    actor.restart(envs.ended(step) | ~envs.valid[step])
                obs = envs.after_ends(step)
        return obs

    def _write(self, name: str, step: int, value: Any) -> None:
        rows, dtype, shape = self._plain.get(name, _NOT_PLAIN)
        if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape:
            rows[step] = value
            return
        if name not in self._tracks:
            check_env_axis(name, value, len(self._returns))
            track = self._tracks[name] = track_for(value, self._steps, self._output, self._device)
            if type(track) is Track:
                self._plain[name] = track.rows, track.rows.dtype, track.rows.shape[1:]
        try:
            self._tracks[name][step] = value
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{name} must have the same keys, shapes and dtypes at every step: {error}") from None

    def _write_extras(self, step: int, extras: Any) -> None:
        if self._has_extras is None:
            self._has_extras = bool(extras)
            self._tracks["extras"] = track_for(extras, self._steps, self._output, self._device)
            check_env_axis("extras", extras, len(self._returns))
        self._write("extras", step, extras)

    def _ended_returns(self, envs: Any) -> list[float]:
        totals = self._returns + (envs.reward * envs.valid).cumsum(axis=0, dtype=float)
        steps, numbers = np.nonzero(envs.terminated | envs.truncated)
        returns, counted = [], [0.0] * envs.count
        for number, total in zip(numbers.tolist(), totals[steps, numbers].tolist(), strict=True):
            returns.append(total - counted[number])
            counted[number] = total
        self._returns = totals[-1] - counted
        return returns

    def _take_back(self) -> None:
        """Empties the batch that was lent the storage.

        A batch that was kept by mistake then raises, and a loop's variable does not hold the storage.
        """
        if batch := self._lent and self._lent():
            for name in ("obs", "action", "next_obs", "state", "extras", *_FROM_ENVS):
                delattr(batch, name)
        self._lent = None

    def close(self) -> None:
        """Frees the storage, closes the env and ends its workers. It needs no garbage collection."""
        parts, self._parts, self._obs = self._parts, None, None
        self._take_back()
        self._tracks.clear()
        self._plain.clear()
        if parts:
            parts[0].close()


Rollout.__module__ = Collector.__module__ = "caulk.rl"
