"""Receives the probes' messages. Each is a short connection: a line of text, perhaps with a memory file."""

import contextlib
import os
import secrets
import select
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

_SENDER, _DESCRIPTOR = struct.Struct("iII"), struct.Struct("i")  # the first is a pid, a uid and a gid
_MOST_BYTES = 65536


class Message(NamedTuple):
    pid: int
    kind: str
    text: str
    fd: int | None  # closed when the next message is asked for


class Inbox:
    def __init__(self, other_user: int | None = None) -> None:
        """It hears only our own user's processes, and `other_user`'s, as when root has attached to one of those."""
        self._users = (os.geteuid(), other_user)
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
                pid, uid, _ = _SENDER.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _SENDER.size))
                if uid not in self._users:  # an abstract socket has no permissions of its own
                    continue
                connection.settimeout(1)
                try:
                    # gVisor before 2025 gives us our own credentials. The sender's then come with its message.
                    data, fds, sender = _receive(connection, with_sender=pid == os.getpid())
                except OSError:
                    continue
                for fd in fds:
                    cleanup.callback(os.close, fd)
                pid, uid = sender or (pid, uid)
                if uid in self._users:
                    kind, _, text = data.decode(errors="replace").partition(" ")
                    yield Message(pid, kind, text, fds[0] if fds else None)

    def close(self) -> None:
        self._listener.close()


def _receive(connection: socket.socket, with_sender: bool) -> tuple[bytes, list[int], tuple[int, int] | None]:
    """A message, its descriptors, and if asked its sender's pid and uid, which the kernel has checked."""
    room = socket.CMSG_SPACE(_DESCRIPTOR.size)
    if with_sender:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        room += socket.CMSG_SPACE(_SENDER.size)
    data, extras, _, _ = connection.recvmsg(_MOST_BYTES, room)
    parts = {kind: content for level, kind, content in extras if level == socket.SOL_SOCKET}
    fds = [fd for (fd,) in _DESCRIPTOR.iter_unpack(parts.get(socket.SCM_RIGHTS, b""))]
    if not with_sender:
        return data, fds, None
    pid, uid, _ = _SENDER.unpack(parts[socket.SCM_CREDENTIALS]) if socket.SCM_CREDENTIALS in parts else (0, -1, -1)
    return data, fds, (pid, uid)
