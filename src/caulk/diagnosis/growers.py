"""Finds the holders that keep growing, and gives them the unheld memory that the evidence says is theirs."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from caulk.diagnosis.holders import Forest, Holder
from caulk.diagnosis.lines import Lines, add, subtract
from caulk.diagnosis.window import Window
from caulk.record.census import GARBAGE, GRAPH, ITEMS, KEYS, OTHERS, OWN, RECYCLED, STORAGE, Place

_LEAST_BYTES = 16_000
_LEAST_OBJECTS = 4
_DEEP_GRAPH = 500  # nodes; as in native/graphs.c


@dataclass(eq=False)
class Grower:
    holder: Holder  # the deepest one that is itself the same objects throughout
    members: list[Holder]  # it and those below it, less any that are growers themselves
    graph_lines: list[Place] = field(default_factory=list)
    native_lines: list[Place] = field(default_factory=list)
    shares_with: str | None = None  # a bounded buffer that has its items too

    def figure(self, name: str) -> list[float]:
        return add(*(member.own(name) for member in self.members))

    def series(self, lines: Lines) -> list[float]:
        return add(self.figure("bytes"), *(lines.unheld[line] for line in self.graph_lines + self.native_lines))


def find_growers(window: Window, forest: Forest) -> list[Grower]:
    return [grower for root in forest.roots if root.latest.edge != GARBAGE for grower in _search(window, root)]


def _multiplies(window: Window, holder: Holder) -> bool:
    """Are there more and more objects at this path, as for a list's items or a linked list's links?"""
    counts = [count for count in holder.own("objects")[window.start :] if count]
    if holder.latest.edge in (ITEMS, KEYS, OTHERS):
        return not counts or counts[-1] > counts[0] or len(counts) < len(window.judged)
    return len(counts) > 1 and counts[-1] > 1.2 * counts[0] + 2


def _lasting_below(window: Window, holder: Holder, among_many: bool = False) -> Iterator[Holder]:
    """Its children that are the same objects throughout. A growing list's items may all refer to one such object."""
    for child in holder.children.values():
        identities = {(node.address, node.objects) if node else None for node in child.nodes[window.start :]}
        single = identities == {(child.latest.address, 1)}
        if single if among_many else not (holder.parent and _multiplies(window, child)):
            yield child
        else:
            yield from _lasting_below(window, child, among_many=True)


def _search(window: Window, holder: Holder) -> list[Grower]:
    total = holder.total("bytes")
    if max(total[window.start :]) < _LEAST_BYTES and not max(holder.total("opaque")) + max(holder.total("graphs")):
        return []
    found = [grower for child in _lasting_below(window, holder) for grower in _search(window, child)]
    taken = {member for grower in found for member in grower.members}
    rest = Grower(holder, [member for member in holder.subtree() if member not in taken])
    if window.rise(rest.figure("bytes"), _LEAST_BYTES) or any(
        window.rise(rest.figure(count), _LEAST_OBJECTS) for count in ("opaque", "graphs")
    ):
        found.append(rest)
    return found


def find_carriers(window: Window, forest: Forest) -> list[Grower]:
    """Tensors with ever longer chains behind them, the surest first. Nothing that the census can size grows."""
    half = len(window.judged) // 2
    votes = {holder: sum(holder.own("carrier")[-half - 1 :]) for holder in forest.everything()}
    most = max(votes.values(), default=0)
    chosen = sorted((holder for holder in votes if votes[holder] > most / 2), key=lambda holder: -votes[holder])
    return [Grower(holder, [holder]) for holder in chosen]


def garbage_of(forest: Forest, lines: Lines) -> Grower | None:
    """The garbage, with the unheld lines that rise and fall with its extension objects or its graphs."""
    root = next((root for root in forest.roots if root.latest.edge == GARBAGE), None)
    if root is None:
        return None
    garbage = Grower(root, list(root.subtree()))
    joined = lines.joined(garbage.members, OWN, RECYCLED, STORAGE, GRAPH)
    counts = [count for count in (root.total("opaque"), root.total("graphs")) if max(count) - min(count) >= 3]
    for line, series in lines.unheld.items():
        for count in counts if max(series) - min(series) > _LEAST_BYTES else ():
            fell = any(later < earlier - 2 for earlier, later in itertools.pairwise(count))
            if (fell or line in joined) and statistics.correlation(count, series) > 0.95:
                garbage.native_lines.append(line)
                break
    return garbage


