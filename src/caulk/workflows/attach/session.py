"""Records a running process tree with the probe in it, and judges it."""

import contextlib
import os
import sys
import time
from pathlib import Path

import psutil

from caulk import units
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.limits import Limits
from caulk.record.run import Header, Reading
from caulk.supervisor.member import Member
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.source.files import Sources, read_file
from caulk.supervisor.stop import UntilAsked
from caulk.supervisor.tree import Tree
from caulk.workflows.attach import obstacles
from caulk.workflows.attach.enough import Enough
from caulk.workflows.attach.invitations import Answers, Invitations
from caulk.workflows.attach.progress import Progress
from caulk.workflows.runs.create import new_header, open_record, report_command
from caulk.workflows.runs.load import diagnose_file, ignored_fingerprints
from caulk.workflows.supervise import supervise
from caulk.workflows.watch import identify, pipe_for_signals

_CLOCK_SLACK = 2.0  # seconds: the kernel gives its time of boot, and so a process's start, in whole ones


def attach(pid: int, out: Path | None, limit: int | None, seconds: float | None) -> tuple[Verdict, str]:
    """Stays for `seconds`, or with none until the evidence is enough. A signal or the process's end cuts that short.

    Returns the verdict, and the command that shows it again.
    """
    if sys.platform != "linux":
        raise UsageError("`caulk attach` needs Linux; `caulk report` can read its records anywhere")
    name, environment = identify(pid, "attach", must_read=False)
    ignored, header = ignored_fingerprints(), new_header(name)
    user = _describe(pid, header)
    limits, stop = Limits(limit, environment=environment, pid=str(pid)), UntilAsked(pipe_for_signals(), seconds)
    with contextlib.closing(open_record(out, header)) as writer:
        command, tree = report_command(writer.path.parent), Tree(pid)
        sources = Sources(lambda file: _read_source(file, builder))
        builder: RecordBuilder = RecordBuilder(writer, header, tree, limits, time.monotonic(), sources)
        progress, enough, answers = Progress(tree, writer.path), Enough(), Answers(user)
        progress.say(
            f"caulk: attaching to {name} (pid {pid}), which has run for {units.duration(header.age or 0)}. "
            "Ctrl-C gives the verdict so far, and leaves it running."
        )
        invitations = Invitations(tree, answers, user, _Reasons(tree, progress).tell)

        def on_reading(reading: Reading) -> None:
            progress.on_reading(reading, enough.latest)
            header.interrupted |= enough.is_reached and not seconds
            invitations.advance(reading.time)

        try:
            supervise(builder, writer, answers, stop, ignored=ignored, on_reading=on_reading, listeners=[enough])
            invitations.tell_of_the_rest()
        finally:
            idle = invitations.close()
            progress.clear()
    if idle:
        progress.say(
            f"caulk: pid {', '.join(map(str, idle))} is waiting. caulk's hooks are removed from it when it next runs "
            "Python."
        )
    if builder.failure:
        progress.say(f"caulk: the record stops early ({builder.failure}); this verdict is from the part before.")
    return diagnose_file(writer.path, ignored).part.verdict, command


def _describe(pid: int, header: Header) -> int:
    """Writes the process's age and folder in the header, and returns its user."""
    try:
        process = psutil.Process(pid)
        header.watched, header.age = True, max(header.started - process.create_time(), 0)
        with contextlib.suppress(psutil.AccessDenied):
            header.folder = process.cwd() or header.folder
        return int(process.uids().effective)
    except psutil.NoSuchProcess:
        raise UsageError(f"process {pid} has just ended: name one that is running") from None


def _read_source(file: str, builder: RecordBuilder) -> str:
    """A file's text, with a warning if that may not be the code that is running."""
    text, header = read_file(file), builder.header
    if text and os.path.getmtime(file) > header.started - (header.age or 0) + _CLOCK_SLACK:
        builder.problem(
            f"{os.path.basename(file)} has changed since the process started. Line numbers are of the code that runs, "
            "but quoted lines and bounds are read from the file, and may be wrong."
        )
    return text


class _Reasons:
    """Says once for each reason why a process has no probe. A helper that waits, or a shell, is no news."""

    def __init__(self, tree: Tree, progress: Progress) -> None:
        self._tree, self._progress = tree, progress
        self._told: set[str] = set()

    def tell(self, member: Member, reason: str) -> None:
        process = member.process
        is_usual = reason == obstacles.NO_PYTHON or reason.startswith(obstacles.NO_ANSWER)
        others = [other.process for other in self._tree.living.values() if other is not member]
        is_launcher = any(other.python or other.name.startswith("python") for other in others)
        is_news = not is_usual or (member is self._tree.root and not (reason == obstacles.NO_PYTHON and is_launcher))
        if is_news and reason not in self._told:
            self._told.add(reason)
            self._progress.say(f"caulk: {process.name} (pid {process.pid}) is seen from outside only, since {reason}.")
