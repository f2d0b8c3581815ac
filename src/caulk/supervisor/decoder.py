"""Turns a probe's censuses and events into what a record holds. It writes nothing, and knows no socket."""

import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from caulk.record.census import AT_END, STORAGE, Census, Closer, Node, Place, Recursion
from caulk.record.run import Event
from caulk.record.schema import require
from caulk.supervisor import ray_census
from caulk.supervisor.events import Events, set_up_compiles
from caulk.supervisor.member import Member
from caulk.supervisor.names import Names
from caulk.supervisor.partial import complete
from caulk.supervisor.pools import digest_pools
from caulk.supervisor.repeats import find_repeats
from caulk.supervisor.source.capacities import Bounds, promised_bytes
from caulk.supervisor.source.code import Code
from caulk.supervisor.source.files import Cell, Sources, digest_of
from caulk.supervisor.source.heap import Clues, Number
from caulk.supervisor.source.recursions import RecursionMakers
from caulk.supervisor.source.spent import find_in_use, find_spent
from caulk.supervisor.source.stores import Stores
from caulk.supervisor.symbols.stacks import NativeStacks
from caulk.supervisor.tree import Tree

_SHUTDOWN = 90.0  # seconds: more than the longest gap between censuses


class Decoder:
    """Decodes the messages of one run, in order. What it learns about a process, it notes on the tree's member."""

    def __init__(self, tree: Tree, began: float, sources: Sources) -> None:
        """`began` is the run's start on the monotonic clock."""
        self.events = Events(tree)
        self.digests: dict[str, str] = {}  # of the user's files that censuses and events have named
        self._tree, self._began, self._sources = tree, began, sources
        self._names = Names(sources)
        self._native_stacks = NativeStacks()
        code = Code(sources)
        self._bounds, self._stores, self._makers = Bounds(code), Stores(code), RecursionMakers(code, sources)
        self._named_cells: set[str] = set()
        self._known_lines: set[tuple[str, int]] = set()
        self._new_lines: dict[tuple[str, int], str] = {}

    def declare_bound(self, text: str) -> None:
        """Notes a container's or a gauge's name and the name of its capacity, which a probe knows from a library."""
        name, capacity, *is_gauge = text.split()
        (self._bounds.declare_gauge if is_gauge else self._bounds.declare)(name, capacity)

    def add_cell(self, message: str) -> None:
        """Notes a notebook's cell: a line with its number and its file name, and then its text."""
        heading, _, text = message.partition("\n")
        number, _, file = heading.partition(" ")
        self._sources.add_cell(file, Cell(int(number), text))
        self._names.learn([], [file])

    def cell_numbers(self) -> dict[str, int]:
        """By file name, the latest number of each cell that censuses and events have named."""
        cells = self._sources.cells
        return {file: cells[file].number for file in self._named_cells if file in cells}

    def take_lines(self) -> dict[tuple[str, int], str]:
        """The text of the source lines that censuses and events have named since the last call."""
        lines, self._new_lines = self._new_lines, {}
        return lines

    def event(self, member: Member, text: str) -> tuple[Event, Hashable | None]:
        """The event, and its series among its process's. That is None if the event is not to be stored."""
        told = json.loads(text)
        told |= {"stack": self._names.in_stack(told["stack"]), "facts": self._names.in_facts(told.get("facts", {}))}
        event = self.events.read(member, told, told["microseconds"] / 1e6 - self._began)
        self._read_lines([event.stack, *(line[-1] for line in event.facts.get("lines", ()))])
        return event, self.events.series_of(member, event)

    def census(self, member: Member, text: bytes) -> dict[str, Any]:
        """The census as it is stored: whole, with what the source says about it, and without the program's data."""
        census = json.loads(text.decode(errors="replace"))
        self._place_in_run(member, census)
        self._read_lines(census["stacks"].values())
        nodes = [Node(*row) for row in census["nodes"]]
        require(Node, *nodes)
        running, files = [Place(*row) for row in census.pop("running")], census.pop("files")
        # Only cells whose code is seen to run: others may have been edited and run again since.
        files += sorted(self._sources.cells.keys() & {row[0] for stack in census["stacks"].values() for row in stack})
        numbers = [Number(*row) for row in census.pop("numbers")]
        growers = [
            (number, census["stacks"][str(stack)][0][0])
            for number, stack, role, *_ in census["samples"]
            if role == STORAGE and str(stack) in census["stacks"]
        ]
        clues = Clues(numbers, dict(census.pop("classes", ())), running, files, growers)
        census["nodes"], census["evictions"] = self._bounds.read(nodes, clues)
        census["stores"] = self._stores.find(nodes, clues, [Closer(*row) for row in census["closers"]])
        census["recursions"] = [self._makers.with_call(Recursion(*row), clues) for row in census.get("recursions", ())]
        self._read_lines([[store.place for store in census["stores"] if store.line]])
        self._read_lines([filter(None, (found.place, found.call)) for found in census["recursions"]])
        users = {*files, *(place.file for place in running)}
        self._read_lines([[(row.file, row.line, "", row.file in users) for row in census["evictions"]]])
        member.promised = promised_bytes(census["nodes"])
        if named := self._native_stacks.name(census.pop("unwound", ()), census.pop("objects", ())):
            census["native_blocks"] = named
        last_whole = complete(census, member.last_whole)
        census["nodes"] = list(census["nodes"])  # the last whole census stays as it was
        _charge_object_store(member, census)
        pools = census["pools"] = digest_pools(census)
        census["repeats"] = find_repeats(census.pop("rows"))
        shared, crowded = set(census.pop("shared")), set(census.pop("crowded", ()))
        spent = find_spent(nodes, pools, shared, running, files, self._sources)
        census["spent"] = [row for row in spent if row.file not in self._sources.cells]  # a later cell may read it
        census["in_use"] = find_in_use(nodes, running, self._sources)
        self._read_lines([*census["stacks"].values(), [(*spent[2:], 1) for spent in census["spent"]]])
        ray_census.name_actor(census["nodes"], member.process.role)
        require(Census, Census.from_json({**census, "nodes": (), "pools": ()}))  # one bad row spoils a whole record
        member.last_whole = last_whole
        self._names.learn(running, files)
        stored = self._names.in_census(census, crowded)
        return {key: stored[key] for key in stored if key not in ("on_devices", "device_lines")}

    def _place_in_run(self, member: Member, census: dict[str, Any]) -> None:
        """Replaces the process's own clock and counts by the whole run's."""
        totals = self._tree.totals()
        since = member.counters.own_steps - census["steps"] if self._tree.is_counted(member) else 0
        census.update(time=census.pop("microseconds") / 1e6 - self._began, steps=totals.steps - since)
        census["episodes"] = totals.episodes
        census["set_up_compiles"] = set_up_compiles(member)

    def _read_lines(self, stacks: Iterable[Iterable[Sequence[Any]]]) -> None:
        """Looks up the user's lines in these stacks. One whose file is yet to come is looked up again next time."""
        places = {(file, line) for stack in stacks for file, line, _, user in stack if user} - self._known_lines
        require(Place, *(Place(file, line, "", 1) for file, line in places))
        self._named_cells |= {file for file, _ in places if file in self._sources.cells}
        for file, line in places:
            text = self._new_lines[file, line] = self._sources.line(file, line)
            if text and file not in self.digests and file not in self._sources.cells:
                self.digests[file] = digest_of(self._sources.text(file))
            if text or not self._sources.may_come(file):
                self._known_lines.add((file, line))


def _charge_object_store(member: Member, census: dict[str, Any]) -> None:
    """Counts the bytes that the process pins in Ray's object store as its own."""
    pinned = ray_census.charge_pins(census)
    if pinned is not None:
        member.pinned, member.pinned_at = pinned, census["time"]
    elif member.pinned and census["time"] - member.pinned_at < _SHUTDOWN:
        census["trigger"] = AT_END  # Ray has taken its store away, and that is no end to a leak
    else:
        member.pinned = 0
