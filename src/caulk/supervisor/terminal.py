"""The controlling terminal, and which process group has its foreground."""

import contextlib
import os


class Terminal:
    """The controlling terminal.

    With no terminal, or after a hang-up, nothing is in the foreground and nothing can be handed over.
    """

    def __init__(self) -> None:
        self._fd: int | None = None
        with contextlib.suppress(OSError):
            self._fd = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)

    def foreground(self) -> int | None:
        with contextlib.suppress(OSError):
            return None if self._fd is None else os.tcgetpgrp(self._fd)
        return None

    def hand_over(self, giver: int, taker: int) -> None:
        """Gives the terminal to `taker`, but only if `giver` has it: a job in the background leaves it to the shell."""
        if self._fd is not None and self.foreground() == giver:
            with contextlib.suppress(OSError):
                os.tcsetpgrp(self._fd, taker)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
