"""Envs, processes, threads, descriptors or /dev/shm segments that are opened and never closed."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import library_advice, packages
from caulk.diagnosis.growth.component import Component, HolderComponent
from caulk.diagnosis.growth.handle_counts import (
    DESCRIPTORS,
    ENVS,
    PROCESSES,
    SEGMENTS,
    THREADS,
    HandleGrowth,
    find_handle_growth,
)
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.growth.storing import Storing, storing_in
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import LEAK, Handles, counted
from caulk.record.census import FRAME, OWN, RECYCLED, STORAGE, Place

_NOUNS = {
    PROCESSES: "Processes",
    SEGMENTS: "Shared-memory segments in /dev/shm",
    ENVS: "Unclosed envs",
    THREADS: "Threads",
    DESCRIPTORS: "Open file descriptors",
}  # in the order in which one brings the others with it
_FIXES = {
    PROCESSES: "End each worker when it is done with: close() its vector env or pool, or terminate() and join() it.",
    SEGMENTS: "Call unlink() as well as close() on each SharedMemory.",
    ENVS: "Call close() on each env when it is done with, and drop it.",
    THREADS: "Make each thread end, and join() it or shutdown() its executor.",
    DESCRIPTORS: "close() each file, socket or writer when it is done with, or open it in a `with` statement.",
}
_REUSE = "Or make one, and reuse it."
_MEANWHILE = f"make one and reuse it, or {library_advice.IN_A_WORKER}"


def examine(run: RunData) -> Iterator[Label]:
    groups: dict[object, list[HandleGrowth]] = {}
    for growth in [*find_handle_growth(run), *(growth for data in run.host_data for growth in _unclosed_envs(data))]:
        function = growth.line and (growth.line.file, growth.line.function)
        groups.setdefault((growth.process.number, function), []).append(growth)
    for group in sorted(groups.values(), key=lambda group: group[0].line is None):
        group.sort(key=lambda growth: list(_NOUNS).index(growth.handles.what))
        data = run.data_of(group[0].process)
        keepers = _keepers(data, group) if data else []
        if not any(_ends_in_time(data, keeper, group) for keeper in keepers if data):
            yield _label(run, group, keepers)


def _unclosed_envs(data: ProcessData) -> list[HandleGrowth]:
    growths = []
    for grower in data.growers:
        envs, window = grower.figure("envs"), data.window
        trend = window.rise(envs, thresholds.MIN_NEW_HANDLES[ENVS])
        if trend and not window.is_slowing(envs) and not grower.bound:
            line = data.sites.blame(grower.members, grower.native_lines)
            handles = Handles(
                ENVS, round(envs[-1]), window.per("steps", trend.slope), window.per("time", trend.slope) or 0
            )
            growths.append(HandleGrowth(data.process, handles, round(envs[window.start]), line[0] if line else None))
    return growths


def _ends_in_time(data: ProcessData, keeper: HolderComponent, group: list[HandleGrowth]) -> bool:
    """Whether the handles are in a bounded container, and the limit has room for all that it will hold."""
    node = keeper.holder.latest
    if (
        not node.capacity
        or not node.items
        or keeper.shares_with
        or not _keeps_pace(data, keeper, group[0], thresholds.HANDLES_PER_ITEM_TOLERANCE)
    ):
        return False
    limits = ((growth.handles.count, growth.handles.limit) for growth in group if growth.handles.what != SEGMENTS)
    return all(limit is None or count * node.capacity / node.items < limit for count, limit in limits)


def _keeps_pace(data: ProcessData, grower: HolderComponent, growth: HandleGrowth, tolerance: float) -> bool:
    """Whether each of the grower's items comes with the same whole number of handles."""
    items = data.window.per("time", data.window.slope(grower.holder.own("items"))) or 0
    each = growth.handles.per_second / items if items > 0 else 0
    return round(each) >= 1 and abs(each - round(each)) < tolerance * round(each)


