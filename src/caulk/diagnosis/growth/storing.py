"""Who puts the memory into a holder: which line, and whose code."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from caulk.diagnosis.growth import packages
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import Stack, line_of
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import LEAK, Finding, Library, Site
from caulk.record.census import (
    ADDS,
    ATTRIBUTE,
    CALLS,
    DEFINES,
    GRAPH,
    INSIDE,
    MODULE,
    OWN,
    RECYCLED,
    SETS,
    STORAGE,
    UPDATES,
    Place,
    Store,
)


@dataclass(frozen=True)
class Storing:
    """What is known of how a holder comes by its memory."""

    site: Site | None = None  # the user's own line if there is one, and else the library's
    keeper: Library | None = None  # the package whose container it is
    owner: str | None = None  # the user's name for the object that the keeper's container is in
    is_handed_over: bool = False  # the user's code makes the items, and gives them to the keeper
    maker: Library | None = None  # the package whose objects in the user's container have made most of it
    filled: Holder | None = None  # the container or variable that the line puts the memory into

    @property
    def at_fault(self) -> Library | None:
        """The package that both makes the memory and keeps it."""
        return None if self.is_handed_over else self.keeper

    def told_in(self, finding: Finding) -> Finding:
        """The finding with these. The maker explains a buffer's size, but has no part in the user's own leak."""
        library = self.keeper or (None if finding.severity == LEAK else self.maker)
        return dataclasses.replace(finding, stored_at=self.site, library=library)


def storing_in(data: ProcessData, component: HolderComponent) -> Storing:
    return storing_of(data, component.holder, component.members, component.graph_lines + component.native_lines)


def storing_of(data: ProcessData, holder: Holder, members: Sequence[Holder], lines: Sequence[Place] = ()) -> Storing:
    """`lines` are those of the memory that belongs to the holder, though no sample ties the two together."""
    way = [holder, *paths.heaviest_below(data.window, holder, members)]
    target = _filled(data, way)
    stores = stores_of(data, target)
    growing = data.sites.heaviest_stack([target], STORAGE) if _gains_items(data, target) else ()
    making = data.sites.heaviest_stack(members, OWN, RECYCLED, GRAPH, unheld=lines)
    keeper = _keeper(data, target, stores, growing, making)
    makers = {library.package for library in packages.libraries_in(data.record.header, making)}
    is_handed_over = bool(keeper and making and keeper.package not in makers and any(place.user for place in making))
    maker = None if keeper else _maker(data, way, making)
    site = _site(data, target, stores, growing, making)
    return Storing(site, keeper, _owner(data, target), is_handed_over, maker, target)


def stores_of(data: ProcessData, holder: Holder, attribute: str = "") -> list[Store]:
    """What the last census that looked into this holder, or into that attribute of it, found in the source."""
    for census, holders in zip(reversed(data.window.moments), reversed(data.tree.by_number), strict=True):
        found = [store for store in census.stores if holders[store.node - 1] is holder and store.attribute == attribute]
        if found:
            return found
    return []


def _gains_items(data: ProcessData, holder: Holder) -> bool:
    return data.window.change(holder.own("items")) > 0


def _filled(data: ProcessData, way: list[Holder]) -> Holder:
    """The first holder on the way that gets more items or new values. A table of lists only has them."""
    changed = [link for link in way if any(store.how in (ADDS, UPDATES) for store in stores_of(data, link))]
    found = (link for link in way if _gains_items(data, link) or (link in changed and not link.latest.items))
    set_anew = (link for link in way if any(store.how == SETS for store in stores_of(data, link)))
    return next(itertools.chain(found, changed, set_anew), way[0])


def _site(data: ProcessData, target: Holder, stores: list[Store], growing: Stack, making: Stack) -> Site | None:
    """A sample of the container's own table is proof. The source is sure only where it leaves no choice."""
    sampled = line_of(growing)
    made_in = {(place.file, place.function) for place in making}
    stores = [store for store in stores if store.how != DEFINES]
    if making and _is_one_object(target):  # so nothing has replaced it since it was made
        stores = [store for store in stores if store.how != SETS or (store.file, store.function) in made_in]
    beside = [store.place for store in stores if sampled and _in_one_function(store.place, sampled)]
    only_makes_room = beside and sampled not in beside  # as `append(None)` does, before the item is put there
    if sampled and sampled.user and not only_makes_room:
        return data.builder.site(sampled, "Stored")
    written = [store for store in stores if store.user] or _calls_on_its_owner(data, target)
    if not written and sampled:
        return data.builder.site(sampled, "Stored")
    written = written or stores
    if not written:
        return None
    nearby = [store for store in written if store.place in making]
    nearby += [store for store in written if (store.file, store.function) in made_in]
    store = (nearby or written)[0]
    # A ring's one method appends until it is full, and then overwrites.
    is_a_ring = target.latest.capacity and len({(other.file, other.function) for other in written}) == 1
    is_sure = store.how in (ADDS, UPDATES) and (store.place in making or len(written) == 1 or is_a_ring)
    site = data.builder.site(store.place, "Stored")
    return site and dataclasses.replace(site, is_likely=not is_sure)


