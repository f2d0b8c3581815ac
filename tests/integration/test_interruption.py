"""`--for` and `--steps` end even a program that does not want to end."""

import os
import signal
import sys

import psutil
import pytest

# It tells of each signal, and ends at those in its arguments.
STUBBORN = """
    import os, signal, sys, time, caulk
    def receive(number, frame):
        print(signal.Signals(number).name, flush=True)
        if signal.Signals(number).name in sys.argv:
            os._exit(1)
    signal.signal(signal.SIGINT, receive)
    signal.signal(signal.SIGTERM, receive)
    print(os.getpid(), flush=True)
    while True:
        caulk.step()
        time.sleep(0.01)
"""
# caulk with a second between its signals.
HASTY = """
import signal, sys
from caulk.cli import main
from caulk.supervisor import stop
signal.signal(signal.SIGINT, signal.default_int_handler)
stop._ESCALATION = [(index, number) for index, (_, number) in enumerate(stop._ESCALATION)]
sys.exit(main())
"""


def interrupt(project, launcher, *arguments):
    """Returns the signals that the program told of, once caulk has ended and the program is seen to be gone."""
    project.write(STUBBORN)
    with open(project.folder / "output", "w+") as output:
        options = {"capture_output": False, "stdout": output, "stderr": sys.stderr.fileno()}
        done = project.python(*launcher, "run", *arguments, **options)
        output.seek(0)
        pid, *signals = output.read().split()
    try:
        survived = psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        survived = False
    if survived:
        os.kill(int(pid), signal.SIGKILL)
    assert (done.returncode, survived) == (0, False)
    return signals


@pytest.mark.slow
def test_program_that_ends_at_sigterm_is_not_killed(project):
    assert interrupt(project, ["-c", HASTY], "--steps", "5", "train.py", "SIGTERM") == ["SIGINT", "SIGTERM"]
    assert project.report()["ended"] == "exited"


@pytest.mark.slow
def test_for_kills_a_program_that_ignores_both_signals_and_is_no_out_of_memory_end(project):
    assert interrupt(project, ["-m", "caulk"], "--for", "5s", "train.py")[-1] == "SIGTERM"
    report = project.report()
    assert (report["ended"], report["verdict"]) == ("signalled", "steady") and report["seconds"] >= 50


@pytest.mark.parametrize(
    "script", ['"$0" train.py; echo', pytest.param('"$0" train.py & wait', marks=pytest.mark.slow)]
)
def test_program_does_not_outlive_the_shell_that_started_it(project, script):
    arguments = ["--steps", "5", "--", "sh", "-c", script, sys.executable]
    assert interrupt(project, ["-c", HASTY], *arguments) == ["SIGINT", "SIGTERM"]
