"""What a command prints on stdout, and what happens when it cannot."""

import os
import sys

from caulk.errors import UsageError
from caulk.text import for_stream


def require_stdout() -> None:
    if sys.stdout is None:
        raise UsageError("stdout is closed, so there is nowhere to print: send it to a terminal, a file or /dev/null")


def write(text: str) -> None:
    """Writes on stdout. A reader that has gone is no failure, and raises BrokenPipeError as usual."""
    write_bytes(for_stream(text, sys.stdout).encode(sys.stdout.encoding, "backslashreplace"))


def write_bytes(content: bytes) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"cannot write to stdout ({error.strerror}): send it somewhere else") from error


def drop_unwritten() -> None:
    """Drops output that cannot be written, or Python would try again as it exits, and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def remark(text: str) -> None:
    """Writes on stderr, if that can be written to."""
    try:
        if sys.stderr:
            sys.stderr.write(text)
    except OSError:
        drop_unwritten()
