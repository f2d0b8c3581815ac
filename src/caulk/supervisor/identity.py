"""Tells whether the supervisor that wrote a record is still there."""

import os
import socket
import tempfile
import time
from pathlib import Path

from caulk.record.run import Header

_SILENCE = 60  # seconds; the heartbeat comes at least every five
_MOST_SKEW = 86400
_IDENTITY_WORDS = 3


def identity(pid: int) -> str | None:
    """A text that is never the same for two processes of one host. None if there is no such process."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot, open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
            return None if fields[0] == b"Z" else f"{pid} {int(fields[19])} {boot.read().strip()[:8]}"
    except OSError:
        return None


def is_silent(file: Path) -> bool:
    """Whether the file has not been written to lately.

    It goes by the clock of its file system, since the writer's may differ from ours, and both from that.
    """
    try:
        with tempfile.TemporaryFile(dir=file.parent) as new:
            now = os.fstat(new.fileno()).st_mtime
    except OSError:
        now = time.time()
    try:
        return now - file.stat().st_mtime > _SILENCE
    except OSError:
        return True


def is_lost(header: Header, file: Path) -> bool:
    if header.ended != "running" or (header.watched and header.interrupted):
        return False
    theirs, ours = header.supervisor.split(), (identity(os.getpid()) or "").split()
    is_here = header.host == socket.gethostname() and theirs[2:] == ours[2:]
    if is_here and len(theirs) == _IDENTITY_WORDS and theirs[0].isdecimal():
        return identity(int(theirs[0])) != header.supervisor
    return is_silent(file) or time.time() - header.heartbeat > _MOST_SKEW  # a copy's file is new
