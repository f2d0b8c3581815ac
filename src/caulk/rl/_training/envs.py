"""Steps a Gymnasium env of any kind, so that every step gives its true next observation."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from caulk.rl._fields import Array
from caulk.rl._training import workers
from caulk.rl._training.acting import on_host, with_env_axis, without_env_axis
from caulk.rl._trees import each

_NUMBERS = (float, int, np.number)


class Envs:
    """Steps one plain env as a batch of one, and is the base for vector envs.

    `step` fills in row `step` of `reward`, `terminated`, `truncated` and `valid`. It returns the next observations, and
    whether any episode has ended; `after_ends` must then follow, and gives the observations to act on.
    """

    def __init__(self, env: Any, steps: int, count: int) -> None:
        self.env, self.count = env, count
        self.reward = np.zeros((steps, count), np.float32)
        self.terminated, self.truncated = np.zeros((steps, count), bool), np.zeros((steps, count), bool)
        self.valid = np.ones((steps, count), bool)

    def ended(self, step: int) -> Array:
        either: Array = self.terminated[step] | self.truncated[step]
        return either

    def begin_batch(self) -> None:
        self.terminated[:] = self.truncated[:] = False

    def reset(self, seed: int | None) -> Any:
        return with_env_axis(self.env.reset(seed=seed)[0])

    def step(self, step: int, action: Any) -> tuple[Any, bool]:
        action = action[0] if type(action) is np.ndarray else without_env_axis(action)
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self.reward[step, 0] = reward if isinstance(reward, _NUMBERS) else on_host(reward).item()
        obs = obs[None] if type(obs) is np.ndarray else with_env_axis(obs)
        if terminated or truncated:
            self.terminated[step, 0], self.truncated[step, 0] = bool(terminated), bool(truncated)
            return obs, True
        return obs, False

    def after_ends(self, step: int) -> Any:
        return self.reset(None)

    def close(self) -> None:
        self.env.close()


class VectorEnvs(Envs):
    """A vector env that leaves resets to us, or lets us make them at once."""

    def __init__(self, env: Any, steps: int) -> None:
        super().__init__(env, steps, env.num_envs)
        workers.watch(env.unwrapped)
        self._obs: Any = None
        self._info: dict[str, Any] = {}

    def reset(self, seed: int | None) -> Any:
        if workers.are_broken(self.env.unwrapped):
            raise RuntimeError("The env's workers were stopped in a step: close this collector, and make a new one")
        return self.env.reset(seed=seed)[0]

    def step(self, step: int, action: Any) -> tuple[Any, bool]:
        self._obs, reward, terminated, truncated, self._info = self.env.step(action)
        if not type(reward) is type(terminated) is type(truncated) is np.ndarray:
            reward, terminated, truncated = map(on_host, (reward, terminated, truncated))
        self.reward[step] = reward
        if any(terminated.tolist()) or any(truncated.tolist()):  # sooner than NumPy's any(), for a few dozen
            self.terminated[step], self.truncated[step] = terminated, truncated
            return self._obs, True
        return self._obs, False

    def after_ends(self, step: int) -> Any:
        return self.env.reset(options={"reset_mask": self.ended(step)})[0]

    def close(self) -> None:
        workers.close(self.env)


class SameStepEnvs(VectorEnvs):
    def step(self, step: int, action: Any) -> tuple[Any, bool]:
        obs, has_ends = super().step(step, action)
        if has_ends:
            if "final_obs" not in self._info:
                raise ValueError("This env resets in the same step, and has no info['final_obs']: choose another mode")
            obs = each(_copy, obs)
            for number, final in enumerate(self._info["final_obs"]):
                if self.terminated[step, number] or self.truncated[step, number]:
                    each(lambda rows, row, at=number: _put(rows, at, row), obs, final)
        return obs, has_ends

    def after_ends(self, step: int) -> Any:
        return self._obs


def _copy(rows: Any) -> Any:
    return rows.clone() if hasattr(rows, "clone") else on_host(rows).copy()


def _put(rows: Any, number: int, final: Any) -> None:
    rows[number] = on_host(final) if isinstance(rows, np.ndarray) else rows.new_tensor(on_host(final))


class NextStepEnvs(VectorEnvs):
    """A vector env that spends the step after an episode's end on the reset, and cannot be made to do otherwise."""

    def reset(self, seed: int | None) -> Any:
        self._resetting = np.zeros(self.count, bool)
        return super().reset(seed)

    def step(self, step: int, action: Any) -> tuple[Any, bool]:
        obs, has_ends = super().step(step, action)
        self.valid[step] = ~self._resetting
        has_ends, self._resetting = (
            has_ends or bool(self._resetting.any()),
            self.ended(step),
        )
        return obs, has_ends

    def after_ends(self, step: int) -> Any:
        return self._obs


def envs_for(env: Any, steps: int) -> Envs:
    if isinstance(env, gymnasium.Env):
        return Envs(env, steps, 1)
    if not isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError(f"env must be a Gymnasium Env or VectorEnv, not {type(env).__name__}: use gym.make or make_vec")
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    mode = getattr(mode, "value", mode)
    if mode == "SameStep":
        return SameStepEnvs(env, steps)
    # A wrapper or a native vector env may ignore a reset mask, and a worker without shared memory resets twice.
    is_async = type(env) is gymnasium.vector.AsyncVectorEnv
    takes_masks = type(env) is gymnasium.vector.SyncVectorEnv or (is_async and vars(env)["shared_memory"])
    return VectorEnvs(env, steps) if mode == "Disabled" or takes_masks else NextStepEnvs(env, steps)
