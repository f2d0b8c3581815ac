"""Gives memory that the census cannot size, such as graphs and C++ objects, to the holders that it belongs to."""

import itertools
import re
import statistics
from collections.abc import Iterator

from caulk.diagnosis.growth.growers import LEAST_BYTES, LEAST_OBJECTS, Grower
from caulk.diagnosis.heap.sites import AllocationSites, add, subtract
from caulk.diagnosis.heap.tree import HolderTree
from caulk.diagnosis.trends.window import Window
from caulk.record.census import GARBAGE, GRAPH, OWN, RECYCLED, STORAGE, Place

_DEEP_GRAPH = 500  # nodes; as in native/census/graphs.c


def find_carriers(window: Window, tree: HolderTree) -> list[Grower]:
    """Tensors with ever longer chains behind them, the surest first. Nothing that the census can size grows."""
    half = len(window.judged) // 2
    votes = {holder: sum(holder.own("carrier")[-half - 1 :]) for holder in tree.everything()}
    most = max(votes.values(), default=0)
    chosen = sorted((holder for holder in votes if votes[holder] > most / 2), key=lambda holder: -votes[holder])
    return [Grower(holder, [holder]) for holder in chosen]


def garbage_of(tree: HolderTree, lines: AllocationSites) -> Grower | None:
    """The garbage, with the unheld lines that rise and fall with its extension objects or its graphs."""
    root = next((root for root in tree.roots if root.latest.edge == GARBAGE), None)
    if root is None:
        return None
    garbage = Grower(root, list(root.subtree()))
    joined = lines.joined(garbage.members, OWN, RECYCLED, STORAGE, GRAPH)
    counts = [count for count in (root.total("opaque"), root.total("graphs")) if max(count) - min(count) >= 3]
    for line, series in lines.unheld.items():
        for count in counts if max(series) - min(series) > LEAST_BYTES else ():
            fell = any(later < earlier - 2 for earlier, later in itertools.pairwise(count))
            is_theirs = line in joined or _is_named_by(lines, garbage, line, "")  # small halves may leave no sample
            if (fell or is_theirs) and statistics.correlation(count, series) > 0.95:
                garbage.native_lines.append(line)
                break
    return garbage


def attach_unheld(
    window: Window,
    tree: HolderTree,
    lines: AllocationSites,
    growers: list[Grower],
    taken: list[Place],
    source_lines: dict[tuple[str, int], str],
) -> list[Place]:
    """Hands each line of growing unheld memory to a grower, perhaps a new one. Returns the lines that remain."""
    free = [line for line, series in lines.unheld.items() if window.change(series) > 0 or window.slope(series) > 0]
    free = [line for line in free if line not in taken]
    _attach_graphs(window, tree, lines, growers, free)
    for line in list(free):
        owners = _owners(window, lines, growers, line, source_lines.get((line.file, line.line), ""))
        if owner := max(owners, key=lambda pair: pair[0], default=(0, None))[1]:
            owner.native_lines.append(line)
            free.remove(line)
    return free


def _attach_graphs(
    window: Window, tree: HolderTree, lines: AllocationSites, growers: list[Grower], free: list[Place]
) -> None:
    keepers = [grower for grower in growers if window.rise(grower.figure("graphs"), LEAST_OBJECTS)]
    # The graph of a custom or compiled function cannot be walked, but it was made on the same line as its result.
    labels = {keeper: lines.joined(keeper.members, GRAPH, OWN) for keeper in keepers}
    if carriers := find_carriers(window, tree):
        # Whichever tensor the walk happened to start from, it is one chain.
        deep = [holder for holder in tree.everything() if max(holder.own("graph_nodes")) >= _DEEP_GRAPH]
        chain = {line: series for line, series in lines.joined(deep, GRAPH).items() if line in free}
        if chain and window.rise(add(*(lines.unheld[line] for line in chain)), LEAST_BYTES):
            if keepers:
                first = max(keepers, key=lambda keeper: keeper.figure("graphs")[-1])
                labels[first] = {**chain, **labels[first]}
            else:
                labels = {carrier: lines.joined(carrier.members, GRAPH) for carrier in carriers}
                labels[carriers[0]] = {**dict.fromkeys(chain, [0.0]), **labels[carriers[0]]}
                growers += carriers
    for line in list(free):
        if claimants := [grower for grower in labels if line in labels[grower]]:
            max(claimants, key=lambda grower: sum(labels[grower][line])).graph_lines.append(line)
            free.remove(line)
    # Only some graphs are walked, so a minor line may have had no sample in them.
    for grower in labels:
        functions = {(line.file, line.function) for line in grower.graph_lines}
        proven = sum(window.growth(lines.unheld[line]) for line in grower.graph_lines)
        for line in list(free):
            share = 0.5 if (line.file, line.function) in functions else 0.1
            if window.growth(lines.unheld[line]) < share * proven:
                grower.graph_lines.append(line)
                free.remove(line)


