"""Small slices pin large buffers."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.label import Label, label_holder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths


def examine(data: ProcessData) -> Iterator[Label]:
    for grower in data.growers:
        pinned, whole = data.window.growth(grower.figure("pinned")), data.window.growth(grower.series)
        if not pinned >= thresholds.MIN_PINNED_SHARE * whole > 0:
            continue
        if grower.bound and grower.bound.preallocated:
            continue  # one buffer that fills, seen through a view
        views = max(grower.members, key=lambda member: member.latest.pinned).latest
        name = paths.variable(grower.holder)
        if views.type.endswith("ndarray"):
            fix = f"Copy the slice before it goes into {name}, with .copy(), so that the large array can be freed."
        else:
            fix = (
                f"Copy the slice before it goes into {name}: .item() or .tolist() for a few numbers, otherwise "
                ".clone(). .detach() does not copy, and many tiny clones can fragment the heap."
            )
        evidence = (
            f"Each {paths.describe(views)} is a view that pins about "
            f"{units.size(views.pinned / max(views.objects, 1))} more of the buffer that it was cut from."
        )
        yield label_holder(data, grower, "view", fix, [evidence])
