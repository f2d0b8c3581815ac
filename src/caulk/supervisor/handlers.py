"""Sends a signal to those of a run's processes that are waiting for it."""

import contextlib
import signal

import psutil

from caulk.supervisor import proc
from caulk.supervisor.member import Member
from caulk.supervisor.tree import Tree

_MEANT_TO_END = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGKILL")


def send(tree: Tree, number: signal.Signals) -> bool:
    """Signals the program, or below a shell or a launcher that has no handler, the first processes that have one.

    Their own workers are left to them. Returns False, and sends nothing, if the signal would only kill the program.
    """
    handling = {pid: member for pid, member in tree.living.items() if proc.handles_signal(pid, number)}
    targets = [member for member in handling.values() if not _is_below(member, handling, tree)]
    if not targets and (number.name in _MEANT_TO_END or proc.handles_signal(tree.root.process.pid, number) is None):
        targets = [tree.root]
    for member in targets:
        with contextlib.suppress(psutil.Error):
            if member.handle:
                member.handle.send_signal(number)
    return bool(targets)


def _is_below(member: Member, others: dict[int, Member], tree: Tree) -> bool:
    while member is not tree.root and (parent := tree.living.get(member.process.parent_pid)):
        if parent.process.pid in others:
            return True
        member = parent
    return False
