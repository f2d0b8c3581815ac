"""The run's processes: who they are, what memory they use together, and how many steps they have taken."""

import contextlib
import time
from typing import TYPE_CHECKING, NamedTuple

from caulk.record import instruments
from caulk.record.census import Place
from caulk.record.run import DAEMON, Process
from caulk.supervisor import proc, sharing
from caulk.supervisor.counters import Counters
from caulk.supervisor.member import Member
from caulk.supervisor.ray import Ray
from caulk.supervisor.shares import Shares, walk_patience

if TYPE_CHECKING:  # a leak test keeps a tree in the user's Python, which may have no psutil, and never measures it
    import psutil

_COST_SHARE = 100  # a look that takes 10 ms is repeated after a second at the soonest
_LEAST_WORTH_MAPPING = 8e6
_MOST_ORIGINS = 256
_STALE_BYTES = 4e6  # a change in a process's resident size, after which its files' part is measured anew
_FEWEST_STEPS_TO_MATCH, _STEP_TOLERANCE = 100, 0.1  # for a vector env's count to be taken for its workers' sum


class Totals(NamedTuple):
    steps: int = 0
    episodes: int = 0
    resets: int = 0
    updates: int = 0


class Tree:
    def __init__(self, root_pid: int, only_probed: bool = False) -> None:
        """With `only_probed`, the root's descendants count only from those that have a probe, as on a shared node."""
        self._only_probed, self.ray = only_probed, Ray()
        self.living: dict[int, Member] = {}
        self._numbers = 0
        self._departed: list[Member] = []  # since take_departed() was last called
        self._past = Totals()
        self._search_due = self._mappings_due = 0.0
        self._shares = Shares()
        self._origins: dict[int, list[Place]] = {}
        self._strangers: set[int] = set()
        self.zombies = self.swapped = 0
        self.missing: set[str] = set()  # the instruments that it has needed and lacked
        self.root = self.member(root_pid, 0.0)

    def member(self, pid: int, now: float) -> Member:
        if pid not in self.living:
            self._numbers += 1
            member = self.living[pid] = Member(Process(self._numbers, pid, 0, "", now, now), None)
            member.process.origin = self._origins.pop(pid, [])
            self._identify(member)
        return self.living[pid]

    def _identify(self, member: Member) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            member.handle = psutil.Process(member.process.pid)
            member.process.parent_pid = member.handle.ppid()
            member.process.name = proc.without_arguments(member.handle.name())

    def note_origin(self, pid: int, stack: list[Place]) -> None:
        """Notes the stack that started a process. The parent tells of a child, which the tree may not have met yet."""
        if pid in self.living:
            self.living[pid].process.origin = stack
        else:
            self._origins[pid] = stack
            if len(self._origins) > _MOST_ORIGINS:
                del self._origins[next(iter(self._origins))]

    def adopt(self, pid: int, now: float, python: str, counters: Counters) -> None:
        """Notes that a probe has started. If the process had one before, it has since replaced itself with exec."""
        old = self.living.get(pid)
        if pid in self._strangers:  # and so may its children be
            self._strangers.clear()
        if old and old.process.python:
            self._retire(old)
        member = self.member(pid, now)
        member.process.python, member.counters, member.mappings = python, counters, {}
        member.process.role, member.in_ray = "", False  # a worker passes for a daemon until it has replaced itself
        member.process.is_tracker = "multiprocessing.resource_tracker" in proc.command(pid)
        if old is self.root:
            self.root = member

    def _retire(self, member: Member) -> None:
        self._note_counts(member)
        member.counters = member.counters.frozen()
        self._past = _sum([self._past, self._share(member)])
        self._departed.append(self.living.pop(member.process.pid))

    def address_space(self) -> list[int]:
        limited = [[m.address_limit, m.address_limit - m.mapped] for m in self.living.values() if m.address_limit]
        return min(limited, key=lambda figures: figures[1], default=[])

    def take_departed(self) -> list[Member]:
        departed, self._departed = self._departed, []
        return departed

    def measure(self, now: float) -> int:
        """Reads every process, and returns the tree's anonymous, shared and swapped bytes.

        File pages are left out: the kernel can drop them.
        """
        self._search(now)
        for member in list(self.living.values()):
            size = self._look_at(member)
            if size is None:
                self._retire(member)
            else:
                member.bytes, member.process.last_seen = size, now
                member.targets.follow(member.process.pid, member.handles[0], now, member.process.descriptor_targets)
                self._note_counts(member)
        self._shares.update(list(self.living.values()), now)
        self._measure_mappings(now)
        self._find_driven()
        self.ray.measure()
        in_ray = max(sum(member.shared_memory for member in self.living.values()), *self.ray.store[1:], 0)
        own = sum(max(member.bytes - member.shared, 0) for member in self.living.values())
        total = own + in_ray + self._shares.left_behind
        self.swapped = sum(member.swapped for member in self.living.values())
        if len(self.living) > 1 and not sharing.is_reported():
            self.missing.add(instruments.SHARED_PAGES)
            return min(total, sharing.most_for_others() or total)
        return total

    @staticmethod
    def _look_at(member: Member) -> int | None:
        """Counts its handles, and returns its size; None once it has ended."""
        status = proc.status(member.process.pid) if member.handle else {}
        if "VmSize" not in status and _has_ended(member):
            return None
        member.mapped = 1024 * status.get("VmSize", 0)
        member.handles = [proc.descriptors(member.process.pid), status.get("Threads", 0)]
        member.swapped, member.in_shared_memory = proc.total(status, "VmSwap") or 0, proc.total(status, "RssShmem")
        size = proc.total(status, "RssAnon", "VmSwap", *(() if member.in_ray else ("RssShmem",)))
        return _size_without_files(member, 1024 * status.get("VmRSS", 0)) if size is None else size

    def _search(self, now: float) -> None:
        import psutil

        if now < self._search_due or not self.root.handle:
            return
        began = time.thread_time()
        silent = [member for member in self.living.values() if member.counters.own_steps == member.steps_at_search]
        for member in filter(_has_ended, silent):  # its pid may be another's by now
            self._retire(member)
        with contextlib.suppress(psutil.Error):
            children = self._descendants()
            self.zombies = 0
            for child in children:
                with contextlib.suppress(psutil.Error):
                    if child.status() == psutil.STATUS_ZOMBIE:
                        self.zombies += 1
                    else:
                        self.member(child.pid, now)
        for member in [member for member in silent if member.process.pid in self.living]:
            if not self._has_lost_its_probe(member):
                continue
            self._retire(member)
            successor = self.member(member.process.pid, now)
            successor.process.origin = member.process.origin
            self.root = successor if member is self.root else self.root
        for member in self.living.values():  # a program may raise its own limit, or become another
            process = member.process
            member.steps_at_search = member.counters.own_steps
            if process.rests and process.descriptor_limit:
                continue
            member.address_limit, descriptors = proc.soft_limits(process.pid, "address space", "open files")
            process.descriptor_limit = descriptors or process.descriptor_limit
            with contextlib.suppress(psutil.Error):
                process.name = proc.without_arguments(member.handle.name()) if member.handle else ""
            if not process.python:
                self.ray.notice(process)
                member.in_ray |= process.role == DAEMON
        self._search_due = now + max(0.5, min(now / 10, 5), _COST_SHARE * (time.thread_time() - began))

    @staticmethod
    def _has_lost_its_probe(member: Member) -> bool:
        """Whether exec has taken its probe away, as in a child that subprocess forks with a preexec_fn.

        Each exec moves the stack.
        """
        if not member.process.python or (stack := proc.stack_address(member.process.pid)) == member.stack:
            return False
        member.stack = stack
        return proc.lacks_mapping(member.process.pid, "caulk-counters")

    def _descendants(self) -> "list[psutil.Process]":
        """The descendants of every member: a launcher may have ended, and left its workers to another parent."""
        import psutil

        parents = [pid for pid, member in self.living.items() if member is not self.root or not self._only_probed]
        found = []
        for pid in proc.descendants(parents, self._strangers):
            with contextlib.suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def _measure_mappings(self, now: float) -> None:
        if now < self._mappings_due:
            return
        began = time.thread_time()
        for pid, member in self.living.items():
            may_yet_greet = self.root.process.python and member.process.began == now  # as a new worker is about to
            if not (member.process.python or may_yet_greet or member.in_ray) and member.bytes >= _LEAST_WORTH_MAPPING:
                member.mappings = proc.mappings(pid)
        self._mappings_due = now + walk_patience(now) * (time.thread_time() - began)

    @staticmethod
    def _note_counts(member: Member) -> None:
        process, counters = member.process, member.counters
        process.steps, process.episodes, process.resets = counters.own_steps, counters.episodes, counters.resets
        process.updates, process.census_seconds = counters.updates, counters.census_nanoseconds / 1e9

    def _find_driven(self) -> None:
        """Marks the workers whose steps their parent counts too.

        A vector env of the user's own has workers that we do not know by name, but their steps add up to its.
        """
        for pid, parent in self.living.items():
            counted = parent.counters.manual_steps or parent.counters.vector_steps
            if counted < _FEWEST_STEPS_TO_MATCH:
                continue
            workers = [
                member
                for member in self.living.values()
                if member.process.parent_pid == pid and member.counters.own_steps and not member.counters.driven
            ]
            their_steps = sum(member.counters.own_steps for member in workers)
            if workers and abs(their_steps - counted) <= _STEP_TOLERANCE * counted:
                for member in workers:
                    member.driven = True

    @staticmethod
    def is_counted(member: Member) -> bool:
        return not (member.driven or member.counters.driven)

    def _share(self, member: Member) -> Totals:
        counters = member.counters
        if not self.is_counted(member) or (not counters.own_steps and member is not self.root):
            return Totals(updates=counters.updates)
        return Totals(counters.own_steps, counters.episodes, counters.resets, counters.updates)

    def totals(self) -> Totals:
        return _sum([self._past, *map(self._share, self.living.values())])


def _has_ended(member: Member) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        if member.handle and member.handle.is_running():
            return bool(member.handle.status() == psutil.STATUS_ZOMBIE)
    return True


def _size_without_files(member: Member, resident: int) -> int:
    """A process's size where its status gives only the total, as under gVisor. Its mappings have the parts."""
    if abs(resident - member.files_measured[0]) > _STALE_BYTES:
        own = proc.size_by_mappings(member.process.pid, with_shared_memory=not member.in_ray)
        member.files_measured = resident, max(resident - own, 0) if own else member.files_measured[1]
    return max(resident - member.files_measured[1], 0) + member.swapped


def _sum(parts: list[Totals]) -> Totals:
    return Totals(*map(sum, zip(*parts, strict=True)))
