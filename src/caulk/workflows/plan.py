"""Runs the start of a job until its plan is firm, or reads a record of one."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import psutil

from caulk import boot
from caulk.diagnosis.job_plan import Plan, plan_of
from caulk.diagnosis.merge import Part
from caulk.diagnosis.planning.plan import Length
from caulk.errors import UsageError
from caulk.limits import Limits
from caulk.record import store
from caulk.record.run import Reading
from caulk.record.schema import from_plain
from caulk.supervisor.child import Child
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.signals import Signals
from caulk.supervisor.stop import Budget, UntilExit
from caulk.workflows.launch import launch
from caulk.workflows.live.background import LiveResult
from caulk.workflows.runs.create import new_header, open_record, say
from caulk.workflows.runs.merge import merged, parts_of
from caulk.workflows.supervise import supervise

_FIRST_LOOK = 3.0  # seconds after the first step
_FIRST_LOOK_WITHOUT_STEPS = 20.0
_LOOK_GAP_SHARE = 0.4  # of the time since then
_AGREEMENT = 0.03  # between two plans in a row
_WIDEST_FIRM_RANGE = 0.3  # of the need
_LARGEST_SHARE = 1 / 20  # of the job, that is run just to narrow the range


def plan_of_run(run: Path, length: Length, limit: int | None) -> Plan:
    parts = parts_of(store.find_all(run), frozenset())
    return plan_of([part for part in parts if isinstance(part, Part)], merged(parts), length, limit)


def record_the_start(command: list[str], name: str, out: Path | None, length: Length, most_seconds: float) -> Path:
    """Runs the program, with its output on stderr. Returns the run's folder."""
    if sys.platform != "linux":
        raise UsageError("`caulk plan` needs Linux to run a program; it can read a record anywhere")
    header = new_header(name)
    with contextlib.ExitStack() as cleanup:
        signals = cleanup.enter_context(contextlib.closing(Signals()))
        writer = cleanup.enter_context(contextlib.closing(open_record(out, header, None)))
        stdout = os.dup(1)
        cleanup.callback(os.close, stdout)
        cleanup.callback(os.dup2, stdout, 1)
        os.dup2(2, 1)
        variables = {boot.OVERCOMMIT_VARIABLE: "1"}
        builder, inbox, child = launch(
            command, header, writer, Limits(None), signals, variables, keeps_folder=bool(out)
        )
        with contextlib.closing(inbox), contextlib.closing(child):
            with contextlib.suppress(OSError), open(f"/proc/{child.pid}/oom_score_adj", "w") as score:
                score.write("1000")  # should it fill the machine faster than we can stop it, the kernel takes it first
            stop = _UntilFirm(child, length, most_seconds)
            supervise(builder, writer, inbox, stop, listeners=[stop])
        signals.release()
    return writer.path.parent


class _UntilFirm(UntilExit):
    """Plans again and again as the run goes, and interrupts it once two plans agree."""

    def __init__(self, child: Child, length: Length, most_seconds: float) -> None:
        super().__init__(
            child, Budget(min(most_seconds, length.seconds or most_seconds), round(length.steps or 0) or None)
        )
        self._length = length
        self._first_step: float | None = None
        self._due = _FIRST_LOOK_WITHOUT_STEPS
        self._last: Plan | None = None
        self._is_firm = False

    def is_spent(self, builder: RecordBuilder) -> bool:
        last, length = self._last, self._length
        is_usable = last and last.host and not last.doubt
        share = builder.tree.totals().steps / length.steps if length.steps else builder.now() / (length.seconds or 1)
        is_spent = self._is_firm or (is_usable and share >= _LARGEST_SHARE) or super().is_spent(builder)
        if is_spent:
            say("caulk: that is enough for a plan, so the program is interrupted.\n")
        return is_spent

    def wants_diagnosis(self, reading: Reading) -> bool:
        if self._first_step is None and (reading.steps or reading.updates):
            self._first_step, self._due = reading.time, reading.time + _FIRST_LOOK
        return reading.time >= self._due

    def on_start(self, reading: Reading) -> None:
        self._due = reading.time + _LOOK_GAP_SHARE * (reading.time - (self._first_step or 0))

    def on_result(self, result: LiveResult) -> None:
        before, plan = self._last, plan_of([from_plain(Part, json.loads(result.part))], result.verdict, self._length)
        self._last = plan
        if before and before.host and plan.host and not plan.doubt and not before.has_yet_to_learn:
            pairs = zip((before.host, *before.cards), (plan.host, *plan.cards), strict=False)
            agree = len(before.cards) == len(plan.cards) and all(
                abs(new.bytes - old.bytes) <= _AGREEMENT * new.bytes for old, new in pairs
            )
            self._is_firm = agree and plan.host.most - plan.host.least <= _WIDEST_FIRM_RANGE * plan.host.bytes

    def advance(self, builder: RecordBuilder) -> None:
        super().advance(builder)
        members = list(builder.tree.living.values())
        limit = builder.limits.read(size := sum(member.bytes for member in members)) if builder.near_limit_at else None
        if limit and limit.near and size > limit.headroom:
            # It may be writing a buffer that it could not have had without us, in a call that no Ctrl-C interrupts.
            builder.problem("The program was ended because it had nearly filled this machine's memory.")
            for handle in filter(None, (member.handle for member in members)):
                with contextlib.suppress(psutil.Error):
                    handle.send_signal(signal.SIGKILL)
