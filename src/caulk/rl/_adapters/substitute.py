"""For `caulk run --fix`: puts the compact buffer in place of the stock one of Stable-Baselines3 and SBX.

The model keeps its `replay_buffer_class`, so a saved model does not refer to caulk. The stock buffer stays unless
the swap is known to be safe. Importing this loads only the standard library.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

MODULES = ("stable_baselines3.common.off_policy_algorithm", "sbx.common.off_policy_algorithm")

Facts = dict[str, str | int | None]
Tell = Callable[[Facts], None]

_LEAST_SAVING = 4_000_000  # bytes when full, from storing each observation once
_LEAST_OBSERVATION = 128  # bytes; for a smaller one the records take much of the saving
_KNOWN_OPTIONS = {"handle_timeout_termination", "n_steps", "gamma"}


def attach(module: Any, tell: Tell) -> None:
    """Makes the module's algorithms set up a compact buffer where that is safe and pays.

    Call it for each of MODULES, once that is imported. `tell` then gets these facts about each buffer:

    outcome       "replaced", "left", or later "restored": the program has a stock buffer again
    reason        why it was left or restored, as a clause; None if replaced
    library       "stable_baselines3" or "sbx"
    stock         the name of the class that the program asked for
    capacity      in transitions
    stock_bytes   what the stock buffer takes when it is full; None if that is not known
    """
    library = module.__name__.partition(".")[0]
    for algorithm in list(vars(module).values()):
        if isinstance(algorithm, type) and algorithm.__module__ == module.__name__:
            set_up = vars(algorithm).get("_setup_model")
            if set_up and not hasattr(set_up, "_caulk_substitutes"):
                algorithm._setup_model = _substituting(set_up, library, tell)  # type: ignore[attr-defined]
                if library != "sbx":  # whose method calls this one
                    algorithm.load_replay_buffer = _following(algorithm.load_replay_buffer)  # type: ignore[attr-defined]


def _following(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_replay_buffer(self: Any, *arguments: Any, **options: Any) -> Any:
        on_restore = getattr(getattr(self, "replay_buffer", None), "_on_restore", None)
        result = load(self, *arguments, **options)
        if on_restore and hasattr(self.replay_buffer, "_on_restore"):
            self.replay_buffer._on_restore = on_restore
        elif on_restore:
            on_restore("the program loaded a buffer that was saved without --fix")
        return result

    return load_replay_buffer


def _substituting(set_up: Callable[..., Any], library: str, tell: Tell) -> Callable[..., Any]:
    @functools.wraps(set_up)
    def _setup_model(self: Any, *arguments: Any, **options: Any) -> Any:
        if library != "sbx" and getattr(self, "replay_buffer", None) is not None:  # it keeps that one; SBX does not
            return set_up(self, *arguments, **options)
        facts: Facts = {"library": library, "stock": None, "capacity": None, "stock_bytes": None}
        try:
            reason = _objection(self, facts)
        except Exception as error:
            reason = _failure(error)
        if reason:
            result = set_up(self, *arguments, **options)
        else:
            # The library makes its buffer with one row, since the real size may be more than the system will promise.
            size, self.buffer_size = self.buffer_size, self.n_envs
            try:
                result = set_up(self, *arguments, **options)
            finally:
                small, self.replay_buffer, self.buffer_size = self.replay_buffer, None, size
            reason = _replace(self, small, functools.partial(_tell, tell, facts, "restored"))
        facts["stock"] = getattr(getattr(self, "replay_buffer_class", None), "__name__", None)
        _tell(tell, facts, "left" if reason else "replaced", reason)
        return result

    _setup_model._caulk_substitutes = True  # type: ignore[attr-defined]
    return _setup_model


def _tell(tell: Tell, facts: Facts, outcome: str, reason: str | None) -> None:
    with contextlib.suppress(Exception):
        tell({"outcome": outcome, "reason": reason, **facts})


def _failure(error: Exception) -> str:
    if isinstance(error, ImportError) and error.name:
        return f"{error.name} cannot be imported"
    return f"the compact buffer could not be made ({type(error).__name__})"


def _objection(model: Any, facts: Facts) -> str | None:
    from stable_baselines3 import HerReplayBuffer

    from caulk.rl._adapters.sb3 import SB3ReplayBuffer, fields_for
    from caulk.rl._adapters.sb3_stand_ins import STAND_INS
    from caulk.rl._adapters.sb3_trial import is_patched

    asked = model.replay_buffer_class
    facts["capacity"] = capacity = int(max(model.buffer_size // model.n_envs, 1) * model.n_envs)
    if asked is not None and asked not in STAND_INS:
        if issubclass(asked, SB3ReplayBuffer):
            return "it is compact already"
        return "HER rewrites what it stores" if issubclass(asked, HerReplayBuffer) else "it is not a stock class"
    fields = fields_for(model.observation_space, model.action_space)
    copies = 1 if model.optimize_memory_usage else 2
    facts["stock_bytes"] = capacity * sum(field.size * min(field.parts, copies) for field in fields)
    if not isinstance(model.buffer_size, int) and not hasattr(model.buffer_size, "__index__"):
        return "its size is not a whole number"
    if any(map(is_patched, STAND_INS)):
        return "the program has changed the stock class"
    if not set(model.replay_buffer_kwargs) <= _KNOWN_OPTIONS:
        return "it has options that caulk does not know"
    # With one copy, only stacks and compression are left to gain from, and a vector has little of either.
    large = [f.size for f in fields if f.tail and f.size >= _LEAST_OBSERVATION and (copies > 1 or len(f.shape) > 1)]
    return "it would save little" if capacity * sum(large) < _LEAST_SAVING else None


def _replace(model: Any, small: Any, on_restore: Callable[[str], None]) -> str | None:
    """Gives the model its real buffer, set up like the small one. Gives a reason if it is the stock one after all."""
    from caulk.rl._adapters.sb3_stand_ins import stand_in_for
    from caulk.rl._adapters.sb3_trial import agrees

    try:
        if agrees(small, model.replay_buffer_kwargs):
            compact = stand_in_for(small, model.buffer_size)
            compact._on_restore = on_restore
            model.replay_buffer = compact
            return None
        reason = "in a trial, this version of the library sampled differently"
    except Exception as error:
        reason = _failure(error)
    model.replay_buffer = type(small)(
        model.buffer_size,
        model.observation_space,
        model.action_space,
        device=small.device,
        n_envs=model.n_envs,
        optimize_memory_usage=model.optimize_memory_usage,
        **model.replay_buffer_kwargs,
    )
    return reason
