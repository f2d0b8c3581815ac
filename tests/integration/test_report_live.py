"""caulk report --live, beside a real run."""

import dataclasses
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest
import report_tools
from project import CAULK, PATIENCE
from report_tools import MARKUP, copied, record_file

from caulk.diagnosis.charts.model import Series
from caulk.report import live
from caulk.workflows.runs.analysis import RunAnalysis

leaky = report_tools.leaky

ENDLESS = """
    import os, numpy as np
    from pace import paced
    kept = []
    print("started", flush=True)
    for step in paced(100_000, 500):
        kept.append(np.ones(2000))
        if os.path.exists("stop"):
            break
"""
WITH_TERMINAL = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
HOME = "\x1b[H"
ENTER, LEAVE = "\x1b[?1049h", "\x1b[?1049l"  # the second screen


class Terminal:
    def __init__(self, project):
        self.ours, self.theirs = pty.openpty()
        self.resize(24, 80)
        self.modes, self.seen = termios.tcgetattr(self.theirs), b""
        environment = {name: value for name, value in project.environment.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-c", WITH_TERMINAL, *CAULK, "report", "--live"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs),
            cwd=project.folder,
            env={**environment, "TERM": "xterm", "PYTHONUTF8": "1"},
            start_new_session=True,
        )
        project.started.append(self.process)

    def resize(self, rows, columns):
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def wait_for(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, re.sub(r"\x1b\[[\d;]*m", "", self.seen.decode(errors="ignore")))):
            has_ended = self.process.poll() is not None
            if select.select([self.ours], [], [], 0.2)[0]:
                self.seen += os.read(self.ours, 1 << 16)
            else:
                assert not has_ended and time.monotonic() < deadline, self.seen[-3000:].decode(errors="ignore")
        return found

    def ends(self, status, pattern):
        self.wait_for(re.escape(LEAVE) + r"(?s:.*)" + pattern)
        assert self.process.wait(PATIENCE) == status and termios.tcgetattr(self.theirs) == self.modes
        assert b"Traceback" not in self.seen
        os.close(self.ours), os.close(self.theirs)


def running(project):
    run = project.start("run", "--limit", "10GB", project.write(ENDLESS))
    assert run.stdout.readline() == "started\n"
    return run


def test_it_shows_the_run_until_the_user_leaves_or_the_run_ends(project):
    run = running(project)
    staying, *leaving = (Terminal(project) for _ in range(4))
    staying.wait_for(r"leak +retained +\+16 kB a step +kept +train.py:6")
    staying.wait_for(r"time to the limit \d+ (h|min)")
    staying.wait_for(r"GROWING(?s:.*?)steps per second [1-9]")
    *frames, _ = staying.seen.decode(errors="ignore").split(HOME)  # each is drawn over the last
    assert all(frame.count("\n") < 24 for frame in frames) and "█" in staying.seen.decode(errors="ignore")
    assert staying.seen.count(b"q quits") <= len(frames)
    for terminal in leaving:
        terminal.wait_for(re.escape(ENTER))
    os.write(leaving[0].ours, b"q")
    os.write(leaving[1].ours, b"\x03")
    leaving[2].process.terminate()
    leaving[0].ends(0, "The run is still going")
    leaving[1].ends(0, "The run is still going")
    leaving[2].ends(143, "")
    assert run.poll() is None
    staying.resize(4, 30)
    project.write("", "stop")
    staying.ends(0, "LEAK  retained")
    assert run.wait(PATIENCE) == 0 and b"The record stops" not in staying.seen


def test_into_a_pipe_it_prints_plain_lines_and_ends_when_the_run_is_lost(project):
    run = running(project)
    view = project.start("report", "--live", "--redact")
    assert re.match(r"inconclusive: .*time to the limit unknown|growing: memory", view.stdout.readline())
    os.killpg(run.pid, signal.SIGKILL)
    out, err = view.communicate(timeout=PATIENCE)
    assert (view.returncode, err) == (0, "") and "The record stops" in out
    assert "\x1b" not in out and "train.py" not in out


def test_a_finished_run_gets_its_verdict_and_a_damaged_one_a_message(project, leaky):
    assert project.caulk("report", leaky, "--live").stdout == project.caulk("report", leaky).stdout != ""
    file = copied(leaky, project.folder / "run")
    file.write_bytes(file.read_bytes()[:9000])
    done = project.caulk("report", "run", "--live")
    assert done.returncode == 2 and f"'run/{file.name}' is not a readable" in done.stderr


@pytest.mark.parametrize("size", [(200, 60), (80, 24), (60, 18), (40, 8), (20, 3), (1, 1)])
@pytest.mark.parametrize("is_plain", [False, True])
def test_a_frame_fits_its_window_and_names_are_text(leaky, size, is_plain):
    analysis = RunAnalysis([record_file(leaky)], frozenset())
    histories = [analysis.histories[0], dataclasses.replace(analysis.histories[0], program="[red]x", name=MARKUP)]
    text = live.frame(analysis.verdict, histories, 1, size, histories[0].heartbeat + 90, is_plain).plain
    lines = text.split("\n")
    assert len(lines) <= size[1] and max(map(len, lines)) <= size[0]
    assert "\x1b" not in text and (text.isascii() or not is_plain)
    assert "time to the limit" in text or size[1] < 3
    if size[1] >= 14:
        assert "[red]x" in text and "retained" in text and "#█"[not is_plain] in text and "as of 90 s ago" in text


def test_steps_a_second_are_the_recent_ones_and_growers_need_no_finding(leaky):
    analysis = RunAnalysis([record_file(leaky)], frozenset())
    history = dataclasses.replace(analysis.histories[0], steps=Series((0, 100, 200), (0, 90_000, 92_500)))
    assert "steps per second 25, steps 92,500" in live.log_line(analysis.verdict, history, history.heartbeat, False)
    quiet = dataclasses.replace(analysis.verdict, findings=())
    [holders] = [holders for holders in history.whole.holders if holders.roots[0].growth]

    def unblamed(branch):
        return dataclasses.replace(branch, kind=None, children=tuple(map(unblamed, branch.children)))

    holders = dataclasses.replace(holders, roots=tuple(map(unblamed, holders.roots)))
    history = dataclasses.replace(history, whole=dataclasses.replace(history.whole, holders=(holders,)))
    line = live.log_line(dataclasses.replace(quiet, verdict="steady"), history, history.heartbeat, True)
    assert line.startswith(f"steady: on {history.name}, memory ")
    assert re.search(r"; in the whole run, grows most: \+\d+ MB since the warm-up traces.frames$", line)
