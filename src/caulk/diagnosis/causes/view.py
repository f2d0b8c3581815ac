"""Small slices pin large buffers."""

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.bounds import bound_of
from caulk.diagnosis.case import Case

_LEAST_SHARE = 0.5


def examine(case: Case) -> None:
    for grower in list(case.growers):
        series, pinned = grower.series(case.lines), grower.figure("pinned")
        if not case.window.growth(pinned) >= _LEAST_SHARE * case.window.growth(series) > 0:
            continue
        bound = bound_of(case.window, grower, series)
        if bound and bound.preallocated:
            continue  # one buffer that fills, seen through a view
        views = max(grower.members, key=lambda member: member.latest.pinned).latest
        name = naming.variable(grower.holder)
        if views.type.endswith("ndarray"):
            fix = f"Copy the slice before it goes into {name}, with .copy(), so that the large array can be freed."
        else:
            fix = (
                f"Copy the slice before it goes into {name}: .item() or .tolist() for a few numbers, otherwise "
                ".clone(). .detach() does not copy, and many tiny clones can fragment the heap."
            )
        evidence = (
            f"Each {naming.describe(views)} is a view that pins about "
            f"{units.size(views.pinned / max(views.objects, 1))} more of the buffer that it was cut from."
        )
        claim = case.claim_grower(grower, "view", fix, [evidence])
        claim.bytes_to_come = bound and bound.bytes_to_come
