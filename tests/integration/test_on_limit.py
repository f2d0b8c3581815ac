"""`caulk run --on-limit`."""

import sys

import pytest

PROGRAM = """
import os, signal, sys
from collections import deque
import numpy as np
from pace import paced

asked = []
if {handles}:
    signal.signal(signal.SIGUSR1, lambda *_: asked.append(len(kept)))
kept = deque(maxlen={capacity})
for step in paced({steps}, {steps} / 400):
    kept.append(np.ones(100_000, np.uint8))
    if asked and len(kept) > asked[0] + 400:  # a second of saving
        print(len(asked), asked[0] // 10, len(kept) // 10)
        sys.exit(7)
"""


def run(project, limit, *command, handles=True, capacity=None, steps=6000):
    project.write(PROGRAM.format(handles=handles, capacity=capacity, steps=steps))
    return project.caulk("run", "--limit", limit, "--on-limit", "usr1", *(command or ["train.py"]))


def test_a_leak_is_signalled_once_in_time_through_a_shell_that_has_no_handler(project):
    done = run(project, "500MB", "--", "sh", "-c", f"{sys.executable} train.py; exit $?")
    assert done.returncode == 7, done.stderr
    signals, megabytes_then, megabytes_at_the_end = map(int, done.stdout.split())
    assert signals == 1 and megabytes_then > 150 and megabytes_at_the_end < 460
    assert done.stderr.count("caulk: sent SIGUSR1") == 1 and "caulk sent SIGUSR1 after" in done.stderr
    assert project.report()["on_limit"]["sent_after_seconds"] > 0


def test_a_buffer_that_will_fit_is_not_signalled(project):
    done = run(project, "330MB", capacity=2200, steps=2800)
    assert done.returncode == 0 and "SIGUSR1" not in done.stderr, done.stderr
    assert project.report()["on_limit"] == {"signal": "SIGUSR1", "sent_after_seconds": None}


def test_a_program_with_no_handler_is_told_of_and_not_killed(project):
    done = run(project, "100MB", handles=False, steps=1200)
    assert done.returncode == 0 and done.stderr.count("has no handler for SIGUSR1") == 1, done.stderr


@pytest.mark.parametrize(("value", "said"), [("USR9", "is not a signal"), ("USR1@soon", "is not a length of time")])
def test_bad_input_starts_nothing(project, value, said):
    done = project.caulk("run", "--on-limit", value, project.write("print('started')"))
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr
