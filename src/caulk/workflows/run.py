"""Runs a program under the supervisor, and prints its verdict."""

import contextlib
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from caulk.diagnosis.summary import overhead
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.limits import Limits
from caulk.record import store
from caulk.report import terminal
from caulk.supervisor.launchers import task_of
from caulk.supervisor.signals import Signals
from caulk.supervisor.stop import Budget, UntilExit
from caulk.text import printable
from caulk.workflows.launch import launch
from caulk.workflows.live.on_limit import LimitSignaller, OnLimit
from caulk.workflows.live.tensorboard import TensorBoardCurves
from caulk.workflows.live.warnings import in_brief
from caulk.workflows.runs.create import new_header, open_record, report_command, say
from caulk.workflows.runs.load import diagnose_file, ignored_fingerprints
from caulk.workflows.runs.merge import basis_of, diagnose_run, leave_conclusion
from caulk.workflows.supervise import supervise


@dataclass(frozen=True)
class Outcome:
    status: int  # the program's, or minus its signal; 0 if it ended because we interrupted it
    verdict: Verdict | None  # None if the record could not be judged


def run(
    command: list[str],
    name: str,
    out: Path | None,
    limit: int | None,
    budget: Budget,
    fix: bool,
    tensorboard: Path | None,
    on_limit: OnLimit | None = None,
    verbose: bool = False,
) -> Outcome:
    """Starts the command, records it until it ends, and prints the verdict on stderr."""
    if sys.platform != "linux":
        raise UsageError("`caulk run` needs Linux; `caulk report` can read its records anywhere")
    ignored, header, limits = ignored_fingerprints(), new_header(name), Limits(limit)
    task = task_of(os.environ, command)
    basis = basis_of(ignored)  # now, while the source on disk is still the code that we run
    with contextlib.ExitStack() as cleanup:
        signals = cleanup.enter_context(contextlib.closing(Signals()))
        curves = None
        if tensorboard:
            curves = TensorBoardCurves(tensorboard, task.part if task else "", say)
            cleanup.callback(curves.close)
        writer = cleanup.enter_context(contextlib.closing(open_record(out, header, task)))
        more = report_command(writer.path.parent)
        plan: list[str] = []
        if fix:
            from caulk.workflows.fix import PLAN, settings_for  # a plain run does not wait for the checker

            header.fixed, header.applied, plan = True, settings_for(command, say), PLAN
        builder, inbox, child = launch(
            command, header, writer, limits, signals, header.applied, plan, keeps_folder=bool(out)
        )
        signaller = LimitSignaller(on_limit, builder, say) if on_limit else None
        with contextlib.closing(inbox), contextlib.closing(child):
            metrics = supervise(
                builder,
                writer,
                inbox,
                UntilExit(child, budget),
                ignored=ignored,
                report_command=more,
                tensorboard=curves,
                basis=basis if task else None,
                on_reading=signaller.on_reading if signaller else None,
                listeners=[signaller] if signaller else [],
            )
        verdict, text = None, ""
        try:
            if builder.failure:
                text = f"caulk: the record stops early ({builder.failure}); this verdict is from the part before.\n"
            is_one_of_several = task or store.find_all(writer.path.parent)[1:]
            if is_one_of_several:
                verdict = leave_conclusion(writer, ignored)
            else:
                verdict = diagnose_file(writer.path, ignored).part.verdict
                builder.count_own_time()
                verdict = replace(verdict, overhead=overhead.of_record(header))
            metrics.finish(verdict)
            if task:  # the job's other tasks would each fill a screen too
                text += printable(f"caulk: {task.part} on {header.host}: {in_brief(verdict)} For all: {more}") + "\n"
            else:
                verdict = diagnose_run(writer.path.parent, ignored) if is_one_of_several else verdict
                text += "\n" + terminal.render(verdict, more, verbose)
        except Exception as error:  # the program's exit status matters more than our verdict
            text = printable(f"caulk: no verdict{_why_not(error, writer.path)}") + "\n"
        signals.release()  # not before, or a second Ctrl-C would cost the verdict; not after, since a write may wait
        say(text)
    return Outcome(0 if header.interrupted else header.status or 0, verdict)


def _why_not(error: Exception, record: Path) -> str:
    if not os.path.exists(record):
        return f", since {record.parent} was removed during the run: give an --out that the program leaves alone."
    return f" ({error!r}). The record is in {record.parent}."
