"""Runs a command under `caulk run` in a copy of the user's folder."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from caulk.workflows import spawn
from caulk.workflows.scratch import Original

LOG = "output.log"


def run_in_copy(
    original: Original,
    scratch: Path,
    command: Sequence[str],
    options: Sequence[str],
    out: Path,
    first_on_paths: Mapping[str, Sequence[Path]],
    stdout: str = LOG,
) -> None:
    """Leaves the record in `out`, with stderr in LOG, and stdout in the file of that name.

    `options` are for `caulk run`. `first_on_paths` has folders for the front of variables such as PYTHONPATH.
    """
    environment = {**os.environ, "PWD": str(scratch)}
    for name, folders in first_on_paths.items():
        environment[name] = os.pathsep.join(filter(None, (*map(str, folders), environment.get(name))))
    program, *arguments = command
    if os.sep in program:  # the user's own script is in the copy, and their environment's Python is not
        copied = original.redirect(os.path.abspath(program), scratch)
        program = copied if shutil.which(copied) else os.path.abspath(program)
    words = [program, *(original.redirect(word, scratch) for word in arguments)]
    with open(out / LOG, "ab") as log, open(out / stdout, "ab") as output:
        process = subprocess.Popen(
            spawn.command("caulk.cli", "run", "--out", str(out.absolute()), *options, "--", *words),
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
            start_new_session=True,
        )
    try:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # until it is reaped, its group's id is ours
    finally:
        with contextlib.suppress(OSError):  # workers that it left behind would weigh on the next trial
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def unwind_on_termination() -> None:
    """Turns SIGTERM and SIGHUP into an exit, so that a trial and its copy go too."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))


def last_words(out: Path) -> str:
    """The program's last line, which comes before caulk's verdict."""
    with open(out / LOG, "rb") as stream:
        stream.seek(max((out / LOG).stat().st_size - 20_000, 0))
        text = stream.read().decode(errors="replace")
    for opening in ("\nThe program exited with", "\nThe run was ended by"):
        text = text.rpartition(opening)[0] if opening in text else text
    return (text.strip().splitlines() or ["no message"])[-1][:200]
