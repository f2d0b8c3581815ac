"""Small slices pin large buffers."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.capacity import bound_of
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths


def examine(data: ProcessData) -> None:
    for grower in list(data.growers):
        series, pinned = grower.series(data.sites), grower.figure("pinned")
        if not data.window.growth(pinned) >= thresholds.MIN_PINNED_SHARE * data.window.growth(series) > 0:
            continue
        bound = bound_of(data.window, grower, series)
        if bound and bound.preallocated:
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
        label = data.label_grower(grower, "view", fix, [evidence])
        label.bytes_to_come = bound and bound.bytes_to_come
