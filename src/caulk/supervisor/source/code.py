"""The part of a run's code that has been read: the user's modules, and the classes whose containers have grown."""

import contextlib
from collections.abc import Iterable, Iterator

from caulk.record.census import Node
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.heap import ITEM_EDGES, Clues, Heap, paths_of, weights_of
from caulk.supervisor.source.outline import Change, Function, Outline, outline_of
from caulk.supervisor.source.program import PLAIN_BASES, Program
from caulk.supervisor.source.routes import Route, Routes
from caulk.supervisor.source.terms import FIELD, class_of

_MOST_USER_SOURCE = 1_000_000  # characters of imported modules that are read before any stack names them
_MOST_SOURCE_AT_ONCE = 200_000  # of those, at one census
_MOST_CLASS_FILES = 60
_FEWEST_LENGTHS = 3  # a container that has had only two may have been seen in its set-up
_MOST_CONTAINERS = 50_000  # whose lengths are remembered
_BYTES_PER_NUMBER, _SMALLEST_TABLE = 48, 256  # in a list; an array or a tensor takes more, wherever its data is
_SLIGHT_BYTES = 100_000  # well below the least that a finding has


class Code:
    """What it learns from a file is kept for later censuses."""

    def __init__(self, sources: Sources) -> None:
        self.program = Program()
        self._sources = sources
        self._outlines: dict[str, Outline] = {}
        self._routes = Routes(self.program)
        self._sizes: dict[str, int] = {}  # of the user's modules; 0 for one that has not been read
        self._class_files: set[str] = set()
        self._lengths: dict[tuple[int, int], set[int]] = {}  # the first few of each container, by its path and count

    @property
    def files_read(self) -> int:
        return len(self._outlines)

    def is_users(self, file: str) -> bool:
        return file in self._sizes

    @property
    def users_functions(self) -> list[Function]:
        return [function for function in self.program.functions if self.is_users(function.file)]

    def read(self, nodes: list[Node], containers: list[int], clues: Clues) -> None:
        """Reads the user's modules, and the libraries' code that owns or enlarges a container that has changed."""
        room = min(_MOST_SOURCE_AT_ONCE, _MOST_USER_SOURCE - sum(self._sizes.values()))
        for file in (*(place.file for place in clues.running), *clues.files):
            if not self._sizes.setdefault(file, 0) and room > 0:
                self._sizes[file] = len(self._sources.text(file))
                room -= self._sizes[file]
                self._sources.read(file)
        changed = list(self._changed(nodes, containers))
        for number in changed:
            self.read_later(clues.classes.get(nodes[number - 1].parent, ()))
        for file in (*self._class_files, *(file for number, file in clues.growers if number in changed)):
            self._sources.read(file)
        if len(self._outlines) < len(self._sources.trees):
            self._outline_new_files()

    def _changed(self, nodes: list[Node], containers: list[int]) -> Iterator[int]:
        """The containers whose length keeps changing, other than short lists of numbers, which need no bound yet."""
        if len(self._lengths) > _MOST_CONTAINERS:
            self._lengths.clear()
        paths, weights = paths_of(nodes), weights_of(nodes)
        for number in containers:
            node = nodes[number - 1]
            is_slight = weights[number] < min(_BYTES_PER_NUMBER * node.items + _SMALLEST_TABLE, _SLIGHT_BYTES)
            lengths = self._lengths.setdefault((paths[number], node.objects), set())
            if len(lengths) < _FEWEST_LENGTHS:
                lengths.add(node.items)
            if len(lengths) == _FEWEST_LENGTHS and not is_slight:
                yield number

    def read_later(self, classes: Iterable[tuple[str, str]]) -> None:
        """Notes the files of these classes, each given by its name and its file."""
        if len(self._class_files) < _MOST_CLASS_FILES:
            self._class_files |= {file for name, file in classes if file.endswith(".py") and name not in PLAIN_BASES}

    def _outline_new_files(self) -> None:
        for file in sorted(self._sources.trees.keys() - self._outlines.keys()):
            self._outlines[file] = Outline()
            with contextlib.suppress(RecursionError):
                self._outlines[file] = outline_of(self._sources.trees[file], file)
        with contextlib.suppress(RecursionError):
            users = [outline for file, outline in self._outlines.items() if self.is_users(file)]
            libraries = [outline for file, outline in self._outlines.items() if not self.is_users(file)]
            program = Program(users, libraries)
            self.program, self._routes = program, Routes(program)

    def changes_to(self, heap: Heap, number: int) -> Iterator[tuple[Function, Change]]:
        """The changes that may be to the node's containers, by their name and their class."""
        named = next(above for above in heap.lineage(number) if heap.node(above).edge not in ITEM_EDGES)
        for name in sorted({heap.node(named).name, *heap.classes(named)}):
            yield from (found for found in self._routes.changes(name) if _may_change(found[1], heap, number))

    def routes_to(self, heap: Heap, number: int) -> Iterator[list[Route]]:
        """For each of those changes, the routes by which it is to them."""
        for function, change in self.changes_to(heap, number):
            routes = self._routes.to(function, change)
            yield [route for route in routes if heap.is_at(route.change.container, number, not change.rebinds)]


def _may_change(change: Change, heap: Heap, number: int) -> bool:
    """False if the change is plainly to another class's attribute, or is made by a method that the class overrides."""
    if change.container.kind == FIELD and (owner := class_of(change.container.parts[0])):
        is_shared = heap.program.given_to_constructor(change.container)
        if not is_shared and owner not in heap.classes(heap.node(number).parent):
            return False
    return not any(heap.program.method(owner, change.method) for owner in heap.classes(number))
