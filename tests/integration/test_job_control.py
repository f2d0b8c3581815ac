"""At a real terminal, a job under caulk behaves as the program alone would. The slow cases show that it does alone."""

import contextlib
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
import termios
import time

import psutil
import pytest
from project import CAULK, PATIENCE

slow = pytest.mark.slow

# It runs its arguments, and then counts signals, with a forked worker, until SIGUSR2.
COUNTER = """
    import contextlib, os, signal, sys
    names = ["SIGINT", "SIGQUIT", "SIGWINCH", "SIGTERM", "SIGHUP", "SIGUSR2"]
    numbers = [signal.Signals[name] for name in names]
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    def tell(text):
        os.write(1, f"<{text}>\\n".encode())
    def count(who):
        seen = []
        while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
            seen.append(number.name)
            tell(f"{who} got {number.name}")
        tell(f"{who} had {' '.join(seen)}")
    exec(" ".join(sys.argv[1:]))
    if not (worker := os.fork()):
        count("worker")
        os._exit(0)
    tell(f"ready {os.getpid()}")
    count("main")
    os.kill(worker, signal.SIGUSR2)
    os.wait()
"""
READER = """
    import contextlib, os, sys
    exec(" ".join(sys.argv[1:]))
    print(f"<ready {os.getpid()}>", flush=True)
    while (line := input()) != "end":
        print(f"<read {line}>", flush=True)
"""
SETSID = shlex.quote("with contextlib.suppress(OSError): os.setsid()")
SETPGRP = shlex.quote("os.setpgrp()")
PYTHON = shlex.quote(sys.executable)


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self, project, prefix):
        self.prefix, self.unread = prefix, ""
        self.fd, terminal = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "+o", "history", "-b", "-i"],
            cwd=project.folder,
            env=project.environment | {"PS1": "<prompt>", "TERM": "dumb"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        )
        os.close(terminal)
        self.started = {psutil.Process(self.process.pid)}
        self.expect("<prompt>")
        self.modes = termios.tcgetattr(self.fd)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, *patterns):
        """In any order. Returns the first one's match."""
        deadline = time.monotonic() + PATIENCE
        while not all(matches := [re.search(pattern, self.unread) for pattern in patterns]):
            assert select.select([self.fd], [], [], max(deadline - time.monotonic(), 0))[0], (patterns, self.unread)
            self.unread += os.read(self.fd, 9999).decode(errors="replace")
        self.unread = self.unread[max(match.end() for match in matches) :]
        return matches[0]

    def start(self, line):
        """`{}` in the line is where caulk goes."""
        self.type(line.format(self.prefix) + "\n")
        self.program = psutil.Process(int(self.expect(r"<ready (\d+)>")[1]))
        children = psutil.Process(self.process.pid).children
        self.started |= set(children(recursive=True))
        self.job = next(child for child in children() if child in (self.program, *self.program.parents()))

    def expect_end(self, *patterns, status=0):
        """With the verdict, and with the terminal as it was."""
        self.expect(*patterns, *[r"More: caulk report"] * bool(self.prefix), "<prompt>")
        self.type("echo status $?\n")
        assert int(self.expect(r"status (\d+)", "<prompt>")[1]) == status
        assert (os.tcgetpgrp(self.fd), termios.tcgetattr(self.fd)) == (self.process.pid, self.modes)

    def wait_until_followed(self):
        """A group that the program makes later is followed once the supervisor has noticed it."""
        if self.prefix:
            until(lambda: any(child.children() for child in self.job.children() if "-S" in child.cmdline()))

    def close(self):
        for process in self.started:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            os.close(self.fd)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while True:
        with contextlib.suppress(psutil.Error):
            if condition():
                return
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.fixture(params=["caulk", pytest.param("plain", marks=slow)])
def shell(project, request):
    project.write(COUNTER, "counter.py"), project.write(READER, "reader.py")
    shell = Shell(project, shlex.join([*CAULK, "run", "--"]) if request.param == "caulk" else "")
    yield shell
    shell.close()


