"""Measures one process's growth in one memory into components."""

from collections.abc import Iterator

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import tables
from caulk.diagnosis.growth.capacity import bound_by_budget, bound_of
from caulk.diagnosis.growth.component import Component, HolderComponent, SiteComponent
from caulk.diagnosis.growth.finding_builder import FindingBuilder
from caulk.diagnosis.growth.growers import Grower, split_holders
from caulk.diagnosis.growth.native_owners import (
    attach_rounding,
    attach_to_any_graph,
    attach_unheld,
    garbage_of,
    not_in_live_blocks,
)
from caulk.diagnosis.growth.pool_pause import across_a_pause
from caulk.diagnosis.growth.shared_items import move_shared
from caulk.diagnosis.growth.turnover import level_replacing_lines
from caulk.diagnosis.growth.unsampled import Unsampled, find_unsampled
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import AllocationSites, add, subtract
from caulk.diagnosis.heap.tree import Holder, build_tree
from caulk.diagnosis.trends.fit import Trend
from caulk.diagnosis.trends.window import CensusWindow
from caulk.diagnosis.verdict import HOST, Link, Memory
from caulk.record.census import Eviction, Place
from caulk.record.run import Process


class ProcessData:
    """A process's censuses in one window, and the components of its memory there.

    They are `holders`, `garbage`, `unheld`, `unsampled`, `free_heap` and `remainder`. Live memory that hardly changes
    is in none.
    """

    def __init__(
        self,
        process: Process,
        window: CensusWindow,
        builder: FindingBuilder,
        memory: Memory = HOST,
        trial: tuple[int, int] | None = None,
    ) -> None:
        self.window, self.builder, self.memory, self.record = window, builder, memory, builder.record
        self.process, self.trial = process, trial
        self.tree = tree = build_tree(window.moments)
        self.sites = sites = AllocationSites(window, tree)

        if memory == HOST and self.record.header.was_attached:
            level_replacing_lines(window, tree, sites)

        split, garbage = split_holders(window, tree, sites), garbage_of(tree, sites)
        growers, taken = split.growing, garbage.native_lines if garbage else []
        loose_lines = attach_unheld(window, tree, sites, growers, taken, self.record.source_lines)
        if memory != HOST:
            attach_to_any_graph(window, tree, sites, growers, loose_lines)
            attach_rounding(window, sites, growers, loose_lines)
        move_shared(window, tree, sites, growers)
        self.not_live = not_in_live_blocks(window, tree, sites)
        unsampled = None
        if memory == HOST and not window.judged[-1].sees_malloc:
            unsampled = find_unsampled(window, tree, growers, self.not_live, self.record.exact)
            if unsampled and unsampled.owner and unsampled.owner not in growers:
                growers.append(unsampled.owner)

        self.holders = (
            *(self._holder(grower, True, unsampled) for grower in growers),
            *(self._holder(grower, False) for grower, _ in split.changing),
        )
        self.garbage = self._holder(garbage, False) if garbage else None
        attached = {line for grower in growers for line in grower.graph_lines + grower.native_lines}
        self.unheld = tuple(self._unheld(loose_lines, attached | set(taken)))
        self.unsampled = self._plain(unsampled.series) if unsampled and not unsampled.owner else None
        left = [0.0] * len(window.moments) if unsampled else window.changes(self.not_live)
        free = self._plain(self.free_part_of(left))
        self.free_heap = free if memory == HOST else across_a_pause(window, free)
        self.remainder = self._plain(subtract(left, self.free_part_of(left)))

    def _holder(self, grower: Grower, grows: bool, unsampled: Unsampled | None = None) -> HolderComponent:
        series, unsampled_bytes = grower.series(self.sites), 0.0
        if unsampled and unsampled.owner is grower:
            series, unsampled_bytes = add(series, unsampled.series), unsampled.growth
        lines = grower.graph_lines + grower.native_lines
        least = 0 if grows else thresholds.MIN_GROWER_BYTES
        kept, trend = self._measure(series, least, self.sites.lasting(series, grower.members, lines))
        bound = bound_of(self.window, grower, series) if len(series) > 1 else None
        eviction = self._eviction_of(grower.holder) or self._eviction_of_entries(grower)
        bound = bound or bound_by_budget(grower.holder, series, self._own_eviction(grower.holder))
        return HolderComponent(
            kept,
            trend,
            grower.holder,
            tuple(grower.members),
            grows,
            tuple(grower.graph_lines),
            tuple(grower.native_lines),
            unsampled_bytes,
            grower.shares_with,
            bound,
            None if bound else eviction,
        )

    def _unheld(self, growing: list[Place], attached: set[Place]) -> Iterator[SiteComponent]:
        for line, series in list(self.sites.unheld.items()):
            judged = series[self.window.start :]
            if line in growing or (line not in attached and max(judged) - min(judged) >= thresholds.MIN_SWING_BYTES):
                is_large = max(judged) >= thresholds.MIN_SWING_BYTES
                lasting = self.sites.lasting(series, (), [line]) if is_large else None
                yield SiteComponent(*self._measure(series, 0, lasting), line)

    def _plain(self, series: list[float]) -> Component:
        return Component(*self._measure(series, 0, None))

    def _measure(self, series: list[float], least: float, lasting: list[float] | None) -> tuple[list[float], Trend]:
        trend = self.window.trend(series, least, lasting)
        if trend.is_rising and trend.swing and lasting:
            return self.window.under_teeth(series, lasting), trend
        return self.window.without_set_up(series), trend

    def _eviction_of(self, holder: Holder) -> Eviction | None:
        """The code that empties this holder, or else a container that it is in."""
        return next(filter(None, map(self._own_eviction, reversed(holder.lineage))), None)

    def _own_eviction(self, holder: Holder) -> Eviction | None:
        """What the last census that had this holder knew of code that empties it."""
        index = max((index for index, node in enumerate(holder.nodes) if node), default=0)
        holders = self.tree.by_number[index]
        return next((one for one in self.window.moments[index].evictions if holders[one.node - 1] is holder), None)

    def _eviction_of_entries(self, grower: Grower) -> Eviction | None:
        """The code that empties each growing entry of a table, unless they are well past its limit."""
        entries = tables.growing_entries(self.window, grower.holder, grower.members)
        evictions = [self._own_eviction(entry) for entry in entries]
        if not entries or not all(evictions) or not (first := evictions[0]):
            return None
        is_skipped = tables.length_of(entries[0]) > thresholds.SKIPPED_EVICTION_RATIO * first.limit > 0
        return None if is_skipped else first

    @property
    def components(self) -> list[Component]:
        every = (*self.holders, self.garbage, *self.unheld, self.unsampled, self.free_heap, self.remainder)
        return [component for component in every if component]

    @property
    def growers(self) -> list[HolderComponent]:
        return [holder for holder in self.holders if holder.grows]

    def outside_live_blocks(self, with_remainder: bool = False) -> list[Component]:
        """The components in no sampled block that rise together. The remainder counts where C memory has no samples."""
        parts = [self.free_heap]
        if with_remainder or not self.window.judged[-1].sees_malloc:
            parts += filter(None, (self.remainder, self.unsampled))
        return parts if self.window.rise(add(*(part.series for part in parts)), 0) else []

    @property
    def free_bytes(self) -> list[float]:
        """What malloc and Python's own allocator hold and have not handed out, resident or not."""
        return [max(census.malloc_free, 0) + census.arena_free for census in self.window.moments]

    def free_part_of(self, changes: list[float]) -> list[float]:
        """As much of a change in memory outside live blocks as the allocators can have had free."""
        least = min(census.arena_free for census in self.window.moments)  # that figure is right but for a constant
        free = [size - least for size in self.free_bytes]
        return [min(max(change, -free[self.window.start]), most) for change, most in zip(changes, free, strict=True)]

    def below(self, component: HolderComponent) -> list[Holder]:
        """The way down from a component's holder to where most of its growth is."""
        return paths.heaviest_below(self.window, component.holder, component.members)

    def path_to(self, component: HolderComponent) -> tuple[Link, ...]:
        return paths.path_of(component.holder, self.below(component))

    def line_of(self, component: HolderComponent) -> tuple[Place, bool] | None:
        """The line behind a component's growth, and whether it only stores what another line made."""
        return self.sites.blame(component.members, component.graph_lines + component.native_lines)
