"""The two ways to get evidence: watch one call by its env steps, or make call after call."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import monotonic

from caulk import units
from caulk.diagnosis.verdict import Verdict
from caulk.limits import Limits
from caulk.native import _core
from caulk.probe import leak_test
from caulk.record.run import Record
from caulk.remedy import probe_link
from caulk.workflows.leak_test import runner_memory, schedule
from caulk.workflows.leak_test.evidence import record_of
from caulk.workflows.leak_test.options import FAILED, FEWEST_STEPS, FLAT, UNJUDGED, Options, Result, times
from caulk.workflows.leak_test.round_result import censuses_of, judge_round, outlasts
from caulk.workflows.leak_test.schedule import GAPS, Cost

_FIRST_CENSUS, _SPACING = 80, 1.15  # a dozen censuses then fall in the last four fifths, wherever the end is
_FEWEST_EPISODES = 3
_RUNAWAY = 6 * schedule.ROUND_BYTES
_NEVER = 2**63 - 1
_FAST_GROWTH = 32e3  # bytes a call: the first round may be the only one


class LeakTester:
    """Calls the code under test, takes censuses of this process as it goes, and judges them."""

    def __init__(self, name: str, variables: dict[str, object], options: Options) -> None:
        self._notes, self._options = leak_test.Notes(name, variables), options
        self._peak: leak_test.Peak | None = None
        self.calls = 0  # that have returned
        self.so_far: Result | None = None  # for when a later call raises

    def close(self) -> None:
        self._notes.close()

    @property
    def is_long(self) -> bool:
        """Whether there have been enough steps and updates to judge one call by."""
        steps, _, updates = _core.leak_test_counts()
        return steps + updates >= FEWEST_STEPS

    def watch(self, call: Callable[[], object]) -> None:
        """Makes the first call. Its errors come through."""
        if (self._options.calls or 1) == 1:
            _core.leak_test_call_at(_FIRST_CENSUS, self._at_step)
        with self._measuring_peak():
            call()
        if self._notes.is_open:
            _core.leak_test_call_at(_NEVER, self._at_step)
        self.calls = 1

    def _at_step(self) -> None:
        if self._peak:
            self._peak.read()  # a census has scratch memory of its own
        self._mark()
        if self._peak:
            self._peak.reset()
        if self._notes.is_open:
            steps, _, updates = _core.leak_test_counts()
            _core.leak_test_call_at(math.ceil(_SPACING * (steps + updates)), self._at_step)

    def by_steps(self, ask_if_lasting: bool = False) -> Result:
        """Judges the call that was watched."""
        steps, _, updates = _core.leak_test_counts()
        if self._notes.spoiled:
            return self._spoiled()
        if not self.is_long:
            thin = f"it took {times(steps + updates, 'env step')}, and a single run needs {FEWEST_STEPS}"
            return self._with_peak(Result(UNJUDGED, thin, calls=1))
        counts = [times(count, noun) for count, noun in ((steps, "env step"), (updates, "update")) if count]
        with self._own_work():
            record = record_of(self._notes.take())
            verdict = judge_round(record, self._options)
            result = self._result(verdict, record, f"{' and '.join(counts)} of one run")
            if ask_if_lasting and result.leaks:
                probe_link.collect()
                self._mark()
                return replace(result, is_lasting=outlasts(verdict, record, record_of(self._notes.take())))
            return result
        return self._spoiled()

    def by_calls(
        self, call: Callable[[], object], collect: bool = False, stride: int = schedule.FIRST_STRIDE
    ) -> Result:
        """Judges ever longer rounds of calls until one is flat. With `collect`, garbage is no growth."""
        cost, fixed = self._warm_up(call), self._options.calls
        stride = max(fixed * 4 // 5 // GAPS, 1) if fixed else schedule.first_stride(stride, cost)
        self._repeat(call, fixed - self.calls - GAPS * stride if fixed else 0)
        if fixed or cost.bytes >= _FAST_GROWTH:
            _core.leak_test_sample_finely()
        room = 0.0
        with self._own_work():
            room = leak_test.footprint()[0] + Limits(None).read(leak_test.footprint()[0]).headroom / 2
        while not self._notes.spoiled:
            most = room if fixed or stride == 1 else min(room, leak_test.footprint()[0] + _RUNAWAY)
            if spent := self._round(call, stride, collect, most):
                wants_more = self._judge_round() and not fixed
                is_suspect = bool(self.so_far and self.so_far.outcome != FLAT)
                longer = schedule.next_stride(stride, spent, is_suspect) if wants_more else None
                if longer is None:
                    break
                stride = longer
                _core.leak_test_sample_finely()
            elif most < room:  # it has begun to grow much faster
                stride = 1
            else:
                self._notes.spoiled = (
                    f"it was stopped after {times(self.calls, 'call')}, with half the free memory taken"
                )
        if self.so_far and (self.so_far.leaks or not self._notes.spoiled):
            return self.so_far
        return self._spoiled()

    def _warm_up(self, call: Callable[[], object]) -> Cost:
        costs = []
        for number in range(self.calls + 1, schedule.WARM_UP_CALLS + 1):
            with self._measuring_peak() if number == schedule.WARM_UP_CALLS else contextlib.nullcontext():
                (size, handles), began = leak_test.footprint(), monotonic()
                self._repeat(call, 1)
                seconds, after = monotonic() - began, leak_test.footprint()
            costs.append(Cost(seconds, after[0] - size, after[1] - handles))
        return Cost.usual(costs)

    def _repeat(self, call: Callable[[], object], count: int) -> None:
        for _ in range(count):
            if self._notes.spoiled:
                return
            call()
            self.calls += 1

    def _round(self, call: Callable[[], object], stride: int, collect: bool, most: float) -> Cost | None:
        """Makes one round of calls and censuses, and returns the cost of a call.

        None if the process grew beyond `most` bytes.
        """
        with self._own_work():
            if not self._notes.spoiled:
                self._notes.take()
        quickest, in_use = math.inf, _core.malloc_in_use()
        first = last = leak_test.footprint()
        for gap in (0, *schedule.gaps(stride)):
            if gap:
                began = monotonic()
                self._repeat(call, gap)
                quickest = min((monotonic() - began) / gap, quickest)
            if collect:
                probe_link.collect()
            self._mark(calls=self.calls)
            if (last := leak_test.footprint())[0] > most:
                return None
        size = max(last[0] - first[0], schedule.UNTOUCHED * (_core.malloc_in_use() - in_use))
        steps, episodes, _ = _core.leak_test_counts()
        size /= schedule.WITHIN_AN_EPISODE if steps and episodes < _FEWEST_EPISODES else 1
        return Cost(quickest, size / GAPS / stride, (last[1] - first[1]) / GAPS / stride)

    def _judge_round(self) -> bool:
        """Judges the last round into `so_far`, and returns whether a longer one would tell more."""
        with self._own_work():
            if self._notes.spoiled:
                return False
            record = record_of(self._notes.take())
            verdict, steps = judge_round(record, self._options), censuses_of(record)[-1].steps
            unit = "a step is one call" if steps == self.calls else times(steps, "env step")
            self.so_far = self._result(verdict, record, f"{times(self.calls, 'call')} ({unit})")
            return verdict.seconds_needed is not None and not (
                self.so_far.leaks and self.calls >= schedule.CALLS_TO_CONVICT
            )
        return False

    def _mark(self, **facts: int) -> None:
        with self._own_work():
            self._notes.mark(**facts, **runner_memory.captures())

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        """Makes an error in the block spoil the leak test, so that a failure of ours is never the subject's."""
        try:
            yield
        except Exception as error:
            self._notes.spoiled = self._notes.spoiled or f"caulk's own work failed ({error!r:.200})"

    @contextlib.contextmanager
    def _measuring_peak(self) -> Iterator[None]:
        if self._options.peak is not None:
            probe_link.collect()
            self._peak = leak_test.Peak()
        yield
        if self._peak:
            self._peak.read()

    def _result(self, verdict: Verdict, record: Record, extent: str) -> Result:
        first, last = censuses_of(record)[0], censuses_of(record)[-1]
        resets = (last.occasions[0] - first.occasions[0]) / max(last.steps - first.steps, 1)
        make = functools.partial(Result, calls=self.calls, resets_a_step=resets, blind_spots=verdict.blind_spots)
        if verdict.findings:
            over = (
                "" if self._options.per_step is None else f" The limit is {units.size(self._options.per_step)} a step."
            )
            return self._with_peak(make(FAILED, f"Memory grows over {extent}.{over}", verdict))
        if verdict.reason:
            why = verdict.reason if verdict.seconds_needed is None else f"over {extent}, {verdict.reason}"
            return self._with_peak(make(UNJUDGED, why))
        return self._with_peak(make(FLAT, f"No leak over {extent}."))

    def _with_peak(self, result: Result) -> Result:
        if self._peak is None or self._options.peak is None:
            return result
        if not self._peak.is_known:
            return (
                result
                if result.leaks
                else Result(UNJUDGED, "this kernel does not report a process's peak memory", calls=self.calls)
            )
        if self._peak.bytes <= self._options.peak:
            return result
        size, limit = units.size(self._peak.bytes), units.size(self._options.peak)
        over = f"Memory peaked {size} above its level at the start of the call. The limit is {limit}."
        return replace(result, outcome=FAILED, reason=f"{over} {result.reason}" if result.leaks else over)

    def _spoiled(self) -> Result:
        return Result(UNJUDGED, self._notes.spoiled or "", calls=self.calls)
