"""Tells from a caller's bytecode whether it only wants a description, as in `buffer.observations.shape`."""

from __future__ import annotations

import dis
from types import FrameType

_DESCRIPTIONS = {"dtype", "itemsize", "nbytes", "ndim", "shape", "size"}


def only_describes(frame: FrameType, name: str) -> bool:
    """Whether `frame`, which is loading the attribute `name` now, only goes on to read its shape or the like.

    False if the bytecode does not show that.
    """
    instructions = [one for one in dis.get_instructions(frame.f_code) if one.opname != "EXTENDED_ARG"]
    for now, following in zip(instructions, instructions[1:], strict=False):
        if now.offset <= frame.f_lasti < following.offset:  # it may point into the instruction's cache
            are_loads = now.opname == following.opname == "LOAD_ATTR"
            return are_loads and now.argval == name and following.argval in _DESCRIPTIONS
    return False
