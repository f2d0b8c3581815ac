"""The capacity with which a buffer would fit."""

import dataclasses

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.verdict import WASTE, Finding

_OTHER_WAYS = "store smaller items (uint8 frames, each frame once), or ask for more memory."


def rounded_down(count: float) -> int:
    """To two digits."""
    unit: int = 10 ** max(len(str(int(count))) - 2, 0)
    return int(count) // unit * unit


def too_large_for(buffers: list[Finding], headroom: int) -> dict[Finding, Finding]:
    """If these filling buffers need more than the headroom: for each that needs much of that, its finding as waste.

    The slack that comes with a buffer may be among them.
    """
    filled, to_fill = sum(buffer.bytes for buffer in buffers), sum(buffer.bytes_to_come or 0 for buffer in buffers)
    needs = {buffer: buffer.bytes_to_come or 0 for buffer in buffers if buffer.kind == "filling"}
    large = (
        buffer for buffer, need in needs.items() if need >= thresholds.MIN_OVERFLOW_SHARE * sum(needs.values()) > 0
    )
    return {buffer: _as_waste(buffer, filled, to_fill, headroom) for buffer in large if to_fill > headroom}


def _as_waste(finding: Finding, filled: int, to_fill: int, headroom: int) -> Finding:
    share = thresholds.USABLE_HEADROOM_SHARE * (filled + max(headroom, 0)) / (filled + to_fill)
    fits = rounded_down(share * finding.capacity) if finding.capacity else 0
    lower = f"from {finding.capacity:,} to {fits:,} or less" if fits else f"to {share:.0%} of what it is, or less"
    fix = (
        f"To fill up, it needs {units.size(to_fill)} more, and {units.size(max(headroom, 0))} is left. Lower the "
        f"capacity {lower}, {_OTHER_WAYS}"
    )
    return dataclasses.replace(finding, severity=WASTE, fix=fix, capacity_that_fits=fits or None)
