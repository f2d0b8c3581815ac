"""The worker processes of an AsyncVectorEnv: one that dies gives an error, and none outlives close()."""

from __future__ import annotations

import contextlib
import queue
import select
from typing import Any

_POLL = 0.2  # seconds
_TIME_TO_END = 5.0
_KILLED = -9  # the exit code after SIGKILL


class _Pipe:
    """A pipe to a worker, which raises if the worker has died.

    A dead worker's pipe stays open if a process that the worker started has inherited it.
    """

    def __init__(self, pipe: Any, process: Any, number: int) -> None:
        self._pipe, self._process, self._number = pipe, process, number
        self._poller = select.poll() if hasattr(select, "poll") else None  # pipe.poll() makes a new one each time
        if self._poller:
            self._poller.register(pipe, select.POLLIN)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipe, name)

    def send(self, message: Any) -> None:
        try:
            self._pipe.send(message)
        except ConnectionError:
            raise self._death() from None

    def recv(self) -> Any:
        while not (self._poller.poll(1000 * _POLL) if self._poller else self._pipe.poll(_POLL)):
            if not self._process.is_alive() and not self._pipe.poll():
                raise self._death()
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise self._death() from None

    def _death(self) -> RuntimeError:
        self._process.join(_POLL)
        status = self._process.exitcode
        how = f"was ended by signal {-status}" if status and status < 0 else f"exited with status {status}"
        hint = " The kernel sends that when memory runs out." if status == _KILLED else ""
        return RuntimeError(f"Env worker {self._number} {how}.{hint} Close this collector, and make a new one.")


class _Errors:
    """The workers' error queue, with a timeout. A worker's error never arrives if it cannot be pickled."""

    def __init__(self, errors: Any) -> None:
        self._errors = errors

    def get(self) -> Any:
        try:
            return self._errors.get(timeout=_TIME_TO_END)
        except queue.Empty:
            raise RuntimeError("An env worker failed with an error that it could not send: see its stderr") from None


def watch(base: Any) -> None:
    if hasattr(base, "parent_pipes") and hasattr(base, "processes"):
        pairs = zip(base.parent_pipes, base.processes, strict=True)
        base.parent_pipes = [_Pipe(pipe, process, number) for number, (pipe, process) in enumerate(pairs)]
        base.error_queue = _Errors(base.error_queue)


def are_broken(base: Any) -> bool:
    """Whether the workers are gone, or in the middle of a step whose answers were partly read."""
    if not hasattr(base, "processes"):
        return False
    is_idle = getattr(getattr(base, "_state", None), "value", "default") == "default"
    return not (is_idle and all(base.parent_pipes) and all(process.is_alive() for process in base.processes))


def close(env: Any) -> None:
    """Closes the env, and leaves no worker running. Asking broken workers to close could hang, so those are ended."""
    base = env.unwrapped
    try:
        if not are_broken(base):
            env.close()
    finally:
        if hasattr(base, "processes") and not base.closed:
            _end(base)
            with contextlib.suppress(Exception):
                env.close()  # the wrappers


def _end(base: Any) -> None:
    for end in ("terminate", "kill"):
        for process in base.processes:
            getattr(process, end)()
        for process in base.processes:
            process.join(_TIME_TO_END)
    for pipe in filter(None, base.parent_pipes):
        pipe.close()
    base.closed = True
