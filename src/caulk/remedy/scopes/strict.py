"""For a strict scope: the arrays' memory that is there at its end, and was not at its start."""

import weakref
from typing import Any

from caulk.diagnosis.heap import retainers
from caulk.remedy import arrays, holders
from caulk.remedy.holders import HolderPath
from caulk.remedy.scopes import ownership, survivors
from caulk.remedy.scopes.openings import Opening


class Baseline:
    def __init__(self) -> None:
        self._memories: dict[int, weakref.ref[Any]] = {}
        for _, array, _, _ in holders.seek(with_arrays=True)[0]:
            for user in filter(arrays.is_array, (array, arrays.gradient_of(array))):
                memory = arrays.memory_of(user)
                self._memories[id(memory)] = weakref.ref(memory)

    def check(self, kept: list[Any], above: list[dict[int, Any]], opening: Opening) -> None:
        if paths := self._new_paths(kept, above):  # in a call of its own, so that the error's traceback holds no array
            raise RuntimeError(
                f"{survivors.listed(paths, f'made in the strict scope at {opening.file}:{opening.line}')}\n"
                "Pass each to keep(), or drop it before the scope ends."
            )

    def _new_paths(self, kept: list[Any], above: list[dict[int, Any]]) -> list[HolderPath]:
        allowed = [*kept, *(thing for owned in above for thing in owned.values())]
        known = [arrays.memory_of(leaf) for leaf in ownership.reachable(allowed).values() if arrays.is_array(leaf)]
        known += [memory for reference in self._memories.values() if (memory := reference()) is not None]
        seen = {id(memory): memory for memory in known}
        hits, tree = holders.seek(shut=list(map(id, allowed)), with_arrays=True, this_thread=True)
        paths = []
        for _, array, node, _ in hits:
            memory = arrays.memory_of(array)
            if id(memory) not in seen and not _is_borrowed(memory, known):
                seen[id(memory)] = memory
                paths.append(HolderPath(arrays.describe(array), (retainers.chain_to(node, tree, False),)))
        return paths


def _is_borrowed(memory: Any, known: list[Any]) -> bool:
    """Whether the memory has no bytes of its own: it is empty, deleted or released, or it wraps older memory."""
    if arrays.is_ndarray(memory):
        return not memory.size or not (memory.flags.owndata or type(memory.base) is bytes)
    if arrays.is_jax_array(memory):
        return bool(memory.is_deleted() or not memory.size)
    if arrays.is_tensor(memory):
        return False
    if not memory.nbytes() or memory.device.type == "meta":
        return True
    start = None if memory.resizable() else memory.data_ptr()  # torch.from_numpy
    return start is not None and any(
        0 <= start - old.__array_interface__["data"][0] < old.nbytes for old in filter(arrays.is_ndarray, known)
    )
