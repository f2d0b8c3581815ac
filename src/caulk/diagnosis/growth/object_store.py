"""Growth that is in Ray's object store. It ends for the host where the store is full."""

from typing import NamedTuple

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap.sites import add
from caulk.record.run import IN_OBJECT_STORE


class Stored(NamedTuple):
    evidence: str
    room: int  # bytes that the store has not touched yet


def in_object_store(data: ProcessData, holder: HolderComponent) -> Stored | None:
    """What to say of a holder whose growth is mostly in the store."""
    window = data.window
    stored = [member.own("bytes") for member in holder.members if member.latest.detail.endswith(IN_OBJECT_STORE)]
    if not stored or window.change(add(*stored)) < thresholds.MIN_OBJECT_STORE_SHARE * window.change(holder.series):
        return None
    size, touched = data.record.reading_at(window.judged[-1].time).object_store or (0, 0)
    of_size = f" of {units.size(size)}" if size else ""
    return Stored(
        f"The bytes are in Ray's object store{of_size}, pinned by these references or arrays. When it is full, "
        "Ray spills to disk what is only referred to, and makes new objects wait for what is in use.",
        max(size - touched, 0),
    )
