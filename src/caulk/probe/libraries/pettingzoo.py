"""PettingZoo. A step is one call of the parallel API, or one turn of each agent in the AEC API."""

from __future__ import annotations

from caulk.probe import library, peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_ENVS = 2048

# By an AEC env's address, so that none is kept alive: the turns taken in this cycle, how many agents it had after its
# last step, and whether all of them were done.
_cycles: dict[int, tuple[int, int, bool]] = {}


def _read_parallel(env: Any, result: Any) -> tuple[int, int]:
    terminations = peek.item(result, 2)
    truncations = terminations if peek.item(result, 4) is None else peek.item(result, 3)
    return 1, int(_are_all_done(terminations, truncations))


def _read_turn(env: Any, result: Any) -> tuple[int, int]:
    """Counts a step when as many turns have been taken as there are agents, or the episode ends sooner."""
    for layer in peek.layers(env):
        own = peek.attributes(layer)
        if type(own.get("agents")) is list and "terminations" in own:
            break
    else:
        return 1, 0
    agents = len(own["agents"])
    is_over = not agents or _are_all_done(own["terminations"], own.get("truncations"))
    turns, agents_before, was_over = _cycles.pop(id(env), (0, agents, False))
    only_removed_an_agent = (agents < agents_before or not agents) and (was_over or not is_over)
    steps = 0
    if not only_removed_an_agent:
        turns += 1
        if is_over or turns >= (min(agents, agents_before) if turns > 1 else agents):  # new agents wait for the next
            turns, steps = 0, 1
    if len(_cycles) >= _MOST_ENVS:
        _cycles.pop(list(_cycles)[0], None)
    _cycles[id(env)] = turns, agents, is_over
    return steps, steps if is_over else 0


def _are_all_done(terminations: Any, truncations: Any) -> bool:
    """Whether there are agents, and each has one of its two flags set. To look one up would hash the agent's name."""
    if not (issubclass(type(terminations), dict) and issubclass(type(truncations), dict)):
        return False
    is_any = False
    for first, second in zip(list(dict.values(terminations)), list(dict.values(truncations)), strict=False):
        if not (_is_set(first) or _is_set(second)):
            return False
        is_any = True
    return is_any


def _is_set(flag: Any) -> bool:
    return flag is not False and any(peek.integers(flag))


def _envs(module: Any) -> None:
    library.count_steps(module.ParallelEnv, _read_parallel)
    library.count_steps(module.AECEnv, _read_turn)


HOOKS = {"pettingzoo.utils.env": _envs}
