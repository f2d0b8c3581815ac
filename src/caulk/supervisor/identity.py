"""Tells whether the supervisor that wrote a record is still there."""

import socket
import time

from caulk.record.run import Header

_SILENCE = 60  # seconds; the heartbeat comes at least every five


def identity(pid: int) -> str | None:
    """Never the same for two processes of one host. None if there is no such process."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot, open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
            return None if fields[0] == b"Z" else f"{pid} {int(fields[19])} {boot.read().strip()[:8]}"
    except OSError:
        return None


def is_lost(header: Header) -> bool:
    if header.ended != "running" or (header.watched and header.interrupted):
        return False
    if header.host == socket.gethostname() and header.supervisor:
        return identity(int(header.supervisor.split()[0])) != header.supervisor
    return time.time() - header.heartbeat > _SILENCE