ALONE_AND_PIPED = [
    pytest.param("", marks=slow, id="alone"),
    pytest.param(SETPGRP, id="setpgrp"),
    pytest.param(SETSID, marks=slow, id="setsid"),
    pytest.param("| (trap '' INT QUIT; cat)", marks=slow, id="piped"),
    pytest.param(f"{SETPGRP} | (trap '' INT QUIT; cat)", id="setpgrp-piped"),
    pytest.param(f"{SETSID} | (trap '' INT QUIT; cat)", marks=slow, id="setsid-piped"),
]


@pytest.mark.parametrize("rest", ALONE_AND_PIPED)
def test_keys_and_a_new_size_reach_the_program_and_its_worker_once(shell, rest):
    shell.start(f"{{}} {PYTHON} counter.py {rest}")
    for key, name in (("\x03", "SIGINT"), ("\x1c", "SIGQUIT")):
        shell.type(key)
        shell.expect(f"<main got {name}>", f"<worker got {name}>")
    subprocess.run(["stty", "cols", "77"], stdin=shell.fd, check=True)
    shell.expect("<main got SIGWINCH>", "<worker got SIGWINCH>")
    shell.job.send_signal(signal.SIGUSR2)
    shell.expect_end("<main had SIGINT SIGQUIT SIGWINCH>", "<worker had SIGINT SIGQUIT SIGWINCH>")


@pytest.mark.parametrize("rest", ALONE_AND_PIPED)
def test_input_is_answered_before_and_after_ctrl_z(shell, rest):
    shell.start(f"{{}} {PYTHON} reader.py {rest}")
    shell.type("one\n")
    shell.expect("<read one>")
    shell.type("\x1a")
    shell.expect("Stopped", "<prompt>")
    assert is_stopped(shell.program)
    shell.type("fg\n")
    until(lambda: not is_stopped(shell.program))
    shell.type("two\nend\n")
    shell.expect_end("<read two>")


@pytest.mark.parametrize("pipe", ["", pytest.param("| cat", marks=slow)])
def test_under_timeout_input_is_answered_and_ctrl_c_ends_the_program(shell, pipe):
    shell.start(f"{{}} timeout 1h {PYTHON} reader.py {pipe}")
    shell.type("one\n")
    shell.expect("<read one>")
    until(lambda: shell.program.status() == psutil.STATUS_SLEEPING)  # Python misses a signal just before it reads
    shell.type("\x03")
    shell.expect("<prompt>")
    assert has_ended(shell.program)


@pytest.mark.parametrize("rest", [SETPGRP, pytest.param("| cat", marks=slow)])
def test_background_job_stops_at_input_until_it_is_brought_forward(shell, rest):
    shell.type(f"{shell.prefix} {PYTHON} reader.py {rest} &\n")
    shell.expect("Stopped")
    shell.started |= set(psutil.Process(shell.process.pid).children(recursive=True))
    assert os.tcgetpgrp(shell.fd) == shell.process.pid
    shell.type("bg\n")
    shell.expect("Stopped")
    shell.type("fg\none\nend\n")
    shell.expect_end("<read one>")


@slow
def test_running_job_goes_to_the_background_and_back(shell):
    shell.start(f"{{}} {PYTHON} counter.py {SETPGRP}")
    shell.type("\x1a")
    shell.expect("Stopped", "<prompt>")
    shell.type("bg; kill %1\n")
    shell.expect("<main got SIGTERM>", "<worker got SIGTERM>")
    shell.type("fg\n")
    until(lambda: os.tcgetpgrp(shell.fd) != shell.process.pid)
    shell.type("\x03")
    shell.expect("<main got SIGINT>", "<worker got SIGINT>")
    shell.job.send_signal(signal.SIGUSR2)
    shell.expect_end("<main had SIGTERM SIGINT>", "<worker had SIGTERM SIGINT>")


