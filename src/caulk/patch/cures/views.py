"""Copies a slice as it is stored, so that the array which it was cut from can be freed."""

import contextlib
import math

from caulk.diagnosis.thresholds import MAX_PLAIN_NUMBERS
from caulk.diagnosis.verdict import HOST, Finding, KeptArrays, Verdict
from caulk.patch.files import Edit, NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program
from caulk.patch.readers import keep_plain_numbers
from caulk.patch.stores import convert, find_store

_COPYING = {"ndarray": "copy", "Tensor": "clone"}


def copy_views(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    assert finding.cure
    store, name = find_store(program, finding), finding.cure.name
    if finding.memory == HOST and all(_is_a_tiny_tensor(arrays) for arrays, _ in store.values):
        with contextlib.suppress(NoPatch):  # many tiny clones would fragment the heap
            account = f"{name} now keeps plain numbers, and not the tensors that they were cut from."
            return Mend(keep_plain_numbers(program, store), account)
    edits: list[Edit] = []
    for arrays, value in store.values:
        if arrays.type not in _COPYING:
            raise NoPatch(f"The slices are {arrays.type} objects, which caulk does not know how to copy.")
        edits += convert(program, store, value, arrays, _COPYING[arrays.type])
    return Mend(edits, f"{name} now keeps copies of its slices, and not the arrays behind them.")


def _is_a_tiny_tensor(arrays: KeptArrays) -> bool:
    return arrays.type == "Tensor" and arrays.shape is not None and math.prod(arrays.shape) <= MAX_PLAIN_NUMBERS
