"""Evaluation at intervals, with returns and video."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from caulk.rl._fields import whole_number
from caulk.rl._training.acting import (
    Actor,
    Policy,
    check_action,
    check_env_axis,
    with_env_axis,
    without_env_axis,
    without_gradients,
)
from caulk.rl._training.video import Video, encoder


class Evaluation(NamedTuple):
    step: int
    returns: list[float]
    lengths: list[int]
    infos: list[dict[str, float]]  # the plain numbers in each episode's last info
    video: Path | None

    @property
    def mean_return(self) -> float:
        return sum(self.returns) / len(self.returns)


class Recorder:
    """Evaluates `policy` on a plain env of its own, which it then owns, once in `every` training steps.

    The policy, `output`, the devices and `state` are as for a Collector with one env. With a folder as `video`, each
    evaluation's first episode is streamed there. `model` is the torch module to put into eval mode meanwhile, if the
    policy is not that module or a method of it.
    """

    def __init__(
        self,
        env: Any,
        policy: Policy,
        every: int,
        *,
        episodes: int = 5,
        max_steps: int | None = None,
        video: str | os.PathLike[str] | None = None,
        model: Any = None,
        output: str = "numpy",
        env_device: Any = None,
        policy_device: Any = None,
        state: Any = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"env must be a plain Gymnasium env, not {type(env).__name__}: use gym.make")
        if video is not None and env.render_mode != "rgb_array":
            raise ValueError(f"Video needs an env made with render_mode='rgb_array', not {env.render_mode!r}")
        if model is not None and not _is_module(model):
            raise TypeError(f"model must be a torch module, not {type(model).__name__}: nn.ModuleList joins several")
        self._every, self._episodes = whole_number("every", every), whole_number("episodes", episodes)
        self._max_steps = None if max_steps is None else whole_number("max_steps", max_steps)
        check_env_axis("state", state, 1)
        actor = Actor(policy, output, policy_device, env_device, state)
        self._folder, self._seed = (
            None if video is None else Path(video).expanduser().absolute(),
            None if seed is None else whole_number("seed", seed, 0),
        )
        if self._folder:
            encoder()
            self._folder.mkdir(parents=True, exist_ok=True)
        self._model = next(filter(_is_module, (model, policy, getattr(policy, "__self__", None))), None)
        self._parts: tuple[Any, Actor] | None = env, actor
        self._last: int | None = None

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def step(self, step: int) -> Evaluation | None:
        """Evaluates at the first call, and whenever the training's step count passes a multiple of `every`."""
        last, self._last = self._last, step
        return self.evaluate(step) if last is None or step // self._every > last // self._every else None

    def evaluate(self, step: int = 0) -> Evaluation:
        """Evaluates now. With a seed, every evaluation has the same episodes."""
        if self._parts is None:
            raise RuntimeError("This recorder is closed: make a new one")
        env, actor = self._parts
        path = self._folder and _unused(self._folder, f"step-{whole_number('step', step, 0):09}")
        results = []
        with without_gradients(), _in_eval_mode(self._model):
            for number in range(self._episodes):
                fps = env.metadata.get("render_fps") or 30
                with Video(path, fps) if path and not number else contextlib.nullcontext() as video:
                    results.append(
                        self._episode(env, actor, None if self._seed is None else self._seed + number, video)
                    )
        returns, lengths, infos = map(list, zip(*results, strict=True))
        return Evaluation(step, returns, lengths, infos, path)

    def _episode(self, env: Any, actor: Actor, seed: int | None, video: Video | None) -> tuple[Any, Any, Any]:
        obs, info = env.reset(seed=seed)
        actor.restart()
        total, length, ended = 0.0, 0, False
        while True:
            if video:
                video.add(env.render())
            if ended or length == self._max_steps:
                break
            action = actor.act(with_env_axis(obs))[0]
            if not length:
                check_action(action, getattr(env, "action_space", None))
                check_env_axis("The policy's action", action, 1)
            obs, reward, terminated, truncated, info = env.step(without_env_axis(actor.for_env(action)))
            total, length, ended = total + float(reward), length + 1, terminated or truncated
        return total, length, {key: float(value) for key, value in info.items() if _is_number(value)}

    def close(self) -> None:
        parts, self._parts, self._model = self._parts, None, None
        if parts:
            parts[0].close()


def _is_number(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray):
        return not value.shape and value.dtype.kind in "biuf"
    return isinstance(value, int | float)


def _is_module(thing: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(thing, torch.nn.Module))


@contextlib.contextmanager
def _in_eval_mode(model: Any) -> Iterator[None]:
    """Puts the model into eval mode for the block.

    Each part gets its own mode back: a frozen encoder may have been in eval mode all along.
    """
    modes = [] if model is None else [(part, part.training) for part in model.modules()]
    try:
        if modes:
            model.eval()
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def _unused(folder: Path, name: str) -> Path:
    paths = (folder / (f"{name}-{number}.mp4" if number else f"{name}.mp4") for number in itertools.count())
    return next(path for path in paths if not path.exists())


Evaluation.__module__ = Recorder.__module__ = "caulk.rl"
