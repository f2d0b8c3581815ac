"""Turns the probes' messages and the kernel's figures into the record."""

import os
import sqlite3
import time
from collections.abc import Callable
from typing import ParamSpec

from caulk.limits import Limits
from caulk.record.run import Header, Reading
from caulk.record.writer import Writer
from caulk.settings import settings_in
from caulk.supervisor import caps, proc
from caulk.supervisor.census_requests import Bursts
from caulk.supervisor.cost import Cost
from caulk.supervisor.counters import Counters
from caulk.supervisor.decoder import Decoder
from caulk.supervisor.gpus import Gpus
from caulk.supervisor.inbox import Message
from caulk.supervisor.launchers import rank_in
from caulk.supervisor.member import Member
from caulk.supervisor.packages import Packages
from caulk.supervisor.resting import Resting
from caulk.supervisor.source.files import Sources
from caulk.supervisor.tree import Tree

_P = ParamSpec("_P")

_MOST_PROBLEMS = 20
_UNLIMITED = 2**60
_FEW_PROCESSES = 64
_PEAK = 1.05  # times the readings on either side
_NEAR_CENSUS_GAP = 30.0  # seconds
_LARGE_SHARE = 1 / 4  # of the run's memory: such a process is asked for a census near the limit
# As a run ages, it is written to less often. The gaps are in seconds.
_STORED_READINGS, _COMMITS = 200, 20  # in a stretch as long as the run so far
_SHORTEST_COMMIT_GAP, _LONGEST_GAP = 0.5, 5


