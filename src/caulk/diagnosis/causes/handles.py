"""Envs, processes, threads, descriptors or /dev/shm segments that are opened and never closed."""

import dataclasses

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.bounds import bound_of
from caulk.diagnosis.case import Case
from caulk.diagnosis.growers import Grower
from caulk.diagnosis.holders import Holder
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.occasions import with_occasion
from caulk.diagnosis.piles import DESCRIPTORS, ENVS, FEWEST, PROCESSES, SEGMENTS, THREADS, Pile, find_piles
from caulk.diagnosis.verdict import LEAK, Finding, Handles
from caulk.record.census import FRAME, OWN, RECYCLED, STORAGE

_NOUNS = {
    PROCESSES: "Processes",
    SEGMENTS: "Segments in /dev/shm",
    ENVS: "Unclosed envs",
    THREADS: "Threads",
    DESCRIPTORS: "Open descriptors",
}  # in the order in which one brings the others with it
_FIXES = {
    PROCESSES: "End each worker when it is done with: close() its vector env or pool, or terminate() and join() it.",
    SEGMENTS: "Call unlink() as well as close() on each segment.",
    ENVS: "Call close() on each env when it is done with, and drop it.",
    THREADS: "Make each thread end, and join() it or shutdown() its executor.",
    DESCRIPTORS: "close() each file, socket or writer when it is done with, or open it in a `with` statement.",
}


def examine(inquiry: Inquiry) -> None:
    groups: dict[object, list[Pile]] = {}
    for pile in [*find_piles(inquiry), *(pile for case in inquiry.cases for pile in _piles_of_envs(case))]:
        function = pile.line and (pile.line.file, pile.line.function)
        groups.setdefault((pile.process.number, function), []).append(pile)
    for group in sorted(groups.values(), key=lambda group: group[0].line is None):
        group.sort(key=lambda pile: list(_NOUNS).index(pile.handles.what))
        case = inquiry.case_of(group[0].process)
        keepers = _keepers(case, group) if case else []
        if not any(_ends_in_time(case, keeper, group) for keeper in keepers if case):
            inquiry.findings.append(_finding(inquiry, group, keepers))


def _piles_of_envs(case: Case) -> list[Pile]:
    piles = []
    for grower in case.growers:
        envs, window = grower.figure("envs"), case.window
        trend = window.rise(envs, FEWEST[ENVS])
        if trend and not window.is_slowing(envs) and not bound_of(window, grower, grower.series(case.lines)):
            line = case.lines.blame(grower.members, grower.native_lines)
            handles = Handles(
                ENVS, round(envs[-1]), window.per("steps", trend.slope), window.per("time", trend.slope) or 0
            )
            piles.append(Pile(window.process, handles, round(envs[window.start]), line[0] if line else None))
    return piles


def _ends_in_time(case: Case, keeper: Grower, group: list[Pile]) -> bool:
    """They are in a bounded container, and the limit has room for all that it will hold."""
    node = keeper.holder.latest
    if not node.capacity or not node.items or keeper.shares_with or not _keeps_pace(case, keeper, group[0], 0.25):
        return False
    limits = ((pile.handles.count, pile.handles.limit) for pile in group if pile.handles.what != SEGMENTS)
    return all(limit is None or count * node.capacity / node.items < limit for count, limit in limits)


def _keeps_pace(case: Case, grower: Grower, pile: Pile, tolerance: float) -> bool:
    """Each of its items comes with the same whole number of handles."""
    items = case.window.per("time", case.window.slope(grower.holder.own("items"))) or 0
    each = pile.handles.per_second / items if items > 0 else 0
    return round(each) >= 1 and abs(each - round(each)) < tolerance * round(each)


