"""The process that starts each worker, and ends it when the env's owner is gone.

It is forked once, when the env is made, and only waits. So every worker starts from the program as it was then: with
its classes, lambdas and registered envs, and without the memory that training has taken since. It is forked directly,
since multiprocessing lets a vector env's worker, which is a daemon, have no children.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from caulk.rl._recycling.mailbox import Mailbox

# Each word is one byte, so no interrupt can leave half of one. Any higher byte is answered with itself.
# STEP and STEPPED are CALL and DONE with a plain message.
START, CALL, DONE, STEP, STEPPED, ENDED, LEAVE = (bytes([number]) for number in range(7))
FIRST_ECHO = 7

_POLL = 0.25  # seconds between looks at the owner, whose end of the socket a forked child of its may keep open
_TIME_TO_CLOSE = 2.0  # seconds that a worker gets, once its owner is gone
_PR_SET_PDEATHSIG = 1


class Line(NamedTuple):
    """One side's ends. With a single socket, each side would be woken for nothing when the other reads."""

    requests: int  # a pipe
    answers: socket.socket  # which can time out, and be hung up while a forked child has a copy


def flush_output() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
            stream.flush()


def start(serve: Callable[[Line], None], mailbox: Mailbox) -> tuple[int, Line]:
    """Forks the keeper, and gives its pid and the owner's ends. Each worker runs `serve`."""
    ours, theirs = socket.socketpair()
    ours.setblocking(True)  # whatever the program's default timeout is
    theirs.setblocking(True)
    reading, writing = os.pipe()
    owner = os.getpid()
    flush_output()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _owners_signals())  # their handlers must never run in the child
        pid = os.fork()
        if not pid:
            ours.close()
            _run_and_exit(lambda: _keep(serve, Line(reading, theirs), writing, mailbox, owner, mask))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        os.close(reading)
    return pid, Line(writing, ours)


def _owners_signals() -> list[signal.Signals]:
    """Those that a terminal or a scheduler sends to a whole job. What to do about them is up to the owner."""
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]


def _run_and_exit(function: Callable[[], None]) -> NoReturn:
    """A forked child must not return into the program, nor run its exit handlers."""
    status = 1
    try:
        function()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            flush_output()
        finally:
            os._exit(status)


def _do_nothing(number: int, frame: object) -> None:
    """Unlike SIG_IGN, it is not passed on to a program that the env starts."""


def _keep(
    serve: Callable[[Line], None], line: Line, to_worker: int, mailbox: Mailbox, owner: int, mask: set[Any]
) -> None:
    gc.freeze()  # the program's garbage is not ours to finalize, and a collection would copy its pages
    os.setpgid(0, 0)  # so that it outlives a kill of the owner's group, and can end the worker's
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (*_owners_signals(), signal.SIGCHLD):
        signal.signal(number, _do_nothing)
    for number in signal.SIGTTIN, signal.SIGTTOU:  # or using the terminal would stop a group in the background
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask - {signal.SIGCHLD})
    keeper = os.getpid()

    def work() -> None:
        os.setpgid(0, 0)  # whatever the env starts ends with it
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(woken)
        os.close(wake)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP would wait for ever for the threads that the fork left behind
        if os.getppid() == keeper:
            serve(line)

    with contextlib.suppress(ConnectionError):
        while _is_asked_to_start(line, owner):
            try:
                worker = os.fork()
            except OSError as error:
                mailbox.put(f"could not be started ({error.strerror})")
            else:
                if not worker:
                    _run_and_exit(work)
                mailbox.put(_see_out(worker, line.answers, to_worker, woken, owner))
            line.answers.send(ENDED)


def _is_asked_to_start(line: Line, owner: int) -> bool:
    """Waits, and skips what was meant for a worker that has ended. False once the owner is gone."""
    poller = select.poll()
    poller.register(line.requests, select.POLLIN)
    poller.register(line.answers, select.POLLIN)
    while os.getppid() == owner:
        ready = dict(poller.poll(1000 * _POLL))
        if line.answers.fileno() in ready:
            break
        if ready and (word := os.read(line.requests, 1)):
            if word == START:
                return True
            if word[0] >= FIRST_ECHO:
                line.answers.send(word)
    return False


def _see_out(worker: int, line: socket.socket, to_worker: int, woken: int, owner: int) -> str:
    """Waits for the worker to end, or ends it if the owner has gone. Says how it ended."""
    poller = select.poll()
    poller.register(line, select.POLLIN)  # the owner never writes to it, so that is a hang-up
    poller.register(woken, select.POLLIN)
    deadline = None
    while not (ending := os.waitpid(worker, os.WNOHANG))[0]:
        ready = dict(poller.poll(1000 * _POLL))
        if woken in ready:
            os.read(woken, 256)
        if deadline is None and (line.fileno() in ready or os.getppid() != owner):
            deadline = time.monotonic() + _TIME_TO_CLOSE
            poller.unregister(line)
            os.write(to_worker, LEAVE)
        elif deadline is not None and time.monotonic() > deadline:
            os.kill(worker, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(ending[1])
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which the kernel sends when memory runs out" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
