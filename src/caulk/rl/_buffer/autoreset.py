"""Gymnasium's autoreset modes.

In the default one, a vector env spends the step after an episode's end on the reset. That step leads from the final
observation to the next episode's first, with reward 0 and neither flag set. It is no transition.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from caulk.rl._buffer.store import Step, Store
from caulk.rl._buffer.transitions import REWARD, TERMINATED, TRUNCATED
from caulk.rl._fields import PAIR, Array

NEXT_STEP = "NextStep"
MODES = (NEXT_STEP, "SameStep", "Disabled")  # the values of gymnasium.vector.AutoresetMode

_LEAST_SIGNS = 3  # steps that look like resets, before a warning
_LEAST_SHARE = 0.75  # of the steps after an ending, that must have such a sign
_MOST_ENDINGS = 64  # after which it gives up
_RECENT_ROWS = 256  # of rewards, that tell whether 0 is a rare one
_NONZERO_SHARE = 0.5  # of those rewards, above which 0 counts as rare
_STACK_LEVEL = 4  # the caller of ReplayBuffer.add


def mode_of(autoreset_mode: Any) -> str | None:
    mode = getattr(autoreset_mode, "value", autoreset_mode)
    if mode is not None and mode not in MODES:
        raise ValueError(
            f"autoreset_mode must be a gymnasium.vector.AutoresetMode or one of {', '.join(map(repr, MODES))}, not "
            f"{autoreset_mode!r}: pass envs.metadata['autoreset_mode']"
        )
    return None if mode is None else str(mode)


class ModeCheck:
    """Looks at the steps that follow the first endings, and warns once if they belie the buffer's mode."""

    def __init__(self, mode: str | None, is_vector: bool, steps: int) -> None:
        self._mode = mode
        self.is_on = mode == NEXT_STEP or (mode is None and is_vector)
        self.restarted_at = steps  # the step that follows a reset by hand
        self._endings = self._moves = self._signs = 0

    def look(self, store: Store, values: Step, follows_ending: Array) -> None:
        """Looks for signs of a reset in the step that is about to be added."""
        if store.steps == self.restarted_at:
            return
        for env in np.flatnonzero(follows_ending).tolist():
            if self.is_on:
                self._endings += 1
                self.is_on = self._endings < _MOST_ENDINGS
                (self._expect_reset if self._mode else self._expect_transition)(store, values, env)

    def _expect_reset(self, store: Store, values: Step, env: int) -> None:
        # A wrapper may change a reset's reward, and a normalizer its obs, so it takes both.
        if _ends(values, env) or (values[REWARD][0][env] and not _goes_on_from_final(store, values, env)):
            self.is_on = False
            warnings.warn(
                "This buffer has autoreset_mode='NextStep', so it leaves out the step after an episode's end, but this "
                "one looks like a real transition. Pass the env's own metadata['autoreset_mode'], and call "
                "end_episodes() whenever you reset the envs yourself.",
                stacklevel=_STACK_LEVEL,
            )

    def _expect_transition(self, store: Store, values: Step, env: int) -> None:
        if _ends(values, env) or values[REWARD][0][env] or not _goes_on_from_final(store, values, env):
            self.is_on = False  # in next-step mode every one is a reset
            return
        obs, next_obs = _given(store, values, env, 0), _given(store, values, env, 1)
        if _are_same(obs, next_obs):  # an episode that ended where it began tells nothing
            return
        # So far the step after a lost life looks the same, where that counts as an ending and rewards are sparse.
        self._moves += 1
        self._signs += _is_zero_rare(store) or _jumps_to_start(store, env, obs, next_obs)
        if self._signs >= max(_LEAST_SIGNS, _LEAST_SHARE * self._moves):
            self.is_on = False
            warnings.warn(
                "This buffer seems to be storing resets as transitions: after each episode's end comes a step from "
                "its final observation, with reward 0, as Gymnasium's vector envs give by default. Make the buffer "
                "with autoreset_mode=envs.metadata['autoreset_mode'], and it leaves them out. If they are real "
                "transitions, pass autoreset_mode='Disabled'.",
                stacklevel=_STACK_LEVEL,
            )


def _ends(values: Step, env: int) -> bool:
    return bool(values[TERMINATED][0][env] or values[TRUNCATED][0][env])


def _observations(store: Store) -> list[int]:
    return [index for index, field in enumerate(store.fields) if field.parts == PAIR]


def _given(store: Store, values: Step, env: int, part: int) -> list[Array]:
    return [values[index][part][env : env + 1] for index in _observations(store)]


def _stored(store: Store, step: int, env: int, part: int) -> list[Array]:
    slot = np.array([step % store.rows * store.n_envs + env])
    return [store.read(index, slot, part)[0] for index in _observations(store)]


def _are_same(these: list[Array], those: list[Array]) -> bool:
    return all(this.tobytes() == that.tobytes() for this, that in zip(these, those, strict=True))


def _goes_on_from_final(store: Store, values: Step, env: int) -> bool:
    return _are_same(_given(store, values, env, 0), _stored(store, store.steps - 1, env, 1))


def _is_zero_rare(store: Store) -> bool:
    rows = np.arange(store.steps - min(store.filled, _RECENT_ROWS), store.steps) % store.rows
    return bool((store.columns[REWARD][0][rows] != 0).mean() > _NONZERO_SHARE)


def _jumps_to_start(store: Store, env: int, obs: list[Array], next_obs: list[Array]) -> bool:
    """Whether one step leads more than half of the way back to the env's very first observation."""
    if store.steps > store.rows:
        return False
    start = _stored(store, 0, env, 0)
    return _distance(next_obs, start) < _distance(obs, start) / 2


def _distance(these: list[Array], those: list[Array]) -> float:
    pairs = [(this, that) for this, that in zip(these, those, strict=True) if this.dtype.kind in "biuf"]
    with np.errstate(all="ignore"):
        return sum(float(np.abs(this.astype(np.float64) - that).sum()) for this, that in pairs)
