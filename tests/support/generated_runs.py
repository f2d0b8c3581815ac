"""Makes the record of a scenario in memory, with readings and censuses at the times when a real run has them.

The times follow supervisor/session.py, supervisor/record_builder.py and native/hooks/schedule.c. The record has one
process, and no events or optimizer updates.
"""

import math
import random
from types import SimpleNamespace

import numpy as np
from scenario_censuses import FILE, censuses_of, episodes_at, temporaries_at
from scenario_memory import Memory
from scenario_scripts import Script

from caulk.record import downsample
from caulk.record.run import Header, Process, Reading, Record
from caulk.supervisor.census_requests import CensusRequests

_LIMIT = 256_000_000_000  # bytes, far above any scenario's
_STARTED = 1_700_000_000.0
_FIRST_BYTES = 2_500_000  # of an interpreter that has just started
_EXIT_SECONDS = 0.15
_PACE_SECONDS = 3.0  # the period of the speed's drift, over two pi
_OBJECT_COST = 1.5e-7  # seconds of a census
_COST_SPREAD = 0.5  # the standard deviation of its logarithm
_RECENT_READINGS = 100


def record_of(scenario):
    script = Script(scenario)
    last_step_at = _time_of_last_step(scenario)
    times = _reading_times(scenario, last_step_at)
    steps = _steps_at(scenario, times)
    memory = Memory(scenario, steps)
    imported = _FIRST_BYTES + (scenario.base_bytes - _FIRST_BYTES) * times / scenario.import_seconds
    running = memory.resident + temporaries_at(scenario, len(times), 5)
    sizes = np.where(times < scenario.import_seconds, imported, running).astype(int).tolist()
    costs = (scenario.census_cost + _OBJECT_COST * memory.objects).tolist()
    taken, census_seconds = _census_times(scenario, times.tolist(), steps.tolist(), sizes, costs, last_step_at)
    kept = _thinned_censuses(taken)
    earlier = dict(zip(taken, [0.0, *taken], strict=False))
    steps_then, steps_before = (_steps_at(scenario, np.array(some)) for some in (kept, [earlier[one] for one in kept]))
    censuses = censuses_of(scenario, script, kept, steps_then, steps_before)

    seconds = last_step_at + _EXIT_SECONDS
    stored = _thinned_readings(times, _stored_readings(times.tolist(), sizes))
    readings = [_reading(scenario, float(times[index]), int(steps[index]), sizes[index]) for index in stored]
    readings.append(_reading(scenario, seconds, scenario.steps, 0))
    header = Header("train.py", "/project", "host", _STARTED, _STARTED + seconds, "", "0", seconds, "exited", 0)
    last = readings[-1]
    counts = (last.steps, last.episodes, last.resets, last.updates)
    process = Process(1, 1001, 1000, "python", 0.0, readings[-2].time, "3.11.7", *counts, census_seconds)
    lines = {(FILE, line): script.lines[line - 1].strip() for line in script.line_of.values()}
    return Record(header, [process], readings, {1: censuses}, lines)


def _paced(scenario, ages):
    """The seconds of work at the mean speed that are done at those ages."""
    return ages + scenario.pace_spread * _PACE_SECONDS * np.sin(ages / _PACE_SECONDS)


def _steps_at(scenario, times):
    ages = np.maximum(times - scenario.import_seconds, 0)
    return np.minimum(_paced(scenario, ages) * scenario.steps_a_second, scenario.steps).astype(int)


def _time_of_last_step(scenario):
    age = scenario.seconds
    for _ in range(12):
        age += scenario.seconds - float(_paced(scenario, age))
    return scenario.import_seconds + age


def _reading_times(scenario, end):
    draws, times, now = random.Random(f"readings {scenario.seed}"), [], 0.02
    while now < end:
        times.append(now)
        now += min(max(now / 100, 0.1), 1) + 0.006 * draws.random()
    return np.array(times)


