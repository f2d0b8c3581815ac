"""Reports what a scope owned and could not free."""

import math
import time

from caulk.diagnosis.heap.retainers import Chain
from caulk.record.census import FRAME, MODULE
from caulk.remedy import holders
from caulk.remedy.holders import HolderPath, Trace
from caulk.remedy.scopes.openings import Opening

_PATIENCE = 200  # times the cost of a search, until the same line's next
MOST_SHOWN = 3


def still_alive(traces: list[Trace], containers: list[int]) -> list[HolderPath]:
    traces = [trace for trace in traces if trace.is_alive()]
    return [path for path in holders.find(traces, containers) if path] if traces else []


def warn_of_strays(traces: list[Trace], containers: list[int], opening: Opening) -> None:
    """Warns of what the scope owned and something else still holds, once for each line.

    The variables of the function that opened the scope are no strays: `x = s.own(...)` leaves one at every turn of a
    loop.
    """
    if time.monotonic() < opening.check_due or not holders.can_walk():
        return
    began = time.thread_time()
    strays = [
        path for path in still_alive(traces, containers) if not all(_is_expected(c, opening) for c in path._chains)
    ]
    opening.check_due = math.inf if strays else time.monotonic() + _PATIENCE * (time.thread_time() - began)
    if strays:
        opening.warn(f"{listed(strays, 'that this scope owned')}", RuntimeWarning)


def listed(paths: list[HolderPath], which: str) -> str:
    count = f"{len(paths)} objects {which} outlive it" if len(paths) > 1 else f"An object {which} outlives it"
    more = [f"And {len(paths) - MOST_SHOWN} more."] if len(paths) > MOST_SHOWN else []
    return "\n".join([f"{count}:", *map(str, paths[:MOST_SHOWN]), *more])


def _is_expected(chain: Chain, opening: Opening) -> bool:
    if any(link.latest.type == "scope" for link in chain.end.lineage):  # another scope owns it too
        return True
    at_top = opening.function == "<module>"
    return chain.is_variable and (chain.root.edge == MODULE if at_top else chain.root.edge == FRAME)
