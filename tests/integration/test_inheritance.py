"""The program gets the signals, timers, descriptors and environment that it would have had without caulk."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from project import CAULK, PATIENCE
from test_job_control import until

CANNOT_BE_CAUGHT = {signal.SIGKILL, signal.SIGSTOP}
# It prints each signal's number, until the highest.
LISTENER = """
    import os, signal, sys
    exec(" ".join(sys.argv[1:]))
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print(os.getpid(), flush=True)
    while (number := signal.sigwait(signal.valid_signals())) != signal.SIGRTMAX:
        print(int(number), flush=True)
"""


def listening(project, *arguments, options=()):
    process = project.start("run", *options, project.write(LISTENER), *arguments)
    process.program = int(process.stdout.readline())
    return process


def the_rest(process):
    process.send_signal(signal.SIGRTMAX)
    heard = [int(word) for word in process.stdout.read().split()]
    assert "More: caulk report" in process.stderr.read() and process.wait(PATIENCE) == 0
    return heard


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_arrives_once_and_ends_nothing(project, send):
    process = listening(project)
    numbers = sorted(signal.valid_signals() - CANNOT_BE_CAUGHT - {signal.SIGCHLD, signal.SIGCONT, signal.SIGRTMAX})
    for number in numbers:
        send(process.pid, number)
    assert sorted(the_rest(process)) == numbers


def test_group_that_is_stopped_and_continued_at_once_goes_on(project):
    process = listening(project)
    os.killpg(process.pid, signal.SIGTSTP)
    assert int(process.stdout.readline()) == signal.SIGTSTP
    until(lambda: "ShdPnd:\t0000000000000000" in Path(f"/proc/{process.pid}/status").read_text())
    os.killpg(process.pid, signal.SIGCONT)
    assert the_rest(process) == [signal.SIGCONT]


def test_real_time_signals_queue(project):
    process = listening(project)
    for _ in range(5):
        process.send_signal(signal.SIGRTMIN)
    assert the_rest(process) == [signal.SIGRTMIN] * 5


@pytest.mark.frameworks
@pytest.mark.slow
def test_threads_of_tensorboards_imports_take_no_signal(project):
    pytest.importorskip("tensorboard")
    del project.environment["OMP_NUM_THREADS"]
    process = listening(project, options=["--tensorboard", "logs"])
    process.send_signal(signal.SIGALRM)
    assert the_rest(process) == [signal.SIGALRM]


def test_scheduler_that_signals_each_process_is_heard_once_in_a_group_of_the_programs_own(project):
    process = listening(project, "os.setsid()")
    supervisor = psutil.Process(process.pid)
    until(lambda: any(child.children() for child in supervisor.children()))
    supervisor.suspend()  # so that it finds them all sent, however slow this machine is
    for member in (supervisor, *supervisor.children(recursive=True)):
        member.send_signal(signal.SIGRTMIN)
    supervisor.resume()
    assert the_rest(process).count(signal.SIGRTMIN) == 1


def test_signal_to_the_parent_goes_to_the_one_that_started_caulk(project):
    project.write("import os, signal; os.kill(os.getppid(), signal.SIGUSR1)")
    done = project.execute("sh", "-c", "trap 'echo told' USR1; \"$@\"; echo $?", "sh", *CAULK, "run", "train.py")
    assert done.stdout == "told\n0\n"


@pytest.mark.parametrize("number", [signal.SIGXCPU, signal.SIGRTMIN + 1])
def test_signal_that_ends_the_program_ends_caulk_after_the_verdict(project, number):
    process = project.start("run", "--", "sh", "-c", "ulimit -c 0; echo; exec sleep 999")
    process.stdout.readline()
    process.send_signal(number)
    assert "was ended by" in process.communicate(timeout=PATIENCE)[1] and process.returncode == -number


def test_masks_dispositions_timers_and_the_locale_are_inherited(project):
    project.write("""
        import os, signal, sys
        print([signal.getsignal(number) for number in signal.valid_signals()], signal.pthread_sigmask(0, []))
        print([(delay > 900, interval) for delay, interval in map(signal.getitimer, range(3))])
        print(sys.flags.utf8_mode, b"LC_CTYPE" in open("/proc/self/environ", "rb").read())
    """)

    def prepare():
        for number in (signal.SIGHUP, signal.SIGCHLD, signal.SIGTSTP, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGRTMIN])
        for kind in range(3):
            signal.setitimer(kind, 1000, 10 + kind)

    environment = {name: value for name, value in project.environment.items() if not name.startswith(("LC_", "LANG"))}
    plain = project.python("train.py", preexec_fn=prepare, env=environment)
    watched = project.caulk("run", "train.py", preexec_fn=prepare, env=environment)
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0) and "(True, 12.0)" in plain.stdout


DESCRIPTORS = """
    import os, sys
    def look():
        return [fd for fd in range(64) if os.path.exists(f"/proc/self/fd/{fd}")], sys.stdout is None
    print("episode 1", flush=True)
"""


@pytest.mark.parametrize("redirections", [">&-", "<&- 7</dev/null", "2>&-", "<&- >&- 2>&-"])
def test_closed_descriptors_stay_closed_and_others_are_passed_on(project, redirections):
    project.write(DESCRIPTORS + "    seen = look(); open(sys.argv[1], 'w').write(repr(seen))")
    for name, command in (("plain", [sys.executable]), ("watched", [*CAULK, "run"])):
        assert project.execute("sh", "-c", f'"$@" {redirections}', "sh", *command, "train.py", name).returncode == 0
    assert (project.folder / "watched").read_text() == (project.folder / "plain").read_text()
    assert project.report()["ended"] == "exited"


def test_monitor_leaves_closed_descriptors_closed(project):
    project.write(
        DESCRIPTORS + "    import caulk\n    with caulk.monitor() as run: seen = look()\n"
        "    open('seen', 'w').write(f'{min(seen[0]) > 2} {run.verdict.verdict}')"
    )
    assert project.execute("sh", "-c", '"$0" train.py <&- >&- 2>&-', sys.executable).returncode == 0
    assert (project.folder / "seen").read_text() == "True inconclusive"


def test_pipe_that_the_program_closes_is_closed(project):
    reading, writing = os.pipe()
    project.write(f"import os; os.close(1); os.close({writing}); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [writing], "start_new_session": True}
    project.started.append(process := subprocess.Popen([*CAULK, "run", "train.py"], cwd=project.folder, **pipes))
    os.close(writing)
    for fd in (reading, process.stdout.fileno()):
        os.set_blocking(fd, False)
        until(lambda fd=fd: _is_at_its_end(fd))
    os.close(reading)
    process.communicate(b"\n")
    assert process.returncode == 0


def _is_at_its_end(fd):
    try:
        return not os.read(fd, 1)
    except BlockingIOError:
        return False
