"""C memory where the sampler does not see malloc, as under `caulk.monitor`. It has a rate, and no line."""

from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.growth.native_owners import find_carriers
from caulk.diagnosis.heap.tree import HolderTree
from caulk.diagnosis.trends.window import CensusWindow
from caulk.record.run import ExactCounts


class Unsampled(NamedTuple):
    series: list[float]  # the change since the warm-up
    growth: float
    owner: Grower | None  # perhaps a new one


def find_unsampled(
    window: CensusWindow, tree: HolderTree, growers: list[Grower], remainder: list[float], exact: ExactCounts | None
) -> Unsampled | None:
    """The growth in C memory, by malloc's own count if a leak test has that, or else by the resident size."""
    if exact and (trend := window.rise(exact.unsized, thresholds.MIN_COUNTED_WITH_HOLDER_BYTES)):
        owner = (
            _keeper_of_graphs(window, growers)
            or next(iter(find_carriers(window, tree)), None)
            or _keeper_of_c_objects(window, growers, trend.growth)
        )
        if owner or trend.growth >= thresholds.MIN_COUNTED_BYTES:
            return Unsampled(window.changes(exact.unsized), trend.growth, owner)
    trend = window.trend(remainder, thresholds.MIN_UNSAMPLED_BYTES)
    resident = window.change([census.resident for census in window.moments])
    if not trend.is_rising or resident < thresholds.MIN_RESIDENT_SHARE * trend.growth:
        return None  # or live memory is shrinking, and the process is not
    return Unsampled(window.changes(remainder), trend.growth, _keeper_of_graphs(window, growers))


def _keeper_of_graphs(window: CensusWindow, growers: list[Grower]) -> Grower | None:
    return next((one for one in growers if window.rise(one.figure("graphs"), thresholds.MIN_KEPT_GRAPHS)), None)


def _keeper_of_c_objects(window: CensusWindow, growers: list[Grower], growth: float) -> Grower | None:
    def may_own(grower: Grower) -> bool:
        arrays = sum(window.change(member.own("objects")) for member in grower.members if member.latest.detail)
        opaque = window.change(grower.figure("opaque"))
        return opaque >= thresholds.MIN_GROWER_OBJECTS or growth <= thresholds.MAX_HIDDEN_BYTES_PER_ARRAY * arrays

    slopes = {grower: window.slope(grower.figure("bytes")) for grower in growers if may_own(grower)}
    return max((grower for grower in slopes if slopes[grower] > 0), key=slopes.__getitem__, default=None)
