"""A preallocated buffer that cannot fit the limit, known from its size alone, before its filling shows a trend."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.buffers import owner_of, users_name_for
from caulk.diagnosis.growth.capacity import rows_of, shape_of
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.largest import largest_holders, locate
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import NOTE


def examine(run: RunData) -> Iterator[Label]:
    for process in run.lasting(run.record.processes):
        data, censuses = run.data_of(process), run.censuses(process)
        census = data.window.judged[-1] if data else next(reversed(censuses), None)
        if census is None or (data and any(holder.bound and holder.bound.preallocated for holder in data.growers)):
            continue
        headroom = max(run.record.reading_at(census.time).headroom, thresholds.MIN_HEADROOM_BYTES)
        if sum(node.reserved for node in census.nodes) <= headroom:
            continue
        moment = run.snapshot(process, census)
        arrays = largest_holders(
            moment, thresholds.MIN_OVERFLOW_ARRAY_SHARE * headroom, lambda holder: holder.total("reserved")[0]
        )
        for owner in dict.fromkeys(owner_of(array) for array in arrays):
            size, to_come = owner.total("bytes")[0], owner.total("reserved")[0]
            if to_come <= headroom or not _is_shaped_like_a_buffer(owner):
                continue
            buffer, end = users_name_for([owner]), units.size(size + to_come)
            evidence = f"{paths.variable(buffer)} is {size / (size + to_come):.0%} full, and will take {end} when full."
            finding, alone = (
                run.builder.finding(
                    "filling", NOTE, process, [evidence], None, *locate(moment, named), size, f"{end} when full"
                )
                for named in (buffer, owner)
            )
            finding = dataclasses.replace(
                finding, fingerprint=alone.fingerprint, capacity=rows_of(owner.subtree()), is_preallocated=True
            )
            yield Label(finding).ending_in(to_come)


def _is_shaped_like_a_buffer(owner: Holder) -> bool:
    """Whether it has many long rows, or several arrays with one number of rows.

    A buffer will be written in full. A sparse table, with short rows or dimensions that are alike, may never be.
    """
    rows = rows_of(owner.subtree()) or 0
    around = owner.parent.subtree() if owner.parent and not owner.children else owner.subtree()
    shapes = [(shape, holder.latest.objects) for holder in around if (shape := shape_of(holder))]
    columns: Counter[int] = Counter()
    for shape, objects in shapes:
        columns[shape[0]] += objects
    is_long = any(
        shape[0] == rows
        and math.prod(shape[1:]) >= thresholds.MIN_ROW_ELEMENTS
        and rows >= thresholds.MIN_ROWS_TO_WIDTH_RATIO * max(shape[1:])
        for shape, _ in shapes
    )
    return is_long or (rows >= thresholds.MIN_SLOTS and columns[rows] > 1)
