"""Turns the probes' messages and the kernel's figures into the record."""

import json
import os
import sqlite3
import time
from typing import Any

from caulk.record.census import STORAGE, Node
from caulk.record.run import Header, Sample
from caulk.record.store import Writer
from caulk.supervisor.capacities import with_capacities
from caulk.supervisor.counters import Counters
from caulk.supervisor.inbox import Message
from caulk.supervisor.limits import Limits
from caulk.supervisor.partial import complete
from caulk.supervisor.sources import Sources
from caulk.supervisor.tree import Member, Tree

_MOST_PROBLEMS = 20
_BRIEF_SHARE = 0.05  # of the run so far: the censuses of a process that lived for less are never judged


class Recorder:
    def __init__(self, writer: Writer, header: Header, tree: Tree, limits: Limits, began: float) -> None:
        self.header, self.tree = header, tree
        self.near_limit_at: float | None = None
        self.saw_memory_error = False
        self.failure: str | None = None  # why the record stops early
        self._writer, self._limits, self._began = writer, limits, began
        self._sources = Sources()
        self._stored_lines: set[tuple[str, int]] = set()
        self._declared: set[tuple[str, str]] = set()
        self._stored_at = self._committed_at = -1.0

    def now(self) -> float:
        return time.monotonic() - self._began

    def problem(self, text: str) -> None:
        if text not in self.header.problems and len(self.header.problems) < _MOST_PROBLEMS:
            self.header.problems.append(text)

    def receive(self, message: Message) -> None:
        if message.kind == "hello" and message.fd is not None:
            self.tree.adopt(message.pid, self.now(), message.text, Counters.share(message.fd))
        elif message.kind == "census" and message.fd is not None and message.pid in self.tree.living:
            census = json.loads(os.pread(message.fd, os.fstat(message.fd).st_size, 0).decode(errors="replace"))
            self._store_census(self.tree.living[message.pid], census)
        elif message.kind == "bounded":
            container, capacity = message.text.split()
            self._declared.add((container, capacity))
        elif message.kind == "problem":
            self.problem(message.text)
        elif message.kind == "out-of-memory":
            self.saw_memory_error = True

    def _store_census(self, member: Member, census: dict[str, Any]) -> None:
        totals = self.tree.totals()
        since = member.counters.own_steps - census["steps"] if self.tree.is_counted(member) else 0
        census.update(time=census.pop("microseconds") / 1e6 - self._began, steps=totals.steps - since)
        census["episodes"] = totals.episodes
        places = {(file, line) for stack in census["stacks"].values() for file, line, _, user in stack if user}
        for file, line in places - self._stored_lines:
            self._write("add_source_line", file, line, self._sources.line(file, line))
        self._stored_lines |= places
        for _, stack, role, *_ in census["samples"]:  # the code that grows a container may be a library's ring
            if role == STORAGE and str(stack) in census["stacks"]:
                self._sources.read(census["stacks"][str(stack)][0][0])
        nodes = [Node(*row) for row in census["nodes"]]
        census["nodes"] = with_capacities(nodes, census.pop("numbers"), self._sources.rings, self._declared)
        member.last_whole = complete(census, member.last_whole)
        self._write("add_census", member.process.number, census)

    def sample(self, last: bool = False) -> Sample:
        """Looks at the tree, tells the probes how much room is left, and writes as often as the run's age warrants."""
        now = self.now()
        size = self.tree.measure(now)
        limit = self._limits.read(size)
        if limit.near:
            self.near_limit_at = now
        for member in self.tree.living.values():
            member.counters.near_limit = limit.near
            # A stated limit is not enforced, so a census cannot run into it.
            member.counters.headroom = 0 if limit.source == "--limit" else max(limit.headroom, 1)
        by_process = {str(member.process.number): member.bytes for member in self.tree.living.values()}
        sample = Sample(now, size, *limit, *self.tree.totals(), by_process)
        if last or limit.near or now - self._stored_at >= min(now / 200, 5):
            self._stored_at = now
            self._write("add_sample", sample)
        if last or now - self._committed_at >= (0.5 if limit.near else min(max(now / 20, 0.5), 5)):
            self._commit(now, patience=30 if last else 0.2)
        return sample

    def _commit(self, now: float, patience: float) -> None:
        self._committed_at = self.header.seconds = now
        self.header.heartbeat = time.time()
        changed = [member.process for member in self.tree.living.values()]
        for member in self.tree.take_departed():
            process = member.process
            changed.append(process)
            if process.last_seen - process.began < _BRIEF_SHARE * now:
                self._write("drop_censuses", process.number)
        self._write("commit", self.header, changed, patience)

    def _write(self, method: str, *arguments: Any) -> None:
        """A full disk ends the record, not the run."""
        if self.failure is None:
            try:
                getattr(self._writer, method)(*arguments)
            except (sqlite3.Error, OSError) as error:
                self.failure = str(error)
