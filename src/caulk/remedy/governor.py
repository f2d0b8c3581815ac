"""Gives memory back when that is called for and pays, within a time budget."""

import math
import os
import threading
import time
import weakref
from typing import Any

from caulk import units
from caulk.limits import Limits
from caulk.remedy import freezer, gauges, telling
from caulk.remedy.actions import Action, Collection, FullCollection, GpuRelease, Levels, Trim
from caulk.remedy.tally import Tally

_SHORTEST_GAP = 0.005  # seconds between looks
_LIMIT_GAP = 0.5
_LOOKING_SHARE = 0.08  # of the budget, for each of the three kinds of look
_SAVING_SHARE = 0.3  # of the budget, which is put aside while a full collection is wanted
_LONGEST_SAVING = 600.0  # seconds whose budget may be spent at once
_CALM = 60.0  # seconds away from the limit, after which reaching it is news again

_lock = threading.Lock()  # the actions are the whole process's, and a finalizer may step an env
_programs_own: "weakref.WeakSet[Governor]" = weakref.WeakSet()


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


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
                self._due = time.monotonic() + _LIMIT_GAP
            except OSError as error:  # such as no free descriptor; one without a number is a signal handler's
                if error.errno is None:
                    raise
                self._due = time.monotonic() + _LIMIT_GAP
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
        """At the first step, when the start-up objects exist, and again in a forked child."""
        self._levels = Levels()
        self._measure()
        collection = Collection(self._levels)
        self._full = FullCollection(self._levels)
        trims = [Trim(self._levels, collection)] if gauges.malloc_trim else []
        self._actions = [collection, self._full, *trims, GpuRelease(self._levels)]
        self._limits = Limits(self._limit)
        self._heap_due = self._limit_due = 0.0
        self._near_at = dict.fromkeys(self._actions, -math.inf)
        if self._pid is None:
            freezer.join()
            self._leave = weakref.finalize(self, freezer.leave)
        else:
            self._paid_until, self._tally = time.monotonic(), Tally()
        if not self._is_automatic:
            _programs_own.add(self)
        self._pid = os.getpid()

    def _measure(self) -> None:
        levels = self._levels
        levels.resident, levels.in_use = gauges.resident(), gauges.in_use()
        levels.on_gpus, levels.gpu_surplus = gauges.on_gpus(), gauges.gpu_surplus()

    def _look(self) -> None:
        """Each kind of look is repeated as often as its own cost allows."""
        began = time.monotonic()
        if self._pid != os.getpid():
            self._begin()
        if not freezer.is_frozen():
            freezer.freeze()
        levels, patience = self._levels, 1 / (_LOOKING_SHARE * self._budget)
        if began >= self._heap_due:
            worked = time.thread_time()
            self._measure()
            self._heap_due = began + patience * (time.thread_time() - worked)
        if began >= self._limit_due:
            worked = time.thread_time()
            self._read_limits()
            self._limit_due = began + max(_LIMIT_GAP, patience * (time.thread_time() - worked))
        worked = time.thread_time()
        levels.resident = gauges.resident()
        gap = max(_SHORTEST_GAP, min(patience * (time.thread_time() - worked), _LIMIT_GAP))
        self._tally.note_look(self._spend(began))
        is_saving = False
        for action in self._actions:
            if self._has_just_come_near(action, began):  # a kill costs more than a debt
                self._run(action)
            elif action.is_wanted(levels):
                is_saving = is_saving or self._full.is_wanted(levels)
                if self._can_afford(action, is_saving):
                    self._run(action)
        if self._due != math.inf:
            self._due = time.monotonic() + gap

    def _read_limits(self) -> None:
        probe, levels = telling.probe(), self._levels
        if probe:  # the supervisor knows of --limit, and of the other processes
            levels.near_limit = probe.near_limit()
        if self._limit or not probe:
            near = os.name == "posix" and self._limits.read(levels.resident).near
            levels.near_limit = near or bool(probe and levels.near_limit)
        levels.gpu_near_limit = gauges.gpu_is_nearly_full()

    def _has_just_come_near(self, action: Action, now: float) -> bool:
        if not action.is_near(self._levels):
            return False
        last, self._near_at[action] = self._near_at[action], now
        return now - last > _CALM

    def _can_afford(self, action: Action, is_saving: bool) -> bool:
        now, full = time.monotonic(), self._full
        balance = self._budget * (now - self._paid_until)
        if is_saving and action is not full:
            balance -= min(full.expected_seconds, _SAVING_SHARE * self._budget * (now - full.last_run))
        return balance >= action.expected_seconds

    def _spend(self, began: float) -> float:
        now = time.monotonic()
        longest = max(_LONGEST_SAVING, 2 * self._full.expected_seconds / self._budget)
        self._paid_until = max(self._paid_until, now - longest) + (now - began) / self._budget
        return now - began

    def _run(self, action: Action) -> None:
        if isinstance(action, Collection):
            self._tally.before_collection()
        growth, began, worked = action.growth(self._levels), time.monotonic(), time.thread_time()
        gain = action.run()
        self._measure()
        paid = action.learn(growth, gain, self._levels)
        action.expected_seconds = time.thread_time() - worked
        self._tally.note(action.name, paid, gain, self._spend(began))


def _restore(budget: float, limit: int | None) -> Governor:
    return Governor(budget=budget, limit=limit)


class Automatic:
    """What `caulk run --fix` calls at steps. It gives way to a governor of the program's own."""

    def __init__(self, process_began: float) -> None:
        self._governor = Governor()
        self._governor._paid_until, self._governor._is_automatic = process_began, True

    def __call__(self) -> float:
        """Returns the seconds until it wants to be called again."""
        if _programs_own:
            return _LIMIT_GAP
        self._governor.step()
        return self._governor._due - time.monotonic()
