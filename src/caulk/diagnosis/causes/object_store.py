"""Growth that is in Ray's object store. It has its cause already, and ends for the host where the store is full."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import add
from caulk.record.run import IN_OBJECT_STORE


def examine(run: RunData) -> None:
    for data in run.host_data:
        for label in data.labels:
            members = label.grower.members if label.grower else []
            stored = [member.own("bytes") for member in members if member.latest.detail.endswith(IN_OBJECT_STORE)]
            if not stored or data.window.change(add(*stored)) < thresholds.MIN_OBJECT_STORE_SHARE * data.window.change(
                label.series
            ):
                continue
            size, touched = run.record.reading_at(data.window.judged[-1].time).object_store or (0, 0)
            of_size = f" of {units.size(size)}" if size else ""
            label.evidence.append(
                f"The bytes are in Ray's object store{of_size}, pinned by these references or arrays. When it is full, "
                "Ray spills to disk what is only referred to, and makes new objects wait for what is in use."
            )
            if label.kind != "filling":
                label.bytes_to_come = max(size - touched, 0)
