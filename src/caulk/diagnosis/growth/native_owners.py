"""Gives memory that the census cannot size, such as graphs and C++ objects, to the holders that it belongs to."""

import itertools
import re
import statistics
from collections.abc import Iterator

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.heap.sites import NO_FRAMES, AllocationSites, add, subtract
from caulk.diagnosis.heap.tree import HolderTree
from caulk.diagnosis.trends.window import CensusWindow
from caulk.record.census import GARBAGE, GRAPH, OWN, RECYCLED, STORAGE, Place

_CERTAIN = 1e12  # outweighs any count of sampled bytes


def find_carriers(window: CensusWindow, tree: HolderTree) -> list[Grower]:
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
    counts = [
        count
        for count in (root.total("opaque"), root.total("graphs"))
        if max(count) - min(count) >= thresholds.MIN_GARBAGE_COUNT_CHANGE
    ]
    for line, series in lines.unheld.items():
        for count in counts if max(series) - min(series) > thresholds.MIN_GROWER_BYTES else ():
            fell = any(
                earlier - later >= thresholds.MIN_GARBAGE_COUNT_CHANGE for earlier, later in itertools.pairwise(count)
            )
            is_theirs = line in joined or _is_named_by(lines, garbage, line, "")  # small halves may leave no sample
            if (fell or is_theirs) and statistics.correlation(count, series) > thresholds.MIN_GARBAGE_CORRELATION:
                garbage.native_lines.append(line)
                break
    return garbage


def attach_unheld(
    window: CensusWindow,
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
    window: CensusWindow, tree: HolderTree, lines: AllocationSites, growers: list[Grower], free: list[Place]
) -> None:
    keepers = [grower for grower in growers if window.rise(grower.figure("graphs"), thresholds.MIN_GROWER_OBJECTS)]
    # The graph of a custom or compiled function cannot be walked, but it was made on the same line as its result.
    graph_lines_of = {keeper: lines.joined(keeper.members, GRAPH, OWN) for keeper in keepers}
    if carriers := find_carriers(window, tree):
        # Whichever tensor the walk happened to start from, it is one chain.
        deep = [holder for holder in tree.everything() if max(holder.own("graph_nodes")) >= thresholds.DEEP_GRAPH_NODES]
        chain = {line: series for line, series in lines.joined(deep, GRAPH).items() if line in free}
        if chain and window.rise(add(*(lines.unheld[line] for line in chain)), thresholds.MIN_GROWER_BYTES):
            if keepers:  # they may be what keeps it, unless a variable's chain is never cut
                carriers = [carrier for carrier in carriers if _is_never_cut(window, carrier)]
            if not carriers:
                first = max(keepers, key=lambda keeper: keeper.figure("graphs")[-1])
                graph_lines_of[first] = {**chain, **graph_lines_of[first]}
            else:
                graph_lines_of |= {carrier: lines.joined(carrier.members, GRAPH) for carrier in carriers}
                graph_lines_of[carriers[0]] = {**dict.fromkeys(chain, [0.0]), **graph_lines_of[carriers[0]]}
                growers += carriers
    for line in list(free):
        if candidates := [grower for grower in graph_lines_of if line in graph_lines_of[grower]]:
            max(candidates, key=lambda grower: sum(graph_lines_of[grower][line])).graph_lines.append(line)
            free.remove(line)
    # Only some graphs are walked, so a minor line may have had no sample in them.
    for grower in graph_lines_of:
        functions = {(line.file, line.function) for line in grower.graph_lines}
        proven = sum(window.growth(lines.unheld[line]) for line in grower.graph_lines)
        for line in list(free):
            share = (
                thresholds.MINOR_LINE_IN_GRAPH_FUNCTION_SHARE
                if (line.file, line.function) in functions
                else thresholds.MINOR_GRAPH_LINE_SHARE
            )
            if window.growth(lines.unheld[line]) < share * proven:
                grower.graph_lines.append(line)
                free.remove(line)


def _is_never_cut(window: CensusWindow, carrier: Grower) -> bool:
    """Whether it is one tensor, whose chain has grown and was never shorter than at the census before."""
    lengths = [node.graph_nodes for node in carrier.holder.nodes if node and node.graphs == 1]
    if len(lengths) <= len(window.moments) / 2 or lengths[-1] < thresholds.UNCUT_CHAIN_GROWTH * lengths[0]:
        return False
    return all(later >= thresholds.UNCUT_CHAIN_SHARE * earlier for earlier, later in itertools.pairwise(lengths))


