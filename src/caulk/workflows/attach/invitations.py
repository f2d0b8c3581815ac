"""Brings the probe into every Python process of a tree, those that start later too, and sees them all out."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from caulk.supervisor.inbox import Inbox, Message
from caulk.supervisor.member import Member
from caulk.supervisor.tree import Tree
from caulk.workflows.attach import obstacles
from caulk.workflows.attach.entry import Entry
from caulk.workflows.attach.obstacles import Obstacle

_PATIENCE = 5.0  # seconds, before a silent process is asked again and the user is told
_MOST_SILENCES = 2  # to ask again after: each may leave a call in Python's queue
_IMPORT_WAIT, _LONGEST_IMPORT = 0.25, 30.0  # seconds
_SETTLING = 1.0  # seconds, for a new child to exec, or to greet us with the probe that it has inherited
_LEAVING_WAIT, _LEAVING_POLL = 2.0, 0.005  # seconds
_OVER = -1  # in census_wanted


class Answers(Inbox):
    """An inbox that keeps the refusals apart."""

    def __init__(self, other_user: int) -> None:
        super().__init__(other_user)
        self.refusals: dict[int, str] = {}  # by pid

    def messages(self, most: int = 256) -> Iterator[Message]:
        for message in super().messages(most):
            if message.kind == "declined":
                self.refusals[message.pid] = message.text
            else:
                yield message


@dataclass
class _Invitation:
    entry: Entry
    began: float
    due: float
    silences: int = 0
    is_importing: bool = False
    answer: str = ""  # its latest refusal


class Invitations:
    def __init__(self, tree: Tree, answers: Answers, user: int, tell: Callable[[Member, str], None]) -> None:
        """`tell` is given each process that stays without a probe, and why."""
        self._tree, self._answers, self._user, self._tell = tree, answers, user, tell
        self._open: dict[int, _Invitation] = {}  # by process number
        self._settled: set[int] = set()

    def tell_of_the_rest(self) -> None:
        """Tells of the processes that have been asked, and have no probe yet."""
        for member in self._tree.living.values():
            if not member.process.python and (invitation := self._open.get(member.process.number)):
                answer = self._answers.refusals.get(member.process.pid) or invitation.answer
                self._tell(member, obstacles.declined(answer) if answer else obstacles.no_answer(self._user))

    def advance(self, now: float) -> None:
        waiting = {member.process.number: member for member in self._tree.living.values() if not member.process.python}
        for number in self._open.keys() - waiting.keys():
            self._open.pop(number).entry.close()
        for number, member in waiting.items():
            is_new = member.process.began > _SETTLING > now - member.process.began
            if number in self._settled or is_new or member.process.pid == os.getpid():
                continue
            try:
                self._follow(member, now)
            except Obstacle as obstacle:
                if invitation := self._open.pop(number, None):
                    invitation.entry.close()
                if str(obstacle) != obstacles.ENDED:  # or it has become another program, which is asked afresh
                    self._settled.add(number)
                    self._tell(member, str(obstacle))

    def _follow(self, member: Member, now: float) -> None:
        process = member.process
        if process.number not in self._open:
            entry = Entry(process.pid, self._user, self._answers.address)
            self._open[process.number] = _Invitation(entry, now, now + _PATIENCE)
        invitation = self._open[process.number]
        if answer := self._answers.refusals.pop(process.pid, None):
            if answer != "importing" or now - invitation.began > _LONGEST_IMPORT:
                raise Obstacle(obstacles.declined(answer))
            invitation.due, invitation.is_importing, invitation.answer = now + _IMPORT_WAIT, True, answer
        if now < invitation.due:
            return
        invitation.due = now + _PATIENCE
        if invitation.is_importing:
            invitation.is_importing = False
            return invitation.entry.ask()
        invitation.silences += 1
        if invitation.silences <= _MOST_SILENCES:
            invitation.entry.ask_if_missed()
        if invitation.silences == 1:
            self._tell(member, obstacles.no_answer(self._user))

    def close(self) -> list[int]:
        """Hangs up, which is what takes the probes out. Returns the pids that are too idle to have noticed yet."""
        self._answers.close()
        while self._open:
            self._open.popitem()[1].entry.close()
        probed = [member for member in self._tree.living.values() if member.process.python]
        for member in probed:
            member.counters.census_wanted = _OVER
        pids, deadline = [member.process.pid for member in probed], time.monotonic() + _LEAVING_WAIT
        while (pids := list(filter(_has_a_probe, pids))) and time.monotonic() < deadline:
            time.sleep(_LEAVING_POLL)
        return pids


def _has_a_probe(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        return b"caulk-counters" in maps.read()
    return False