def _stored_readings(times, sizes):
    """The indexes of the readings that are written: fewer as the run ages, and the peaks between them."""
    stored, stored_at, stored_bytes, highest = [], -1.0, 0, None
    for index, (now, size) in enumerate(zip(times, sizes, strict=True)):
        if highest is None or size > sizes[highest]:
            highest = index
        if now - stored_at >= min(now / 200, 5):
            if sizes[highest] > 1.05 * max(stored_bytes, size):
                stored.append(highest)
            stored.append(index)
            stored_at, stored_bytes, highest = now, size, None
    return stored


def _thinned_readings(times, stored):
    """Thins the past evenly. The writer also prefers peaks and troughs, which would take too long here."""
    if len(stored) < downsample.MOST_READINGS:
        return stored
    old = np.array(stored[:-_RECENT_READINGS])
    marks = np.linspace(times[old[0]], times[old[-1]], downsample.MOST_READINGS - _RECENT_READINGS - 1)
    return [*np.unique(old[np.searchsorted(times[old], marks)]).tolist(), *stored[-_RECENT_READINGS:]]


def _reading(scenario, time, steps, size):
    episodes = episodes_at(scenario, steps)
    resets = episodes + math.ceil(steps / scenario.trial_steps)
    by_process, handles = ({"1": size}, {"1": [5, 2]}) if size else ({}, {})
    return Reading(time, size, _LIMIT, "machine RAM", _LIMIT - size, steps, episodes, resets, 0, by_process, handles)


def _census_times(scenario, times, steps, sizes, costs, end):
    """When censuses are taken, by the probe's schedule and at the supervisor's request, and what they cost in all."""
    schedule, requests = _Schedule(scenario), CensusRequests(0.0)
    counters = SimpleNamespace(own_steps=0, updates=0, census_wanted=0, censuses=0, census_nanoseconds=0)
    member = SimpleNamespace(counters=counters, bytes=0, pinned=0, promised=0, compiles={})
    for now, step, size, cost in zip(times, steps, sizes, costs, strict=True):
        while schedule.due <= now:
            schedule.take(schedule.due, cost)
        member.bytes, counters.own_steps = size, step
        counters.censuses, counters.census_nanoseconds = len(schedule.times), 1e9 * schedule.seconds
        if requests.wants_census(member, now):
            schedule.ask(now + 1 / scenario.steps_a_second)
    while schedule.due < end:
        schedule.take(schedule.due, costs[-1])
    return schedule.times, schedule.seconds


class _Schedule:
    """The probe's plan for censuses at steps. Each counts as a cheap one."""

    def __init__(self, scenario):
        self._draws = random.Random(f"censuses {scenario.seed}")
        self._began = self.due = self.free_at = scenario.import_seconds
        self.times, self.seconds = [], 0.0
        self._unasked, self._is_asked, self._last_cost = 0, False, math.inf

    def ask(self, time):
        self.due, self._is_asked = min(self.due, max(time, self.free_at)), True

    def take(self, now, cost):
        nth, jitter, age = self._unasked, self._draws.uniform(0.8, 1.2), now - self._began
        cost *= self._draws.lognormvariate(0, _COST_SPREAD)
        patience = min(1 + 0.5 * nth if nth < 6 else 0.25 * nth * nth, 200)
        by_cost, by_age = (
            max(0.05, min(cost, 1.5 * self._last_cost) * patience),
            min(0.15 * age, max(1, 0.07 * age), 60),
        )
        self._last_cost = cost
        self._unasked, self._is_asked = nth + (not self._is_asked), False
        self.times.append(now)
        self.seconds += cost
        self.free_at = now + cost
        self.due = self.free_at + jitter * max(by_age, by_cost)


def _thinned_censuses(times):
    kept = []
    for time in times:
        kept.append(time)
        if len(kept) > downsample.MOST_CENSUSES:
            del kept[downsample.most_crowded(kept, len(kept) // 8)]
    return kept