def _is_one_object(holder: Holder) -> bool:
    """Whether each census found the same object there. A graph's last tensor may get the address of the one before."""
    nodes = [node for node in holder.nodes if node]
    return len({node.address for node in nodes}) == 1 and all(node.objects == 1 and not node.carrier for node in nodes)


def _in_one_function(one: Place, other: Place) -> bool:
    return (one.file, one.function) == (other.file, other.function)


def _calls_on_its_owner(data: ProcessData, holder: Holder) -> list[Store]:
    """The user's lines that hand something to the nearest object above, or that put a new link in front of it."""
    for link in reversed(holder.lineage[:-1]):
        hows = (CALLS, UPDATES) if link.latest.items else (CALLS, UPDATES, ADDS)
        if found := [store for store in stores_of(data, link) if store.user and store.how in hows]:
            return found
    return []


def _keeper(data: ProcessData, target: Holder, stores: list[Store], growing: Stack, making: Stack) -> Library | None:
    header, root = data.record.header, target.lineage[0].latest
    is_inside_an_object = any(link.latest.edge in (ATTRIBUTE, INSIDE) for link in target.lineage[2:])
    if not (root.library or is_inside_an_object) or (growing and growing[0].user):
        return None
    if any(store.user and store.how in (ADDS, UPDATES) for store in stores):
        return None
    places = [
        *(place for place in growing if not place.user),
        *(store.place for store in stores if not store.user and store.line),
    ]
    if library := next(iter(packages.libraries_in(header, places)), None):
        return library
    owner = _owning_package(data, target)
    if owner is None and root.library and root.edge != MODULE:  # a variable of a library's running function
        return packages.library_behind(header, making)
    lines = (library for library in packages.libraries_in(header, making) if owner and library.package == owner.package)
    return next(lines, owner)


def _owning_package(data: ProcessData, holder: Holder) -> Library | None:
    """The package of the nearest object above whose class is known to be a library's, or else of the module."""
    header = data.record.header
    for link in reversed(holder.lineage):
        for store in stores_of(data, link):
            if store.user:
                return None
            if library := packages.library_at(header, store.place):
                return library
    root = holder.lineage[0].latest
    return packages.library_of_module(header, root.name) if root.library and root.edge == MODULE else None


def _owner(data: ProcessData, holder: Holder) -> str | None:
    """The deepest of the user's own variables and attributes above the holder."""
    root, *above = holder.lineage[:-1] or holder.lineage
    owner = None
    for link in above if not root.latest.library else ():
        if owner and not any(store.how == DEFINES and store.user for store in stores_of(data, link)):
            break
        owner = link if link.latest.edge in paths.NAMED else owner
    return paths.variable(owner) if owner else None


def _maker(data: ProcessData, way: list[Holder], making: Stack) -> Library | None:
    """The package that allocates into a private field of the objects that the user keeps."""
    is_private = any(link.latest.edge == ATTRIBUTE and link.latest.name.startswith("_") for link in way[1:])
    return packages.library_behind(data.record.header, making) if is_private else None
