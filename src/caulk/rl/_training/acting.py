"""Runs a policy on an env's observations: the frameworks, the devices, and the recurrent state."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from caulk.rl._fields import Array
from caulk.rl._frameworks import check_output, jax_device, to_array, to_numpy
from caulk.rl._trees import each, is_tree

Policy = Callable[..., Any]


def on_host(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if type(value).__name__ == "Tensor":
        try:
            return value.numpy()  # type: ignore[no-any-return]
        except (RuntimeError, TypeError):  # it has a graph, another device, or a dtype that NumPy lacks
            pass
    return to_numpy(to_array(value))


def mover(output: str, device: Any) -> Callable[[Any], Any]:
    """A function that gives an array of any kind as one of `output`, on `device`. It copies only if it must."""
    check_output(output, device)
    if output == "numpy":
        return on_host
    if output == "jax":
        jax, target = import_module("jax"), jax_device(device)
        # A JAX array on the CPU may share a NumPy array's memory, which the env is free to overwrite.
        return lambda value: jax.device_put(value if isinstance(value, jax.Array) else on_host(value).copy(), target)
    torch = import_module("torch")
    target = torch.device("cpu" if device is None else device)
    from_numpy, is_cpu = torch.from_numpy, target.type == "cpu"

    def move(value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value.to(target) if isinstance(value, torch.Tensor) else move(np.asarray(on_host(value)))
        tensor = from_numpy(value if value.flags.carray else value.copy())  # reversed or read-only
        return tensor if is_cpu else tensor.to(target)

    return move


def without_gradients() -> contextlib.AbstractContextManager[Any]:
    torch = sys.modules.get("torch")
    return torch.no_grad() if torch else contextlib.nullcontext()


class Actor:
    def __init__(self, policy: Policy, output: str, policy_device: Any, env_device: Any, state: Any) -> None:
        if not callable(policy):
            raise TypeError(f"policy must be a function of a batch of observations, not {type(policy).__name__}")
        self._policy, self._output = policy, output
        self._to_policy = mover(output, policy_device)
        self._to_env = on_host if env_device is None else mover(output, env_device)
        self._initial = each(lambda part: self._copy(self._to_policy(part)), state)
        self.state: Any = None

    def _copy(self, array: Any) -> Any:
        return array.detach().clone() if self._output == "torch" else array.copy()

    def restart(self, ended: Array | None = None) -> None:
        """Resets the recurrent state of the envs whose episodes have ended, or of all."""
        if ended is None:
            self.state = each(self._copy, self._initial)
        elif self._initial is not None:
            where = import_module({"jax": "jax.numpy"}.get(self._output, self._output)).where
            mask = self._to_policy(ended)

            def mix(first: Any, now: Any) -> Any:
                return where(mask.reshape(-1, *[1] * (first.ndim - 1)), first, self._to_policy(now))

            self.state = each(mix, self._initial, self.state)

    def act(self, obs: Any) -> tuple[Any, Any]:
        """Returns the action and the extras, as the policy gave them."""
        obs = self._to_policy(obs) if type(obs) is np.ndarray else each(self._to_policy, obs)
        if self._initial is None:
            answer = self._policy(obs)
            has_extras = type(answer) is tuple and len(answer) == 2 and isinstance(answer[1], Mapping)
            return answer if has_extras else (answer, None)
        answer = self._policy(obs, self.state)
        if type(answer) is not tuple or len(answer) not in (2, 3):
            raise TypeError("With `state`, the policy must return (action, state), or (action, state, extras)")
        self.state = answer[1]
        return answer[0], answer[2] if len(answer) == 3 else None

    def for_env(self, action: Any) -> Any:
        return each(self._to_env, action)

    def converter_for(self, action: Any) -> Callable[[Any], Any]:
        """`for_env`, or a quicker one for actions like this."""
        return self.for_env if is_tree(action) else self._to_env


def with_env_axis(obs: Any) -> Any:
    if type(obs) is np.ndarray:
        return obs[None]
    return each(lambda part: (part if hasattr(part, "ndim") else np.asarray(part))[None], obs)


def without_env_axis(action: Any) -> Any:
    return action[0] if type(action) is np.ndarray else each(lambda part: part[0], action)


def check_action(action: Any, space: Any) -> None:
    if isinstance(action, tuple) and type(space).__name__ != "Tuple":
        raise TypeError("The policy returned a tuple: return the actions alone, or (actions, a dict of extras)")


def check_env_axis(name: str, tree: Any, n_envs: int) -> None:
    def check(part: Any) -> None:
        shape = tuple(part.shape) if hasattr(part, "shape") else np.shape(part)
        if shape[:1] != (n_envs,):
            raise ValueError(f"{name} has shape {shape}: its first axis must have one entry for each of {n_envs} envs")

    each(check, tree)
