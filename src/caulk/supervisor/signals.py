"""Holds back every signal that is sent to the supervisor, so that none ends or stops it and each can be passed on."""

import contextlib
import os
import signal
import struct
from typing import NamedTuple

_SIGNAL_SET_BYTES = 128
_SIGNAL_INFO = struct.Struct("IiiI112x")  # the number, errno, the code and the sender's pid
_FROM_THE_KERNEL = 128  # a code
_MOST_AT_ONCE = 1024


class Arrival(NamedTuple):
    number: int
    sender: int  # 0 for the kernel


class Signals:
    """Blocks signals, and collects them for the program.

    Make it before any thread starts: a thread that does not block a signal would die of it.

    Blocking, unlike a handler, leaves alone what is ignored, and a fault of our own still ends us.
    """

    def __init__(self) -> None:
        import ctypes

        self.first_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self.ignored = {number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN}
        for number in (signal.SIGCHLD, *stops()):  # if these were ignored, we could neither wait nor stop
            signal.signal(number, signal.SIG_DFL)
        libc = ctypes.CDLL(None, use_errno=True)
        # Readable while a signal waits.
        self.fd: int = libc.signalfd(-1, b"\xff" * _SIGNAL_SET_BYTES, os.O_NONBLOCK | os.O_CLOEXEC)
        if self.fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def restore_in_child(self) -> None:
        """Gives the program the signal state that we started with. Call it between fork and exec."""
        for number in self.ignored:
            signal.signal(number, signal.SIG_IGN)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # it was Python that ignored these
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.first_mask)

    def take(self) -> list[Arrival]:
        """What has come for the program since the last call."""
        rows: list[tuple[int, ...]] = []
        with contextlib.suppress(BlockingIOError):
            while len(rows) < _MOST_AT_ONCE:  # one at a time, since gVisor's records may be two bytes too long
                rows.append(_SIGNAL_INFO.unpack(os.read(self.fd, _SIGNAL_INFO.size)))
        return [Arrival(number, sender) for number, _, code, sender in rows if not _is_about_us(number, code, sender)]

    def release(self) -> None:
        """Drops what waits, and lets signals act on us again."""
        self.take()
        signal.pthread_sigmask(signal.SIG_SETMASK, self.first_mask)

    def close(self) -> None:
        self.release()
        os.close(self.fd)


def stops() -> set[int]:
    """The signals with which a terminal stops a job. Not a constant, since some systems lack them."""
    return {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def _is_about_us(number: int, code: int, sender: int) -> bool:
    """Whether a signal is about our own children, our own failed writes, or our own CPU time."""
    return number == signal.SIGCHLD or sender == os.getpid() or (number, code) == (signal.SIGXCPU, _FROM_THE_KERNEL)
