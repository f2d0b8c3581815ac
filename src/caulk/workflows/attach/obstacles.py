"""What keeps the probe out of a process, each in one line with its remedy."""

import contextlib
import os
from pathlib import Path

from caulk import native

_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_YAMA_FORBIDS_ALL = 3

ENDED = "it has ended"
NO_PYTHON = "it is not CPython: name the Python process, or use a heap profiler such as heaptrack"
NO_ROOM = "this build of Python gives caulk no way in: start the program with `caulk run`"
FORBIDDEN = "it was started with remote debugging switched off: start it without that, or with `caulk run`"
IN_A_CONTAINER = (
    "it is in a container, or cannot see caulk's files: install caulk there, and run `caulk attach` inside it"
)
NO_ANSWER = (
    "its main thread has not let caulk in: it is waiting, stopped, in a long call, or in a loop that makes next to no "
    "objects. caulk gets inside once that changes; if it never does, start the program with `caulk run`"
)
_DECLINED = {
    "probed": "caulk is inside it already: see its verdict with `caulk report --live`",
    "another-caulk": "it has imported another installation of caulk: run that one's `caulk attach`",
    "importing": "it is still importing a library: attach again once it is training",
}


class Obstacle(Exception):
    """Its text is a clause about the process."""


def declined(answer: str) -> str:
    """For an answer of boot/attached.py or native/hooks/attach.c."""
    failure = answer.removeprefix("failed ")
    return _DECLINED.get(answer) or f"caulk could not start inside it ({failure:.80}): start it with `caulk run`"


def no_answer(user: int) -> str:
    return NO_ANSWER + ("" if user == os.geteuid() else f". Its user must also be able to read {native.FOLDER}")


def no_probe_for(version: str) -> str:
    if version in ("3.10", "3.11", "3.12", "3.13", "3.14"):
        return f"it runs Python {version}: install caulk for that version, in any environment, and attach with that"
    return f"it runs Python {version}, and caulk needs a standard build of 3.10 to 3.14: run the program on one"


def no_permission(user: int, yama: Path = _YAMA) -> str:
    scope = 0
    with contextlib.suppress(OSError, ValueError):
        scope = int(yama.read_text())
    if scope >= _YAMA_FORBIDS_ALL:
        return "Yama's ptrace_scope is 3, which lets nobody attach: start the program with `caulk run`"
    if os.geteuid() == 0:
        return "even root may not trace it here: give the container `--cap-add SYS_PTRACE`, or use `caulk run`"
    if user != os.geteuid():
        return "it belongs to another user: run caulk as that user, or with sudo"
    if scope:
        return f"Yama's ptrace_scope is {scope}: run caulk with sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`"
    return "it may not be traced: run caulk with sudo, or in a container that has `--cap-add SYS_PTRACE`"
