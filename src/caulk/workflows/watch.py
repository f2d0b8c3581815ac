"""Records a process that is already running, from outside, and judges it."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import psutil

from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.limits import Limits
from caulk.supervisor import proc
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.stop import UntilAsked
from caulk.supervisor.tree import Tree
from caulk.text import printable
from caulk.workflows.runs.create import new_header, open_record, report_command, say
from caulk.workflows.runs.load import diagnose_file, ignored_fingerprints
from caulk.workflows.supervise import supervise


def watch(pid: int, out: Path | None, limit: int | None, seconds: float | None) -> tuple[Verdict, str]:
    """Watches the process until it ends, a signal comes, or `seconds` are over.

    Returns the verdict, and the command that shows it again.
    """
    if sys.platform != "linux":
        raise UsageError("`caulk watch` needs Linux; `caulk report` can read its records anywhere")
    name, environment = identify(pid)
    ignored = ignored_fingerprints()
    header = new_header(name)
    header.watched = True
    limits = Limits(limit, environment=environment, pid=str(pid))
    stop = pipe_for_signals()
    with contextlib.closing(open_record(out, header)) as writer:
        command = report_command(writer.path.parent)
        say(printable(f"caulk: watching {name} (pid {pid}). Ctrl-C ends the watch, and not the process.") + "\n")
        builder = RecordBuilder(writer, header, Tree(pid), limits, time.monotonic())
        supervise(builder, writer, None, UntilAsked(stop, seconds), ignored=ignored, report_command=command)
    if builder.failure:
        say(f"caulk: the record stops early ({builder.failure}); this verdict is from the part before.\n")
    return diagnose_file(writer.path, ignored).part.verdict, command


def pipe_for_signals() -> int:
    """A pipe that gets a byte at Ctrl-C, SIGTERM or SIGHUP, which from now on do nothing else."""
    stop, stopper = os.pipe()  # left open, so that a second Ctrl-C does not cost the verdict
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: os.write(stopper, b"\n"))
    return stop


def identify(pid: int, command: str = "watch", must_read: bool = True) -> tuple[str, dict[str, str]]:
    """The process's name, and its environment, which may give a scheduler's limit.

    Unless it `must_read` them, a process whose mappings are closed to us passes, with no environment.
    """
    name, owner = "", "another user"
    try:
        process, status = psutil.Process(pid), proc.fields(pid, "status")
        if status.get("Tgid", pid) != pid:
            raise UsageError(f"{pid} is a thread: name its process, with `caulk {command} {status['Tgid']}`")
        if process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(pid)
        if "VmRSS" not in status:
            raise UsageError(f"process {pid} is part of the kernel, and has no memory of its own: name another")
        name, owner = proc.without_arguments(process.name()), process.username()
        os.close(os.open(f"/proc/{pid}/smaps", os.O_RDONLY))
        return name, process.environ()
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        raise UsageError(f"there is no running process {pid}: check the number with `ps`, on the same host") from None
    except (psutil.AccessDenied, PermissionError):
        if name and not must_read:
            return name, {}
        raise UsageError(
            f"process {pid} is not ours to read: it belongs to {owner}, so run caulk as that user"
        ) from None