def attach_unheld(
    window: Window,
    forest: Forest,
    lines: Lines,
    growers: list[Grower],
    taken: list[Place],
    source_lines: dict[tuple[str, int], str],
) -> list[Place]:
    """Hands each line of growing unheld memory to a grower, perhaps a new one. Returns the lines that remain."""
    free = [line for line, series in lines.unheld.items() if window.change(series) > 0 or window.slope(series) > 0]
    free = [line for line in free if line not in taken]
    _attach_graphs(window, forest, lines, growers, free)
    for line in list(free):
        owners = _owners(window, lines, growers, line, source_lines.get((line.file, line.line), ""))
        if owner := max(owners, key=lambda pair: pair[0], default=(0, None))[1]:
            owner.native_lines.append(line)
            free.remove(line)
    return free


def _attach_graphs(window: Window, forest: Forest, lines: Lines, growers: list[Grower], free: list[Place]) -> None:
    keepers = [grower for grower in growers if window.rise(grower.figure("graphs"), _LEAST_OBJECTS)]
    # The graph of a custom or compiled function cannot be walked, but it was made on the same line as its result.
    claims = {keeper: lines.joined(keeper.members, GRAPH, OWN) for keeper in keepers}
    if carriers := find_carriers(window, forest):
        # Whichever tensor the walk happened to start from, it is one chain.
        deep = [holder for holder in forest.everything() if max(holder.own("graph_nodes")) >= _DEEP_GRAPH]
        chain = {line: series for line, series in lines.joined(deep, GRAPH).items() if line in free}
        if chain and window.rise(add(*(lines.unheld[line] for line in chain)), _LEAST_BYTES):
            if keepers:
                first = max(keepers, key=lambda keeper: keeper.figure("graphs")[-1])
                claims[first] = {**chain, **claims[first]}
            else:
                claims = {carrier: lines.joined(carrier.members, GRAPH) for carrier in carriers}
                claims[carriers[0]] = {**dict.fromkeys(chain, [0.0]), **claims[carriers[0]]}
                growers += carriers
    for line in list(free):
        if claimants := [grower for grower in claims if line in claims[grower]]:
            max(claimants, key=lambda grower: sum(claims[grower][line])).graph_lines.append(line)
            free.remove(line)
    # Only some graphs are walked, so a minor line may have had no sample in them.
    for grower in claims:
        functions = {(line.file, line.function) for line in grower.graph_lines}
        proven = sum(window.growth(lines.unheld[line]) for line in grower.graph_lines)
        for line in list(free):
            share = 0.5 if (line.file, line.function) in functions else 0.1
            if window.growth(lines.unheld[line]) < share * proven:
                grower.graph_lines.append(line)
                free.remove(line)


def _owners(
    window: Window, lines: Lines, growers: list[Grower], line: Place, source: str
) -> Iterator[tuple[float, Grower]]:
    """Growers that may own this line's unheld memory, each with the strength of its claim."""
    growth = window.growth(lines.unheld[line])
    for grower in growers:
        made_here = lines.joined(grower.members, OWN, RECYCLED, STORAGE).get(line)
        joined = max(window.change(made_here), 1) if made_here else 0
        opaque = grower.figure("opaque")
        if window.rise(opaque, _LEAST_OBJECTS):
            # A few large objects may leave no sample of their small Python halves.
            names = {member.latest.opaque_type.rpartition(".")[2] for member in grower.members} - {""}
            blocks_each = window.change(lines.large_blocks[line]) / window.change(opaque)
            in_step = blocks_each > 0.8 and abs(blocks_each - round(blocks_each)) < 0.15
            if joined or in_step or any(name in source for name in names):
                yield joined + 1e12, grower
        elif joined and growth < 0.5 * window.growth(grower.figure("bytes")):
            yield joined, grower  # parts of its objects that the walk does not know


def remainder(window: Window, forest: Forest, lines: Lines) -> list[float]:
    """Resident memory that is in no live block."""
    live = [*(root.total("bytes") for root in forest.roots), *lines.unheld.values(), lines.imported]
    return subtract([census.resident - census.minor_bytes for census in window.censuses], *live)
