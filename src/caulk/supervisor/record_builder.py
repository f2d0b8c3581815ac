"""Turns the probes' messages and the kernel's figures into the record."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import Any

from caulk.limits import Limits
from caulk.record.census import AT_END, STORAGE, Census, Node, Place
from caulk.record.run import Header, Reading
from caulk.record.soundness import require
from caulk.record.writer import Writer
from caulk.settings import settings_in
from caulk.supervisor import caps, proc, ray_census
from caulk.supervisor.counters import Counters
from caulk.supervisor.events import Events
from caulk.supervisor.gpus import Gpus
from caulk.supervisor.inbox import Message
from caulk.supervisor.launchers import rank_in
from caulk.supervisor.names import Names
from caulk.supervisor.packages import Packages
from caulk.supervisor.partial import complete
from caulk.supervisor.pools import digest_pools
from caulk.supervisor.repeats import find_repeats
from caulk.supervisor.source.capacities import promised_bytes, with_capacities
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.spent import find_in_use, find_spent
from caulk.supervisor.tree import Member, Tree

_MOST_PROBLEMS = 20
_UNLIMITED = 2**60
_FEW_PROCESSES = 64
_PEAK = 1.05  # times the samples on either side
_NEAR_CENSUS_GAP = 30.0  # seconds
_SHUTDOWN = 90.0  # seconds: more than the longest gap between censuses


class RecordBuilder:
    def __init__(
        self, writer: Writer, header: Header, tree: Tree, limits: Limits, began: float, sources: Sources | None = None
    ) -> None:
        self.header, self.tree = header, tree
        self.near_limit_at: float | None = None
        self.lost_a_worker = False  # the program ended in Ray's error for one that was killed for memory
        self.failure: str | None = None  # why the record stops early
        self._writer, self._limits, self._began = writer, limits, began
        self.events, self._sources, self._gpus = Events(tree), sources or Sources(), Gpus()
        self._packages, self._has_settings = Packages(header.packages, header.imported), False
        self._names = Names(self._sources)
        header.kill_counter = limits.kill_counter
        header.task_limit = proc.soft_limit(tree.root.process.pid, "processes")
        self._stored_lines: set[tuple[str, int]] = set()
        self._declared: set[tuple[str, str]] = set()
        self._stored_at = self._committed_at = -1.0
        self._stored_bytes = 0
        self._headroom: int | None = None
        self._highest: Reading | None = None  # since the last that was stored

    def now(self) -> float:
        return time.monotonic() - self._began

    def promised(self) -> int:
        """About how many bytes the buffers are yet to take."""
        return sum(member.promised for member in self.tree.living.values())

    def problem(self, text: str) -> None:
        if text not in self.header.problems and len(self.header.problems) < _MOST_PROBLEMS:
            self.header.problems.append(text)

    def receive(self, message: Message) -> None:
        if message.kind == "hello" and message.fd is not None:
            self.tree.adopt(message.pid, self.now(), message.text, Counters.share(message.fd))
            if len(self.tree.living) <= _FEW_PROCESSES:  # or else its first census waits for the next sample
                self._share_headroom()
            environment = proc.environment(message.pid)
            self.tree.living[message.pid].process.rank = rank_in(environment, proc.command(message.pid))
            if not self._has_settings:
                self._has_settings, self.header.settings = True, settings_in(environment)
        elif message.kind == "census" and message.fd is not None and message.pid in self.tree.living:
            census = json.loads(os.pread(message.fd, os.fstat(message.fd).st_size, 0).decode(errors="replace"))
            self._store_census(self.tree.living[message.pid], census)
        elif message.kind == "event" and message.pid in self.tree.living:
            self._store_event(self.tree.living[message.pid], json.loads(message.text))
        elif message.kind == "path":
            self._packages.add_folders(message.text.split("\n"))
        elif message.kind == "imported":
            self._packages.add_modules(message.text.split())
        elif message.kind == "bounded":
            container, capacity = message.text.split()
            self._declared.add((container, capacity))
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

    def _store_event(self, member: Member, told: dict[str, Any]) -> None:
        told |= {"stack": self._names.in_stack(told["stack"]), "facts": self._names.in_facts(told.get("facts", {}))}
        event = self.events.read(member, told, told["microseconds"] / 1e6 - self._began)
        self._store_lines([event.stack, *(line[-1] for line in event.facts.get("lines", ()))])
        if (series := self.events.series_of(member, event)) is not None:
            self._write("add_event", event, series)

    def _store_lines(self, stacks: Iterable[Iterable[Sequence[Any]]]) -> None:
        places = {(file, line) for stack in stacks for file, line, _, user in stack if user}
        require(Place, *(Place(file, line, "", 1) for file, line in places - self._stored_lines))
        for file, line in places - self._stored_lines:
            if (text := self._sources.line(file, line)) or not self._sources.may_come(file):
                self._stored_lines.add((file, line))
            self._write("add_source_line", file, line, text)

    def _store_census(self, member: Member, census: dict[str, Any]) -> None:
        totals = self.tree.totals()
        since = member.counters.own_steps - census["steps"] if self.tree.is_counted(member) else 0
        census.update(time=census.pop("microseconds") / 1e6 - self._began, steps=totals.steps - since)
        census["episodes"] = totals.episodes
        self._store_lines(census["stacks"].values())
        for _, stack, role, *_ in census["samples"]:  # the code that grows a container may be a library's ring
            if role == STORAGE and str(stack) in census["stacks"]:
                self._sources.read(census["stacks"][str(stack)][0][0])
        nodes = [Node(*row) for row in census["nodes"]]
        require(Node, *nodes)
        census["nodes"] = with_capacities(nodes, census.pop("numbers"), self._sources.rings, self._declared)
        member.promised = promised_bytes(census["nodes"])
        last_whole = complete(census, member.last_whole)
        census["nodes"] = list(census["nodes"])  # the last whole census stays as it was
        pinned = ray_census.charge_pins(census)
        if pinned is not None:
            member.pinned, member.pinned_at = pinned, census["time"]
        elif member.pinned and census["time"] - member.pinned_at < _SHUTDOWN:
            census["trigger"] = AT_END  # Ray has taken its store away, and that is no end to a leak
        else:
            member.pinned = 0
        pools = census["pools"] = digest_pools(census, member.device_lines)
        self._gpus.reported |= {pool.uuid for pool in pools if pool.uuid}
        running, shared = [Place(*row) for row in census.pop("running")], set(census.pop("shared"))
        census["repeats"] = find_repeats(census.pop("rows"))
        files, crowded = census.pop("files"), set(census.pop("crowded", ()))
        census["spent"] = find_spent(nodes, pools, shared, running, files, self._sources)
        census["in_use"] = find_in_use(nodes, running, self._sources)
        self._store_lines([*census["stacks"].values(), [(*spent[2:], 1) for spent in census["spent"]]])
        ray_census.name_actor(census["nodes"], member.process.role)
        require(Census, Census.from_json({**census, "nodes": (), "pools": ()}))  # one bad row spoils a whole record
        member.last_whole = last_whole
        self._names.learn(running, files)
        stored = self._names.in_census(census, crowded)
        self._write("add_census", member.process.number, {key: stored[key] for key in stored if key != "on_devices"})

    def take_reading(self, last: bool = False) -> Reading:
        """Looks at the tree, tells the probes how much room is left, and writes as often as the run's age warrants."""
        now = self.now()
        size = self.tree.measure(now)
        limit = self.tree.ray.tighten(self._limits.read(size))
        arrived = limit.near and (self.near_limit_at is None or now - self.near_limit_at > _NEAR_CENSUS_GAP)
        if limit.near:
            self.near_limit_at = now
        for member in self.tree.living.values():
            member.counters.near_limit = limit.near
            if arrived and member.bytes >= size / 4:  # a post-mortem needs a recent census
                member.counters.census_wanted = 1
        # A stated limit is not enforced, so a census cannot run into it.
        self._headroom = _UNLIMITED if limit.source == "--limit" else limit.headroom
        self._share_headroom()
        members = {str(member.process.number): member for member in self.tree.living.values()}
        reading = Reading(
            now,
            size,
            *limit,
            *self.tree.totals(),
            by_process={number: member.bytes + member.pinned for number, member in members.items()},
            handles={number: member.handles for number, member in members.items() if member.handles},
            inherited={number: member.inherited for number, member in members.items() if member.inherited is not None},
            mappings={number: member.mappings for number, member in members.items() if member.mappings},
            zombies=self.tree.zombies,
            shm=self._limits.shm(),
            address_space=self.tree.address_space(),
            object_store=self.tree.ray.store,
            gpus=self._gpus.read(now, {member.process.pid: number for number, member in members.items()}),
        )
        self._highest = max(self._highest or reading, reading, key=lambda seen: seen.bytes)
        if last or limit.near or now - self._stored_at >= min(now / 200, 5):
            if self._highest.bytes > _PEAK * max(self._stored_bytes, size):
                self._write("add_reading", self._highest)
            self._stored_at, self._stored_bytes, self._highest = now, size, None
            self._write("add_reading", reading)
        if last or now - self._committed_at >= (0.5 if limit.near else min(max(now / 20, 0.5), 5)):
            self._commit(now)
        return reading

    def _share_headroom(self) -> None:
        """Every probe may take a census at the same moment. Half is shared evenly, and half by size."""
        probed = [member for member in self.tree.living.values() if member.process.python]
        total = sum(member.bytes + 1 for member in probed)
        for member in probed if self._headroom is not None else ():
            share = (1 / len(probed) + (member.bytes + 1) / total) / 2
            member.counters.allow(self._headroom or 0, share, 0 if member.in_ray else member.bytes)

    def _commit(self, now: float) -> None:
        self._committed_at = self.header.seconds = now
        self.header.heartbeat = time.time() - (self.now() - now)  # nothing later than the sample is in it
        departed = self.tree.take_departed()
        for bits in {member.counters.caps for member in (*departed, *self.tree.living.values())}:
            for text in caps.told_by(bits):
                self.problem(text)
        for member in departed:
            process = member.process
            process.killed = self.tree.ray.why_killed(process.pid)
            self._write("end_process", process)
            if member.counters.out_of_descriptors:
                self.header.ran_out_of = "descriptors"
        self._write("commit", self.header, [member.process for member in self.tree.living.values()])

    def _write(self, method: str, *arguments: Any) -> None:
        """A full disk ends the record, not the run."""
        if self.failure is None:
            try:
                getattr(self._writer, method)(*arguments)
            except (sqlite3.Error, OSError) as error:
                self.failure = str(error)
