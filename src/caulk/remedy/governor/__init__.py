"""Gives memory back when that is called for and pays, within a time budget."""

import gc
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from caulk import units
from caulk.limits import Limit, Limits
from caulk.remedy import gauges, probe_link
from caulk.remedy.governor import freezer
from caulk.remedy.governor.actions import Action, Collection, FullCollection, GpuRelease, Trim
from caulk.remedy.governor.tally import Tally

_SHORTEST_GAP, _LONGEST_GAP = 0.005, 0.5  # seconds between looks
_LOOKS_SHARE, _RARE_LOOKS_SHARE = 0.06, 0.03  # of the budget: for the cheap readings, and for each slower one
_SAVING_SHARE = 0.3  # of the budget, which is saved up while a full collection is wanted
_LONGEST_SAVING = 600.0  # seconds whose budget may be spent at once
_LOOKS_TO_FILL = 16  # a GPU is looked at this often in the time that it would take to fill
_CALM = 60.0  # seconds away from the limit, after which reaching it is news again

_lock = threading.Lock()  # the actions are the whole process's, and a finalizer may step an env
_programs_own: "weakref.WeakSet[Governor]" = weakref.WeakSet()


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    _programs_own.clear()  # a worker does not step its parent's


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


class Governor:
    """Collects garbage, trims the heap and releases torch's GPU cache, each only when it is called for and pays.

    Call `step()` at each step of the training loop. `budget` is the share of the time that it may take. `limit` is
    this process's memory limit, in bytes or as "16GB"; by default it is the cgroup's, Slurm's or the machine's.
    """

    def __init__(self, *, budget: float = 0.01, limit: int | str | None = None) -> None:
        if isinstance(budget, bool) or not isinstance(budget, int | float) or not 0 < budget < 1:
            raise ValueError(f"budget is a share of the time between 0 and 1, such as 0.01 for 1%, not {budget!r}")
        self._budget, self._limit = budget, units.size_argument("limit", limit)
        self._paid_until = time.monotonic()  # the moment whose budget covers all that has been spent
        self._due = 0.0
        self._pid: int | None = None
        self._tally = Tally()
        self._leave: Any = None
        self._is_automatic = False

    def step(self) -> None:
        """Marks a step boundary. Most calls only read the clock."""
        if time.monotonic() >= self._due and _lock.acquire(blocking=False):
            try:
                self._look()
            except MemoryError:
                self._due = time.monotonic() + _LONGEST_GAP
            except OSError as error:  # such as no free descriptor; one without a number is a signal handler's
                if error.errno is None:
                    raise
                self._due = time.monotonic() + _LONGEST_GAP
            finally:
                _lock.release()

    def summary(self) -> dict[str, dict[str, float]]:
        """For each action: its `runs`, how many `paid`, their `seconds` and the `bytes` that they gave back."""
        return {name: dict(figures) for name, figures in self._tally.by_action.items()}

    def close(self) -> None:
        """Unfreezes what it froze. Later steps do nothing."""
        self._due = math.inf
        _programs_own.discard(self)
        if self._leave:
            self._leave()

    def __enter__(self) -> "Governor":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<caulk.Governor: {self._tally}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._budget, self._limit)  # so that an agent that has one can still be saved

    def _begin(self) -> None:
        """Sets up the actions: at the first step, when the start-up objects exist, and again in a forked child."""
        if self._pid is None:
            freezer.join()
            self._leave = weakref.finalize(self, freezer.leave)
        else:
            self._paid_until, self._tally = time.monotonic(), Tally()
        levels = self._levels = gauges.Levels().read_all()
        collection = Collection(levels)
        self._full = FullCollection(levels, collection)
        trims = [Trim(levels, collection)] if gauges.malloc_trim else []
        self._actions: list[Action] = [collection, self._full, *trims, GpuRelease(levels)]
        if gauges.is_forked():
            # Collecting what it inherited would copy shared pages, and run its parent's finalizers a second time.
            self._actions.remove(self._full)
            gc.freeze()
        self._limits = Limits(self._limit)
        self._last_limit: tuple[Limit, int] | None = None  # and the resident size then
        self._allocators_due = self._seldom_due = self._saving_since = 0.0
        self._looked_at = time.monotonic()
        self._reading_costs: dict[str, float] = {}
        self._near_at = dict.fromkeys(self._actions, -math.inf)
        if not self._is_automatic:
            _programs_own.add(self)
        self._pid = os.getpid()

    def _look(self) -> None:
        began = time.monotonic()
        if self._pid != os.getpid():
            self._begin()
        if not freezer.is_frozen():
            freezer.freeze()
        in_use = self._levels.on_gpus
        gap = self._read_levels(began)
        rise, since, self._looked_at = self._levels.on_gpus - in_use, began - self._looked_at, began
        self._tally.note_look(self._spend(began))
        for action in self._actions:
            if self._has_just_come_near(action, began) or action.is_urgent(
                self._levels
            ):  # a kill costs more than a debt
                self._run(action)
            elif action.is_wanted(self._levels):
                wait = self._wait_for(action)
                if wait <= 0:
                    self._run(action)
                elif action is not self._full:  # looking meanwhile would only put it off
                    gap = max(gap, min(wait, _LONGEST_GAP))
        if self._due != math.inf:
            self._due = time.monotonic() + min(gap, self._gap_for_gpus(rise, since))

    def _gap_for_gpus(self, rise: int, seconds: float) -> float:
        """The longest safe gap, if memory in use on the GPUs has risen so much in the seconds since the last look."""
        room = self._levels.gpu_room
        if room is None:
            return math.inf
        gap = seconds * room / (_LOOKS_TO_FILL * rise) if rise > 0 else math.inf
        return max(min(gap, 2 * seconds), _SHORTEST_GAP)  # a new pace is not known until it has been seen

    def _read_levels(self, now: float) -> float:
        """Takes the readings that are due, and returns the gap until the cheapest is due again.

        Each kind of reading is repeated as often as its own cost allows.
        """
        levels = self._levels

        def gap_after(read: Callable[[], None], share: float) -> float:
            worked = time.thread_time()
            read()
            last, cost = self._reading_costs.get(read.__name__, math.inf), time.thread_time() - worked
            self._reading_costs[read.__name__] = cost
            return min(last, cost) / (share * self._budget)  # one slow reading must not blind it

        if now >= self._allocators_due:
            self._allocators_due = now + gap_after(levels.read_allocators, _RARE_LOOKS_SHARE)
        if now >= self._seldom_due:
            self._seldom_due = now + max(gap_after(self._read_seldom, _RARE_LOOKS_SHARE), _LONGEST_GAP)
        gap = gap_after(levels.read_cheaply, _LOOKS_SHARE)
        levels.near_limit = self._is_near_limit()
        return min(max(gap, _SHORTEST_GAP), _LONGEST_GAP)

    def _read_seldom(self) -> None:
        levels = self._levels
        levels.in_objects = gauges.in_objects()
        levels.read_cards()
        if os.name == "posix" and (self._limit or not probe_link.probe()):
            resident = gauges.resident()
            self._last_limit = self._limits.read(resident), resident

    def _is_near_limit(self) -> bool:
        probe = probe_link.probe()
        if probe and probe.near_limit():  # the supervisor knows of --limit and of other processes
            return True
        if self._last_limit is None:
            return False
        limit, resident_then = self._last_limit
        return limit._replace(headroom=limit.headroom + resident_then - self._levels.resident).near

    def _has_just_come_near(self, action: Action, now: float) -> bool:
        if not action.is_near(self._levels):
            return False
        last, self._near_at[action] = self._near_at[action], now
        return now - last > _CALM

    def _wait_for(self, action: Action) -> float:
        """The seconds until the budget covers it."""
        now, full, cost = time.monotonic(), self._full, action.expected_seconds
        if action is not full and full in self._actions and full.is_wanted(self._levels):
            if self._saving_since <= full.last_run:  # a share of the past, taken at once, would stop the quick ones
                self._saving_since = now
            cost += min(full.expected_seconds, _SAVING_SHARE * self._budget * (now - self._saving_since))
        return self._paid_until + cost / self._budget - now

    def _spend(self, began: float) -> float:
        now = time.monotonic()
        longest = max(_LONGEST_SAVING, 2 * self._full.expected_seconds / self._budget)
        self._paid_until = max(self._paid_until, now - longest) + (now - began) / self._budget
        return now - began

    def _run(self, action: Action) -> None:
        if isinstance(action, Collection):
            self._tally.before_collection()
        began, worked = time.monotonic(), time.thread_time()
        paid, gain = action.run(self._levels)
        action.expected_seconds = time.thread_time() - worked
        self._tally.note(action.name, paid, gain, self._spend(began))


def _restore(budget: float, limit: int | None) -> Governor:
    """Makes a governor from its pickle. Saved pickles name this function and its module, so both names must stay."""
    return Governor(budget=budget, limit=limit)


class Automatic:
    """What `caulk run --fix` calls at steps, or at allocations while there are none.

    It gives way to a governor of the program's own.
    """

    def __init__(self, process_began: float) -> None:
        self._governor = _automatic(process_began)
        self._has_stepped = False

    def __call__(self, is_at_a_step: bool) -> float:
        """Returns the seconds until it wants to be called again."""
        if _programs_own or not (is_at_a_step or gc.isenabled()):  # between steps, it may be off for a reason
            return _LONGEST_GAP
        freezer.is_in_set_up = not (is_at_a_step or self._has_stepped)
        if is_at_a_step and not self._has_stepped:  # what it governed so far was the set-up, so it starts afresh
            self._has_stepped = True
            freezer.leave_to_the_program()
            self._governor.close()
            self._governor = _automatic(self._governor._paid_until)
        self._governor.step()
        return self._governor._due - time.monotonic()


def _automatic(paid_until: float) -> Governor:
    governor = Governor()
    governor._paid_until, governor._is_automatic = paid_until, True
    return governor
