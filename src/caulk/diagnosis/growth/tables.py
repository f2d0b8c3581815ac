"""Tables whose entries grow, and not their number: a dict with a list for each metric."""

from collections.abc import Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.trends.window import CensusWindow
from caulk.record.census import INDEX, ITEMS, KEY


def growing_entries(window: CensusWindow, holder: Holder, members: Sequence[Holder]) -> list[Holder]:
    """The holder's entries that get longer, if it has as many as it had when they began to. The longest come first."""
    entries = [one for one in members if one.parent is holder and one.latest.edge in (KEY, INDEX, ITEMS)]
    entries = [entry for entry in entries if window.change(entry.own("items")) > 0]
    if not entries:
        return []
    lengths, counts = add(*(entry.own("items") for entry in entries)), holder.own("items")
    early = lengths[window.start] + thresholds.TABLE_SET_UP_SHARE * window.change(lengths)
    began = next(index for index in range(window.start, len(lengths)) if lengths[index] >= early)
    if began == len(lengths) - 1 or counts[-1] > thresholds.MAX_SLOT_COUNT_CHANGE_RATIO * counts[began]:
        return []
    return sorted(entries, key=lambda entry: -length_of(entry))


def length_of(entry: Holder) -> float:
    return entry.latest.items / max(entry.latest.objects, 1)