def attach_to_any_graph(
    window: CensusWindow, tree: HolderTree, lines: AllocationSites, growers: list[Grower], free: list[Place]
) -> None:
    """Gives a GPU's unheld growth to the holder with most graphs.

    There the census cannot follow a graph to what it has saved, and little else has no holder.
    """
    if not free or not window.rise(add(*(lines.unheld[line] for line in free)), thresholds.MIN_GROWER_BYTES):
        return
    keepers = [
        grower
        for grower in growers
        if grower.graph_lines or window.rise(grower.figure("graphs"), thresholds.MIN_GROWER_OBJECTS)
    ]
    if not keepers:
        keepers = find_carriers(window, tree)[:1]
        growers += keepers
    if keepers:
        max(keepers, key=lambda keeper: keeper.figure("graphs")[-1]).graph_lines += free
        free.clear()


def attach_rounding(window: CensusWindow, lines: AllocationSites, growers: list[Grower], free: list[Place]) -> None:
    """Gives a GPU's unheld growth to the holder that grows most, if it may be the rounding of that one's blocks.

    XLA's allocator does not tell how much was asked for, and hands out a free block of up to twice that whole.
    """
    if NO_FRAMES not in free or not growers or any(pool.rounding is not None for pool in window.moments[-1].pools):
        return
    largest = max(growers, key=lambda grower: window.growth(grower.figure("bytes")))
    if window.growth(lines.unheld[NO_FRAMES]) < thresholds.MAX_ROUNDING_RATIO * window.growth(largest.figure("bytes")):
        largest.native_lines.append(NO_FRAMES)
        free.remove(NO_FRAMES)


def _owners(
    window: CensusWindow, lines: AllocationSites, growers: list[Grower], line: Place, source: str
) -> Iterator[tuple[float, Grower]]:
    """Growers that may own this line's unheld memory, each with the strength of its evidence."""
    growth = window.growth(lines.unheld[line])
    is_more_than_one = len(set(lines.unheld[line][window.start :])) >= thresholds.MIN_DISTINCT_SIZES
    for grower in growers:
        made_here = lines.joined(grower.members, OWN, RECYCLED, STORAGE).get(line)
        joined = max(window.change(made_here), 1) if made_here else 0
        opaque = grower.figure("opaque")
        if window.rise(opaque, thresholds.MIN_GROWER_OBJECTS):
            # A few large objects may leave no sample of their small Python halves.
            if joined or _is_named_by(lines, grower, line, source) or _moves_in_step(window, lines, opaque, line):
                yield joined + _CERTAIN, grower
        elif (
            joined
            and is_more_than_one
            and growth < thresholds.MAX_UNWALKED_SHARE * window.growth(grower.figure("bytes"))
        ):
            yield joined, grower  # parts of its objects that the walk does not know


def _is_named_by(lines: AllocationSites, grower: Grower, line: Place, source: str) -> bool:
    """Whether the line stores into the grower, names its objects' type, or allocates through their package."""
    if (holder := grower.holder.latest.name) and re.search(rf"\b{re.escape(holder)}\.(append|add)\(", source):
        return True
    types = {member.latest.opaque_type for member in grower.members} - {""}
    callee = lines.callee_of(line)
    folders = set() if callee.user else set(callee.file.split("/"))
    return any(name.rpartition(".")[2] in source or name.partition(".")[0] in folders for name in types)


def _moves_in_step(window: CensusWindow, lines: AllocationSites, count: list[float], line: Place) -> bool:
    """Whether whole large blocks come with each object, or the count predicts the bytes far better than the steps."""
    blocks_each = window.change(lines.large_blocks[line]) / window.change(count)
    if (
        blocks_each > thresholds.MIN_BLOCKS_PER_OBJECT
        and abs(blocks_each - round(blocks_each)) < thresholds.BLOCK_COUNT_TOLERANCE
    ):
        return True
    series = lines.unheld[line][window.start :]
    if len(set(series)) < thresholds.MIN_DISTINCT_SIZES:
        return False
    by_count, by_axis = (1 - statistics.correlation(xs, series) ** 2 for xs in (count[window.start :], window.xs))
    return thresholds.BETTER_FIT_RATIO * by_count < by_axis


def not_in_live_blocks(window: CensusWindow, tree: HolderTree, lines: AllocationSites) -> list[float]:
    """Resident memory that is in no live block."""
    live = [*(root.total("bytes") for root in tree.roots), *lines.unheld.values(), lines.imported]
    rest = subtract([census.resident - census.minor_bytes for census in window.moments], *live)
    # Arrays that count at their full size make it negative, and their filling must not pass for its growth.
    return rest if all(census.sees_pages for census in window.judged) else [max(size, 0.0) for size in rest]
