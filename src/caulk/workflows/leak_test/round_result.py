"""Judges one round of a leak test, and tells whether its leak outlasts the call."""

from caulk.diagnosis.diagnose import diagnose
from caulk.diagnosis.policy import LeakTest, Policy
from caulk.diagnosis.summary.leak_test import handle_count, on_gpus
from caulk.diagnosis.verdict import Verdict
from caulk.record.census import FRAME, Census
from caulk.record.run import Record
from caulk.workflows.leak_test.options import Options


def judge_round(record: Record, options: Options) -> Verdict:
    """A verdict with only the findings that count. It has `seconds_needed` if a longer round would tell more."""
    # A caller who names a limit or a number of calls has asked for a finer look.
    counts_small_growth = options.per_step is not None or (options.calls or 0) > 1
    return diagnose(record, Policy(options.ignored, LeakTest(options.per_step, counts_small_growth)))


def censuses_of(record: Record) -> list[Census]:
    """The censuses of this process, the only one with a probe."""
    [censuses] = record.censuses.values()
    return censuses


def outlasts(verdict: Verdict, during: Record, after: Record) -> bool:
    """Whether a leak is still there once the call has returned, and not only because a fixture is."""
    assert during.exact and after.exact
    first, last, now = map(handle_count, (during.readings[0], during.readings[-1], after.readings[0]))
    left = after.exact.held[0] - during.exact.held[0] + max(after.exact.unsized[0] - during.exact.unsized[0], 0)
    left += on_gpus(censuses_of(after)[0]) - on_gpus(censuses_of(during)[0])
    roots = (node for census in censuses_of(during) for node in census.nodes if not node.parent)
    running_functions = tuple(f"{node.name}()" for node in roots if node.edge == FRAME)
    return any(
        now - first > (last - first) / 2 if leak.handles and last > first else left > leak.bytes / 2 > 0
        for leak in verdict.findings
        if not (leak.holder or "").startswith(running_functions) and leak.kind != "cycle"
    )