def _finding(inquiry: Inquiry, group: list[Pile], keepers: list[Grower]) -> Finding:
    main, scene = group[0], inquiry.scene
    case = inquiry.case_of(main.process)
    named = [keeper for keeper in keepers if case and _is_the_users(keeper) and not _is_a_threads_own(case, keeper)]
    keeper = max(named, key=lambda keeper: keeper.figure("handles")[-1] + keeper.figure("envs")[-1], default=None)
    path = naming.path_of(keeper.holder, _way_to_handles(keeper.holder)) if keeper else ()
    what = main.handles.what
    fix = _FIXES[what]
    if keeper and case and case.window.change(keeper.figure("closed")) > 0:
        fix = f"The envs in {naming.variable(keeper.holder)} are closed, but each keeps these until it is dropped."
    elif keeper and case and what == SEGMENTS and not keeper.figure("handles")[-1]:
        fix = "Each tensor from another process keeps its segment: .clone() it, and drop the original."
        path = naming.path_of(keeper.holder, case.below(keeper))
    elif keeper and keeper.holder.latest.type in ("list", "collections.deque"):
        fix += f" Keep only results in {naming.variable(keeper.holder)}."
    finding = scene.finding(
        "handles",
        LEAK,
        main.process,
        [_sentence(pile) for pile in group],
        f"{fix} Or make one, and reuse it." if fix.startswith(_FIXES[what]) else fix,
        scene.site(main.line, "Opened"),
        path,
        summary=f"{units.count(main.handles.count)} {what} open",
    )
    finding = dataclasses.replace(finding, handles=tuple(pile.handles for pile in group))
    if case:
        functions = {(pile.line.file, pile.line.function) for pile in group if pile.line}
        lines = [line for line in case.loose_lines if (line.file, line.function) in functions]
        has_stacks = any(pile.handles.what == THREADS for pile in group)  # which no sample stands for
        finding = case.with_rates(finding, case.absorb("handles", keepers, lines, has_stacks))
    for pile in group:
        if pile.memory and inquiry.timeline:
            size, slope = pile.memory
            finding = inquiry.timeline.with_rates(
                dataclasses.replace(finding, bytes=finding.bytes + round(size)), slope
            )
    if what == PROCESSES:
        inquiry.explains_others = "handles"
    return with_occasion(finding, case.window, case.lines, main.line, keeper) if case else finding


def _keepers(case: Case, group: list[Pile]) -> list[Grower]:
    """The growers that hold these handles, or that the threads' own frames make."""
    kinds, lines = {pile.handles.what for pile in group}, {pile.line for pile in group}

    def keeps(grower: Grower) -> bool:
        if THREADS in kinds and _is_a_threads_own(case, grower):
            return True
        if ENVS in kinds and case.window.rise(grower.figure("envs"), FEWEST[ENVS]):
            return True
        if SEGMENTS in kinds and any(member.latest.type.endswith("Tensor") for member in grower.members):
            return _keeps_pace(case, grower, group[0], 0.15)  # each shared tensor has a segment
        return kinds != {ENVS} and case.window.rise(grower.figure("handles"), 2) is not None

    found = [grower for grower in case.growers if keeps(grower)]
    sure = [grower for grower in found if lines & set(case.lines.joined(grower.members, OWN, RECYCLED, STORAGE))]
    return sure + [
        grower
        for grower in found
        if grower not in sure and (not sure or not _is_the_users(grower) or _is_a_threads_own(case, grower))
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


def _is_a_threads_own(case: Case, grower: Grower) -> bool:
    """A function's variable that there are more and more of belongs to more and more threads."""
    root, *rest = grower.holder.lineage
    if root.latest.edge != FRAME:
        return root.latest.name == "threading"
    return not rest or case.window.change(rest[0].own("objects")) >= 2


def _is_the_users(grower: Grower) -> bool:
    return bool(grower.holder.parent and not grower.holder.latest.library)


def _sentence(pile: Pile) -> str:
    handles = pile.handles
    text = f"{_NOUNS[handles.what]} went from {units.count(pile.first)} to {units.count(handles.count)}"
    if handles.limit is None or handles.seconds_left is None:
        return f"{text}."
    limit = units.size(handles.limit) if handles.what == SEGMENTS else units.count(handles.limit)
    return (
        f"{text}; the limit of {limit} ({handles.limit_source}) is about {units.duration(handles.seconds_left)} away."
    )