class RecordBuilder:
    """Keeps one record up to date: `receive` takes a probe's message, and `take_reading` reads /proc."""

    def __init__(
        self, writer: Writer, header: Header, tree: Tree, limits: Limits, began: float, sources: Sources | None = None
    ) -> None:
        self.header, self.tree, self.limits = header, tree, limits
        self.near_limit_at: float | None = None
        self.lost_a_worker = False  # the program ended in Ray's error for one that was killed for memory
        self.failure: str | None = None  # why the record stops early
        self._writer, self._began = writer, began
        self._decoder, self._gpus = Decoder(tree, began, sources or Sources()), Gpus()
        self.refusals = self._decoder.events.refusals  # by process number: when an allocation last failed
        self._packages, self._has_settings = Packages(header.packages, header.imported), False
        header.kill_counter, header.killed_together = limits.kill_counter, limits.kills_together
        header.task_limit = proc.soft_limit(tree.root.process.pid, "processes")
        self._stored_at = self._committed_at = -1.0
        self._bursts, self._resting, self._cost = Bursts(), Resting(tree), Cost(header)
        self._stored_bytes = 0
        self._headroom: int | None = None
        self._highest: Reading | None = None  # since the last that was stored

    def now(self) -> float:
        return time.monotonic() - self._began

    def bytes_still_to_fill(self) -> int:
        """About how many bytes the buffers are yet to take."""
        return sum(member.promised for member in self.tree.living.values())

    def is_compiling(self) -> bool:
        """Whether a process is compiling functions for the first time."""
        return any(member.counters.is_compiling for member in self.tree.living.values())

    def problem(self, text: str) -> None:
        if text not in self.header.problems and len(self.header.problems) < _MOST_PROBLEMS:
            self.header.problems.append(text)

    def receive(self, message: Message) -> None:
        if message.kind == "hello" and message.fd is not None:
            self.tree.adopt(message.pid, self.now(), message.text, Counters.share(message.fd))
            environment = proc.environment(message.pid)
            self.tree.living[message.pid].process.rank = rank_in(environment, proc.command(message.pid))
            if self.header.was_started_by_caulk:
                self._resting.admit(self.tree.living[message.pid])
            # Otherwise its first census waits for the next reading.
            if len(self.tree.living) <= _FEW_PROCESSES and not self.tree.living[message.pid].process.rests:
                self._share_headroom()
            if not self._has_settings:
                self._has_settings, self.header.settings = True, settings_in(environment)
        elif message.kind == "census" and message.fd is not None and message.pid in self.tree.living:
            self._store_census(self.tree.living[message.pid], os.pread(message.fd, os.fstat(message.fd).st_size, 0))
        elif message.kind == "event" and message.pid in self.tree.living:
            self._store_event(self.tree.living[message.pid], message.text)
        elif message.kind == "path":
            self._packages.add_folders(message.text.split("\n"))
        elif message.kind == "imported":
            self._packages.add_modules(message.text.split())
        elif message.kind == "bounded":
            self._decoder.declare_bound(message.text)
        elif message.kind == "cell":
            self._decoder.add_cell(message.text)
        elif message.kind == "flush":
            self.take_reading(last=True)
        elif message.kind == "problem":
            self.problem(message.text)
        elif message.kind == "ran-out-of":
            self.header.ran_out_of = message.text
        elif message.kind == "out-of-memory" and message.text == "ray":
            self.lost_a_worker = True
        elif message.kind == "out-of-memory":
            self.header.memory_error, self.header.on_device = message.pid, message.text == "device"

    def _store_census(self, member: Member, text: bytes) -> None:
        census = self._decoder.census(member, text)
        self._gpus.note_pools(member.process.pid, census["pools"])
        self._store_lines()
        self._write(self._writer.add_census, member.process.number, census)

    def _store_event(self, member: Member, text: str) -> None:
        event, series = self._decoder.event(member, text)
        self._store_lines()
        if series is not None:
            self._write(self._writer.add_event, event, series)

    def _store_lines(self) -> None:
        for (file, line), text in self._decoder.take_lines().items():
            self._write(self._writer.add_source_line, file, line, text)

    def take_reading(self, last: bool = False) -> Reading:
        """Looks at the tree, tells the probes how much room is left, and writes as often as the run's age warrants."""
        now = self.now()
        size = self.tree.measure(now)
        limit = self.tree.ray.tighten(self.limits.read(size, self.tree.swapped))
        arrived = limit.near and (self.near_limit_at is None or now - self.near_limit_at > _NEAR_CENSUS_GAP)
        if limit.near:
            self.near_limit_at = now
        for member in self.tree.living.values():
            member.counters.near_limit = limit.near
            if arrived and member.bytes >= _LARGE_SHARE * size:  # a post-mortem needs a recent census
                member.counters.census_wanted = 1
        self._bursts.ask([member for member in self.tree.living.values() if not member.process.rests], now)
        # A stated limit is not enforced, so a census cannot run into it.
        self._headroom = _UNLIMITED if limit.source == "--limit" else limit.headroom
        self._share_headroom()
        members = {str(member.process.number): member for member in self.tree.living.values()}
        totals, numbers = self.tree.totals(), {member.process.pid: number for number, member in members.items()}
        reading = Reading(
            now,
            size,
            *limit,
            *totals,
            by_process={number: member.bytes + member.pinned for number, member in members.items()},
            handles={number: member.handles for number, member in members.items() if member.handles},
            inherited={number: member.inherited for number, member in members.items() if member.inherited is not None},
            mappings={number: member.mappings for number, member in members.items() if member.mappings},
            zombies=self.tree.zombies,
            shm=self.limits.shm(),
            address_space=self.tree.address_space(),
            object_store=self.tree.ray.store,
            gpus=self._gpus.read(now, numbers, totals.steps, totals.resets),
        )
        if self.header.was_started_by_caulk:
            self._resting.review({number for gpu in reading.gpus.values() for number in gpu["by_process"]}, now)
        self._highest = max(self._highest or reading, reading, key=lambda seen: seen.bytes)
        if last or limit.near or now - self._stored_at >= min(now / _STORED_READINGS, _LONGEST_GAP):
            if self._highest.bytes > _PEAK * max(self._stored_bytes, size):
                self._write(self._writer.add_reading, self._highest)
            self._stored_at, self._stored_bytes, self._highest = now, size, None
            self._write(self._writer.add_reading, reading)
        relaxed_gap = min(max(now / _COMMITS, _SHORTEST_COMMIT_GAP), _LONGEST_GAP)
        if last or now - self._committed_at >= (_SHORTEST_COMMIT_GAP if limit.near else relaxed_gap):
            self._commit(now)
        return reading

    def count_own_time(self) -> None:
        """Adds to the finished record the CPU time that the supervisor has taken since, as for the verdict."""
        self._cost.measure_supervisor()
        self._write(self._writer.commit, self.header, [])

    def _share_headroom(self) -> None:
        """Tells each probe how much memory its census may use.

        Every probe may take a census at the same moment. Half is shared evenly, and half by size.
        """
        probed = [member for member in self.tree.living.values() if member.process.python]
        total = sum(member.bytes + 1 for member in probed)
        for member in probed if self._headroom is not None else ():
            share = (1 / len(probed) + (member.bytes + 1) / total) / 2
            member.counters.allow(self._headroom or 0, share, 0 if member.in_ray else member.bytes)

    def _commit(self, now: float) -> None:
        self._committed_at = self.header.seconds = now
        self.header.heartbeat = time.time() - (self.now() - now)  # nothing later than the reading is in it
        self.header.cells |= self._decoder.cell_numbers()
        self.header.digests |= self._decoder.digests
        self.header.missing = sorted({*self.header.missing, *self.tree.missing})
        departed = self.tree.take_departed()
        self._cost.measure(list(self.tree.living.values()), departed, now)
        for bits in {member.counters.caps for member in (*departed, *self.tree.living.values())}:
            for text in caps.told_by(bits):
                self.problem(text)
        for member in departed:
            process = member.process
            process.killed = self.tree.ray.why_killed(process.pid)
            self._write(self._writer.end_process, process)
            if member.counters.out_of_descriptors:
                self.header.ran_out_of = "descriptors"
        self._write(self._writer.commit, self.header, [member.process for member in self.tree.living.values()])

    def _write(self, write: Callable[_P, None], *arguments: _P.args, **keywords: _P.kwargs) -> None:
        """Calls one of the writer's methods, unless one has failed. A full disk ends the record, not the run."""
        if self.failure is None:
            try:
                write(*arguments, **keywords)
            except (sqlite3.Error, OSError) as error:
                self.failure = str(error)