def attach_to_any_graph(
    window: Window, tree: HolderTree, lines: AllocationSites, growers: list[Grower], free: list[Place]
) -> None:
    """For a GPU, where the census cannot follow a graph to what it has saved, and little else has no holder."""
    if not free or not window.rise(add(*(lines.unheld[line] for line in free)), LEAST_BYTES):
        return
    keepers = [
        grower for grower in growers if grower.graph_lines or window.rise(grower.figure("graphs"), LEAST_OBJECTS)
    ]
    if not keepers:
        keepers = find_carriers(window, tree)[:1]
        growers += keepers
    if keepers:
        max(keepers, key=lambda keeper: keeper.figure("graphs")[-1]).graph_lines += free
        free.clear()


def _owners(
    window: Window, lines: AllocationSites, growers: list[Grower], line: Place, source: str
) -> Iterator[tuple[float, Grower]]:
    """Growers that may own this line's unheld memory, each with the strength of its claim."""
    growth = window.growth(lines.unheld[line])
    is_more_than_one = len(set(lines.unheld[line][window.start :])) > 2  # one stray sample may weigh half a megabyte
    for grower in growers:
        made_here = lines.joined(grower.members, OWN, RECYCLED, STORAGE).get(line)
        joined = max(window.change(made_here), 1) if made_here else 0
        opaque = grower.figure("opaque")
        if window.rise(opaque, LEAST_OBJECTS):
            # A few large objects may leave no sample of their small Python halves.
            if joined or _is_named_by(lines, grower, line, source) or _moves_in_step(window, lines, opaque, line):
                yield joined + 1e12, grower
        elif joined and is_more_than_one and growth < 0.5 * window.growth(grower.figure("bytes")):
            yield joined, grower  # parts of its objects that the walk does not know


def _is_named_by(lines: AllocationSites, grower: Grower, line: Place, source: str) -> bool:
    """The line stores into their holder, names their type, or allocates through a file of their package's."""
    if (holder := grower.holder.latest.name) and re.search(rf"\b{re.escape(holder)}\.(append|add)\(", source):
        return True
    types = {member.latest.opaque_type for member in grower.members} - {""}
    callee = max(lines.callees[line], key=lines.callees[line].__getitem__, default=line)
    folders = set() if callee.user else set(callee.file.split("/"))
    return any(name.rpartition(".")[2] in source or name.partition(".")[0] in folders for name in types)


def _moves_in_step(window: Window, lines: AllocationSites, count: list[float], line: Place) -> bool:
    """Whole large blocks come with each object, or the count predicts the bytes much better than the steps do."""
    blocks_each = window.change(lines.large_blocks[line]) / window.change(count)
    if blocks_each > 0.8 and abs(blocks_each - round(blocks_each)) < 0.15:
        return True
    series = lines.unheld[line][window.start :]
    if len(set(series)) < 3:
        return False
    by_count, by_axis = (1 - statistics.correlation(xs, series) ** 2 for xs in (count[window.start :], window.xs))
    return by_count < by_axis / 4


def remainder(window: Window, tree: HolderTree, lines: AllocationSites) -> list[float]:
    """Resident memory that is in no live block."""
    live = [*(root.total("bytes") for root in tree.roots), *lines.unheld.values(), lines.imported]
    return subtract([census.resident - census.minor_bytes for census in window.censuses], *live)