def _label(run: RunData, group: list[HandleGrowth], keepers: list[HolderComponent]) -> Label:
    main, builder = group[0], run.builder
    data = run.data_of(main.process)
    named = [keeper for keeper in keepers if data and _is_the_users(keeper) and not _is_a_threads_own(data, keeper)]
    keeper = max(named, key=lambda keeper: keeper.figure("handles")[-1] + keeper.figure("envs")[-1], default=None)
    path = paths.path_of(keeper.holder, _way_to_handles(keeper.holder)) if keeper else ()
    what = main.handles.what
    fix = f"{_FIXES[what]} {_REUSE}"
    storing = storing_in(data, keeper) if keeper and data else Storing()
    opener = None if keeper or what == ENVS else packages.library_behind(run.record.header, _opening_stack(run, main))
    if keeper and storing.at_fault:
        fix = library_advice.for_a_librarys_holder(run.record.header, paths.variable(keeper.holder), storing)
    elif opener:
        bug = library_advice.as_a_bug(run.record.header, opener, _MEANWHILE)
        close = "close() what that line makes when it is done with"
        fix = f"{opener.package} opens these: {close}. If you do that already, {bug}"
    elif keeper and data and data.window.change(keeper.figure("closed")) > 0:
        fix = f"The envs in {paths.variable(keeper.holder)} are closed, but each keeps these until it is dropped."
    elif keeper and data and what == SEGMENTS and not keeper.figure("handles")[-1]:
        fix = "Each tensor from another process keeps its shared-memory segment: .clone() it, and drop the original."
        path = paths.path_of(keeper.holder, data.below(keeper))
    elif keeper and keeper.holder.latest.type in ("list", "collections.deque"):
        fix = f"{_FIXES[what]} Keep only results in {paths.variable(keeper.holder)}. {_REUSE}"
    finding = builder.finding(
        "handles",
        LEAK,
        main.process,
        [_sentence(growth) for growth in group],
        fix,
        builder.site(main.line, "Opened"),
        path,
        summary=f"{units.count(main.handles.count)} {counted(what)} open",
        graded_by_rate=False,
    )
    handles = tuple(growth.handles for growth in group)
    finding = dataclasses.replace(finding, handles=handles, stored_at=storing.site, library=storing.keeper or opener)
    parts: list[Component] = [*keepers, run.other_processes] if what == PROCESSES else [*keepers]
    if data:
        functions = {(growth.line.file, growth.line.function) for growth in group if growth.line}
        parts += [site for site in data.unheld if (site.line.file, site.line.function) in functions]
        if any(growth.handles.what == THREADS for growth in group):  # no sample stands for their stacks
            parts += data.outside_live_blocks(with_remainder=True)
    for growth in group:
        if growth.memory and run.window:
            size, slope = growth.memory
            finding = run.window.add_rates(dataclasses.replace(finding, bytes=finding.bytes + round(size)), slope)
    return Label(finding, data, tuple(parts), keeper, main.line, has_own_evidence=True)


def _opening_stack(run: RunData, growth: HandleGrowth) -> Sequence[Place]:
    """The commonest stack by which the line has opened handles or started processes."""
    stacks = Counter(tuple(process.origin) for process in run.record.processes)
    for census in run.censuses(growth.process)[-2:]:
        for opening in census.openings:
            stacks[tuple(census.stacks.get(opening.stack, ()))] += opening.number
    return next((stack for stack, _ in stacks.most_common() if growth.line and line_of(stack) == growth.line), ())


def _keepers(data: ProcessData, group: list[HandleGrowth]) -> list[HolderComponent]:
    """The growers that hold these handles, or that the threads' own frames make."""
    kinds, lines = {growth.handles.what for growth in group}, {growth.line for growth in group}

    def keeps(grower: HolderComponent) -> bool:
        if THREADS in kinds and _is_a_threads_own(data, grower):
            return True
        if ENVS in kinds and data.window.rise(grower.figure("envs"), thresholds.MIN_NEW_HANDLES[ENVS]):
            return True
        if SEGMENTS in kinds and any(member.latest.type.endswith("Tensor") for member in grower.members):
            # Each shared tensor has a segment.
            return _keeps_pace(data, grower, group[0], thresholds.SEGMENTS_PER_ITEM_TOLERANCE)
        return kinds != {ENVS} and data.window.rise(grower.figure("handles"), thresholds.MIN_KEPT_HANDLES) is not None

    found = [grower for grower in data.growers if keeps(grower)]
    sure = [grower for grower in found if lines & set(data.sites.joined(grower.members, OWN, RECYCLED, STORAGE))]
    return sure + [
        grower
        for grower in found
        if grower not in sure and (not sure or not _is_the_users(grower) or _is_a_threads_own(data, grower))
    ]


def _way_to_handles(holder: Holder) -> list[Holder]:
    def count(link: Holder) -> float:
        return link.total("handles")[-1] + link.total("envs")[-1]

    way: list[Holder] = []
    while not way or way[-1].latest.type in ("list", "tuple", "dict"):
        child = max(holder.children.values(), key=count, default=None)
        if child is None or not count(child):
            break
        way.append(holder := child)
    return way


def _is_a_threads_own(data: ProcessData, grower: HolderComponent) -> bool:
    """Whether the grower grows only because there are more and more threads, each with its variables."""
    root, *rest = grower.holder.lineage
    if root.latest.edge != FRAME:
        return root.latest.name == "threading"
    return not rest or data.window.change(rest[0].own("objects")) >= thresholds.MIN_KEPT_HANDLES


def _is_the_users(grower: HolderComponent) -> bool:
    return bool(grower.holder.parent and not grower.holder.latest.library)


def _sentence(growth: HandleGrowth) -> str:
    handles = growth.handles
    text = f"{_NOUNS[handles.what]} went from {units.count(growth.first)} to {units.count(handles.count)}"
    targets = f" The new ones are {' and '.join(growth.targets)}." if growth.targets else ""
    if handles.limit is None or handles.seconds_left is None:
        return f"{text}.{targets}"
    limit = units.size(handles.limit) if handles.what == SEGMENTS else units.count(handles.limit)
    left = units.duration(handles.seconds_left)
    return f"{text}; the limit of {limit} ({handles.limit_source}) is reached in about {left}.{targets}"
