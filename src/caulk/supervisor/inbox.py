"""Receives the probes' messages. Each is a short connection: a line of text, perhaps with a memory file."""

import contextlib
import os
import secrets
import select
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple


class Message(NamedTuple):
    pid: int
    kind: str
    text: str
    fd: int | None  # closed when the next message is asked for


class Inbox:
    def __init__(self) -> None:
        self.address = f"caulk-{secrets.token_hex(12)}"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind("\0" + self.address)
        self._listener.listen(4096)
        self._listener.setblocking(False)

    def wait(self, seconds: float, or_readable: int) -> None:
        poller = select.poll()
        poller.register(or_readable, select.POLLIN)
        poller.register(self._listener, select.POLLIN)
        poller.poll(1000 * seconds)

    def messages(self, most: int = 256) -> Iterator[Message]:
        for _ in range(most):
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with connection, contextlib.ExitStack() as cleanup:
                pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if uid != os.geteuid():  # an abstract socket has no permissions of its own
                    continue
                connection.settimeout(1)
                try:
                    data, fds, _, _ = socket.recv_fds(connection, 65536, 1)
                except OSError:
                    continue
                for fd in fds:
                    cleanup.callback(os.close, fd)
                kind, _, text = data.decode(errors="replace").partition(" ")
                yield Message(pid, kind, text, fds[0] if fds else None)

    def close(self) -> None:
        self._listener.close()
