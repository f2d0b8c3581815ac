"""The terminal under the live view: its second screen, its keys, and leaving it as it was."""

import contextlib
import os
import select
import signal
import sys
import time

from rich.console import Console
from rich.control import Control
from rich.text import Text


class Screen(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.is_terminal = sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self.is_plain = not sys.stdout.encoding.lower().startswith("utf")
        self._console = Console(force_terminal=self.is_terminal, markup=False, emoji=False, highlight=False)
        self._keyboard: int | None = None

    def __enter__(self) -> "Screen":
        # A plain `kill` must put the terminal back too.
        self.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)))
        if self.is_terminal:
            self._take_keyboard()
            self._screen = self.enter_context(self._console.screen())
        return self

    def _take_keyboard(self) -> None:
        with contextlib.suppress(ImportError, OSError):
            import termios
            import tty

            if os.tcgetpgrp(0) == os.getpgrp():  # in the background, a change would stop us
                self.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
                tty.setcbreak(0)
                self._keyboard = 0

    @property
    def size(self) -> tuple[int, int]:
        return self._console.size

    def show(self, frame: Text) -> None:
        with self._console:  # in one write
            self._console.control(Control.home())
            self._screen.update(frame)

    def wait(self, seconds: float) -> str:
        """Waits until a key is pressed, or for that long, and returns the keys."""
        if self._keyboard is None:
            time.sleep(seconds)
        elif select.select([self._keyboard], [], [], seconds)[0]:
            with contextlib.suppress(OSError):
                if keys := os.read(self._keyboard, 64):
                    return keys.decode(errors="ignore")
            self._keyboard = None
        return ""