@slow
def test_program_that_suspends_itself_gives_the_prompt_back(shell):
    shell.type(f"{shell.prefix} {PYTHON} reader.py 'import signal; signal.raise_signal(signal.SIGTSTP)'\n")
    shell.expect("Stopped", "<prompt>")
    shell.started |= set(psutil.Process(shell.process.pid).children(recursive=True))
    shell.type("fg\none\nend\n")
    shell.expect_end("<read one>")


def test_program_that_handles_ctrl_z_keeps_its_job_running(shell):
    handler = shlex.quote("import signal; signal.signal(signal.SIGTSTP, lambda *_: os.write(1, b'<no' + b'pe>'))")
    shell.start(f"{{}} {PYTHON} reader.py {handler} | cat")
    shell.job.send_signal(signal.SIGTSTP)
    shell.expect("<nope>")
    shell.type("end\n")
    shell.expect_end()


@slow
def test_pager_and_program_share_the_terminal(shell, project):
    pager = "(read a; echo $a; read a; read key </dev/tty; echo $key-paged; cat)"
    project.write("""
        import os
        os.setpgrp(), os.mkfifo("go")
        print(f"<ready {os.getpid()}>", flush=True)
        print(input(), flush=True)
        open("go").read(), input()
    """)
    shell.start(f"{{}} {PYTHON} train.py | {pager}")
    shell.type("one\nq\n")
    shell.expect("q-paged")
    (project.folder / "go").write_text("")
    shell.type("end\n")
    shell.expect_end()


def test_program_leads_its_group_and_may_kill_it(shell):
    shell.start(f"{{}} {PYTHON} reader.py 'import atexit; atexit.register(os.killpg, os.getpid(), 9)'")
    shell.type("end\n")
    shell.expect_end(status=137)


@pytest.mark.parametrize("rest", [SETPGRP, pytest.param(f"{SETPGRP} | cat", marks=slow)])
def test_signals_that_cannot_be_caught_reach_the_program_through_the_jobs_group(shell, rest):
    shell.start(f"{{}} {PYTHON} counter.py {rest}")
    shell.wait_until_followed()
    everyone = [shell.program, *shell.program.children()]
    os.killpg(shell.job.pid, signal.SIGSTOP)
    until(lambda: all(map(is_stopped, everyone)))
    os.killpg(shell.job.pid, signal.SIGCONT)
    until(lambda: not any(map(is_stopped, everyone)))
    os.killpg(shell.job.pid, signal.SIGKILL)
    until(lambda: all(map(has_ended, everyone)))


@pytest.mark.parametrize("start", ["{}", pytest.param("exec {}", marks=slow)])
def test_hang_up_ends_the_program_and_all_of_caulk(shell, project, start):
    project.write("import os, time; os.write(1, b'<ready>'); time.sleep(999)")
    shell.type(f"{start.format(shell.prefix)} {PYTHON} train.py\n")
    shell.expect("<ready>")
    shell.started |= set(psutil.Process(shell.process.pid).children(recursive=True))
    os.close(shell.fd)
    shell.fd = -1
    until(lambda: all(map(has_ended, shell.started)))
    assert not shell.prefix or project.report()["ended"] == "signalled"


@slow
def test_ctrl_z_does_nothing_where_there_is_no_shell(shell):
    shell.type(f"exec {shell.prefix} {PYTHON} reader.py\n")
    shell.expect("<ready")
    shell.started |= set(psutil.Process(shell.process.pid).children(recursive=True))
    shell.type("\x1aone\nend\n")
    shell.expect("<read one>")
    assert shell.process.wait(PATIENCE) == 0


@slow
def test_script_shares_its_group_and_stops_with_the_program(shell, project):
    project.write(f"trap : INT\n{shell.prefix} {PYTHON} counter.py\necho next", "job.sh")
    shell.start("sh job.sh")
    shell.type("\x03")
    shell.expect("<main got SIGINT>", "<worker got SIGINT>")
    shell.type("\x1a")
    shell.expect("Stopped", "<prompt>")
    shell.type("fg\n")
    shell.job.children()[0].send_signal(signal.SIGUSR2)
    shell.expect_end("<main had SIGINT>", "<worker had SIGINT>", "next")
