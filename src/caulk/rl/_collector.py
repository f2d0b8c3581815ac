"""Batches of experience from Gymnasium envs."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from caulk.rl._acting import Actor, Policy, check_env_axis, mover, on_host, without_gradients
from caulk.rl._envs import envs_for
from caulk.rl._fields import whole_number
from caulk.rl._tracks import Track, track_for
from caulk.rl._trees import each

if TYPE_CHECKING:
    from caulk.rl._replay import ReplayBuffer

_FROM_ENVS = ("reward", "terminated", "truncated", "valid")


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
        """Adds every step to a buffer that was made with the same `n_envs`."""
        parts = (
            self.obs,
            self.action,
            self.reward,
            self.next_obs,
            self.terminated,
            self.truncated,
            self.extras or None,
        )
        if not on_host(self.valid).all():
            raise ValueError("Some of these steps are resets: make the vector env with autoreset_mode=SAME_STEP")
        parts = each(on_host, parts)
        for step in range(len(parts[2])):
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
        self._steps, self._reuse, self._seed = whole_number("steps", steps), reuse, seed
        self._output, self._device = output, storing_device
        self._to_storage = mover(output, "cpu" if storing_device is None else storing_device)
        actor = Actor(policy, output, policy_device, env_device, state)
        envs = envs_for(env, self._steps)
        check_env_axis("state", state, envs.count)
        self._parts: tuple[Any, Actor] | None = envs, actor
        self._tracks: dict[str, Track] = {}
        self._obs: Any = None  # None until the envs are reset, and after an error
        self._returns = np.zeros(envs.count)
        self._lent: weakref.ref[Rollout] | None = None
        self._is_broken = False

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
        obs, self._obs, self._is_broken = self._obs, None, True
        with without_gradients():
            if obs is None:
                obs, self._seed = envs.reset(self._seed), None
                actor.restart()
                self._returns[:] = 0
            self._obs = self._fill(envs, actor, obs)
        self._is_broken = False
        arrays = {name: track.read(copy=not self._reuse) for name, track in self._tracks.items()}
        arrays |= {name: self._to_storage(getattr(envs, name).copy()) for name in _FROM_ENVS}
        batch = Rollout(
            **{"state": None, "extras": {}, **arrays}, returns=self._ended_returns(envs), reused=self._reuse
        )
        self._lent = weakref.ref(batch) if self._reuse else None
        return batch

    def _fill(self, envs: Any, actor: Actor, obs: Any) -> Any:
        """Each value is stored before the policy or the env can overwrite it."""
        envs.begin_batch()
        observations, following, actions = self._sink("obs", obs), self._sink("next_obs", obs), None
        has_state, has_extras, is_on_host = actor.state is not None, "extras" in self._tracks, self._device is None
        for step in range(self._steps):
            observations[step] = obs
            if has_state:
                self._write("state", step, actor.state)
            action, extras = actor.act(obs)
            for_env = actor.for_env(action)
            if actions is None:
                check_env_axis("The policy's action", action, envs.count)
                actions = self._sink("action", for_env if is_on_host else action)
            actions[step] = for_env if is_on_host else action
            if has_extras := has_extras or extras is not None:
                self._write("extras", step, extras)
            obs, has_ends = envs.step(step, for_env)
            following[step] = obs
            if has_ends:
                ended = envs.terminated[step] | envs.truncated[step]
                if has_state:
                    actor.restart(ended | ~envs.valid[step])
                obs = envs.after_ends(ended)
        return obs

    def _sink(self, name: str, example: Any) -> Any:
        if name not in self._tracks:
            check_env_axis(name, example, len(self._returns))
            self._tracks[name] = track_for(example, self._steps, self._output, self._device)
        return self._tracks[name].sink_for(example)

    def _write(self, name: str, step: int, value: Any) -> None:
        sink = self._sink(name, value)
        try:
            sink[step] = value
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{name} must have the same keys and shapes at every step ({error!r})") from None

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
        """So that a batch that was kept by mistake raises, and a loop's variable does not hold the storage."""
        if batch := self._lent and self._lent():
            for name in ("obs", "action", "next_obs", "state", "extras", *_FROM_ENVS):
                delattr(batch, name)
        self._lent = None

    def close(self) -> None:
        """Frees the storage, closes the env and ends its workers. It needs no garbage collection."""
        parts, self._parts, self._obs = self._parts, None, None
        self._take_back()
        self._tracks.clear()
        if parts:
            parts[0].close(self._is_broken)


Rollout.__module__ = Collector.__module__ = "caulk.rl"
