"""The owner's end of the connection to the keeper and its worker."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

from caulk.rl._recycling import keeper
from caulk.rl._recycling.keeper import CALL, DONE, ENDED, FIRST_ECHO, LEAVE, START, STEP, STEPPED
from caulk.rl._recycling.mailbox import Mailbox
from caulk.rl._signals import interrupts_itself

_PATIENCE = struct.pack("ll", 1, 0)  # a second between looks at whether the keeper is still there


class WorkerEnded(Exception):
    """Its text says how, as in "exited with status 1"."""


def keep_output_in_order() -> None:
    """Called before the other side gets its turn, so that what the two print comes out as from one process."""
    try:
        sys.__stdout__.flush()  # type: ignore[union-attr]
    except (AttributeError, BlockingIOError, BrokenPipeError, RuntimeError, ValueError):
        pass


class Link:
    def __init__(self, serve: Callable[[keeper.Line, Mailbox], None]) -> None:
        self._mailbox = mailbox = Mailbox()
        self._owner = os.getpid()
        self._keeper, (self._requests, self._line) = keeper.start(lambda line: serve(line, mailbox), mailbox)
        self._line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _PATIENCE)
        self._lock = threading.RLock()
        self._is_waiting = False
        self._is_in_step = True  # false once an exception, such as Ctrl-C, has cut an exchange short
        self._echoes = 0
        self.has_worker = self.is_closed = False

    @property
    def is_idle(self) -> bool:
        """Whether the worker is there, is this process's, and would answer at once."""
        return self.has_worker and self._is_in_step and os.getpid() == self._owner and not self.is_closed

    def start_worker(self) -> None:
        self._exchange(START)

    def end_worker(self) -> None:
        with contextlib.suppress(WorkerEnded):
            self._exchange(LEAVE)

    def ask(self, request: Any) -> Any:
        """Gives the worker's answer, or raises WorkerEnded."""
        return self._exchange(CALL, request)

    def step(self, action: Any) -> Any:
        """The same as `ask`, for a step that shares no generator."""
        return self._exchange(STEP, action)

    def _exchange(self, word: bytes, request: Any = None) -> Any:
        if self.is_closed:
            raise RuntimeError("This RecycledEnv is closed. Make a new one.")
        if os.getpid() != self._owner:
            raise RuntimeError(
                "A RecycledEnv works only in the process that made it. Give a vector env a function that makes one, "
                "as in lambda: RecycledEnv(make_env)."
            )
        with self._lock:
            if self._is_waiting and interrupts_itself(self):
                raise RuntimeError(
                    "A signal handler cannot use a RecycledEnv while it interrupts one of its calls. It can close it."
                )
            try:
                self._is_waiting = True
                if not self._is_in_step:
                    self._catch_up()
                if word is STEP and not self._mailbox.put_plain(request):
                    word, request = CALL, ("step", (request,), (), ())
                if word is CALL:
                    self._mailbox.put(request)
                keep_output_in_order()
                self._is_in_step = False
                answer = self._say(word) if self.has_worker or word is START else None
                self.has_worker = answer == STEPPED or answer == DONE
                self._is_in_step = True
                if answer == STEPPED:
                    return self._mailbox.take_plain(), (), (), None
                if answer != DONE:
                    raise WorkerEnded(self._mailbox.take() if answer else "has ended")
                return self._mailbox.take() if word is CALL or word is STEP else None
            finally:
                self._is_waiting = False

    def _catch_up(self) -> None:
        """Waits for the call that was cut short, and drops its answer."""
        self._echoes += 1
        echo = bytes([FIRST_ECHO + self._echoes % (256 - FIRST_ECHO)])
        word = self._say(echo)
        while word != echo:
            if word == ENDED:  # the worker may have taken the echo with it
                self.has_worker = False
                return self._catch_up()
            self.has_worker |= word == DONE
            word = self._hear()
        self._is_in_step = True

    def _say(self, word: bytes) -> bytes:
        try:
            if self.is_closed:  # by a signal handler, and the pipe's number may be another file's by now
                raise BrokenPipeError
            os.write(self._requests, word)
        except ConnectionError:
            raise self._without_keeper() from None
        return self._hear()

    def _hear(self) -> bytes:
        while not self.is_closed:
            try:
                word = self._line.recv(1)
            except BlockingIOError:
                if not self._keeper_has_ended(os.WNOHANG):
                    continue
                word = b""
            except OSError as error:
                if not (isinstance(error, ConnectionError) or self.is_closed):
                    raise
                word = b""
            if word:
                return word
            break
        raise self._without_keeper()

    def _without_keeper(self) -> RuntimeError:
        if self.is_closed:
            return RuntimeError("This RecycledEnv was closed in the middle of a call.")
        self.close()
        return RuntimeError("The process that starts this RecycledEnv's workers was killed. Make a new RecycledEnv.")

    def _keeper_has_ended(self, options: int = 0) -> bool:
        with contextlib.suppress(ChildProcessError):  # the program has waited for it, or ignores SIGCHLD
            if self._keeper and not os.waitpid(self._keeper, options)[0]:
                return False
        self._keeper = 0
        return True

    def close(self) -> None:
        """Hangs up, and waits until the keeper has ended the worker. In a forked child it does nothing."""
        if self.is_closed or os.getpid() != self._owner:
            return
        self.is_closed, self.has_worker = True, False
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        try:
            self._keeper_has_ended()
        finally:
            self._line.close()
            os.close(self._requests)
            self._mailbox.close()
