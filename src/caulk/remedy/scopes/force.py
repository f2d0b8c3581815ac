"""Takes memory back from under stray references, where every later use raises.

A NumPy array has no such state, so it is never touched. Nor is a tensor emptied in place: with its storage resized to
nothing it crashes, and after set_() it sums to zero.
"""

import functools
import sys
from collections import Counter
from typing import Any

from caulk.remedy import arrays
from caulk.remedy.holders import Trace

_MESSAGE = "this tensor was released by caulk.scope(force=True): keep() it, or clone() it, before the scope ends"


hooks_entered = 0
_counts_hooks = False


def count_hooks() -> int:
    """How often the program has entered saved-tensor hooks, from the first call on.

    Under such hooks (save_on_cpu, checkpoint) a graph may keep a tensor in a way that no count shows.
    """
    global _counts_hooks
    if not _counts_hooks and (graph := sys.modules.get("torch.autograd.graph")):
        _counts_hooks, enter = True, graph.saved_tensors_hooks.__enter__

        @functools.wraps(enter)
        def counted(hooks: Any) -> Any:
            global hooks_entered
            hooks_entered += 1
            return enter(hooks)

        graph.saved_tensors_hooks.__enter__ = counted
    return hooks_entered


def _hooks_are_on() -> bool:
    top = getattr(sys.modules["torch"]._C._autograd, "_top_saved_tensors_default_hooks", None)
    return top is not None and top(True) is not None


def take_back(traces: list[Trace], tensors_too: bool) -> list[Trace]:
    """Frees the memory of the traced arrays where that is safe, and returns the traces that it left alone."""
    living = [thing for trace in traces if trace.reference and (thing := trace.reference()) is not None]
    taken = _delete_jax_arrays(list(filter(arrays.is_jax_array, living)))
    groups: dict[int, tuple[Any, list[Any]]] = {}
    for tensor in filter(arrays.is_tensor, living):
        storage = arrays.memory_of(tensor)
        groups.setdefault(id(storage), (storage, []))[1].append(tensor)
    for storage, tensors in groups.values():
        if tensors_too and not _hooks_are_on() and _are_its_only_users(storage, tensors):
            taken |= set(map(_release, tensors))
    return [trace for trace in traces if trace.address not in taken]


def _delete_jax_arrays(owned: list[Any]) -> set[int]:
    """Deletes the arrays whose buffers no other array uses, and returns their addresses.

    Two arrays may share a buffer, and deleting one would delete both.
    """
    owned = [array for array in owned if not array.is_deleted()]
    clients = {device.client for array in owned for device in array.devices()}
    everyones = Counter(key for client in clients for array in client.live_arrays() for key in _buffers(array))
    ours = Counter(key for array in owned for key in _buffers(array))
    free = [array for array in owned if (keys := _buffers(array)) and all(everyones[key] <= ours[key] for key in keys)]
    for array in free:
        array.delete()
    return set(map(id, free))


def _buffers(array: Any) -> list[int]:
    """The address of a JAX array's buffer, in a list.

    Empty for a sharded array, whose parts are arrays of their own.
    """
    try:
        return [array.unsafe_buffer_pointer()]
    except (RuntimeError, ValueError):
        return []


def _are_its_only_users(storage: Any, tensors: list[Any]) -> bool:
    """Whether nothing but these tensors uses the storage.

    It goes by torch's own counts, which include views, aliases, NumPy arrays, gradients and what a graph has saved.
    """
    torch = sys.modules["torch"]
    if any(type(tensor) is not torch.Tensor or (tensor.requires_grad and tensor.is_leaf) for tensor in tensors):
        return False
    try:
        views = Counter(id(tensor._base) for tensor in tensors if tensor._base is not None)
        owned = set(map(id, tensors))
        # zeros(6).view(2, 3) has a base that nobody else can reach.
        unnamed = {id(t._base): t._base for t in tensors if t._base is not None and id(t._base) not in owned}
        if any(sys.getrefcount(unnamed[key]) > _references_of_an_unnamed_base() for key in unnamed):
            return False
        users = [*tensors, *unnamed.values()]
        return (
            hasattr(torch._C, "_swap_tensor_impl")
            and not any(base.requires_grad and base.is_leaf for base in unnamed.values())
            and all(tensor._use_count() == 1 + views[id(tensor)] for tensor in users)
            and torch._C._storage_Use_Count(storage._cdata) == len(users) + 1
        )
    except (AttributeError, RuntimeError):
        return False


@functools.cache
def _references_of_an_unnamed_base() -> int:
    view = sys.modules["torch"].empty(1, device="meta")[:]
    unnamed = {0: view._base}
    return sys.getrefcount(unnamed[0])


@functools.cache
def _released_class() -> Any:
    def refuse(*arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError(_MESSAGE)

    members = {"__torch_function__": classmethod(refuse), "__torch_dispatch__": classmethod(refuse)}
    return type("ReleasedTensor", (sys.modules["torch"].Tensor,), {**members, "__repr__": lambda self: f"<{_MESSAGE}>"})


def _release(tensor: Any) -> int:
    """Frees a tensor's memory, and returns its address.

    The object stays, and becomes one that refuses everything, in Python and in the dispatcher.
    """
    torch, released = sys.modules["torch"], _released_class()
    torch._C._swap_tensor_impl(tensor, torch.Tensor._make_wrapper_subclass(released, (0,), device="meta"))
    tensor.__class__ = released
    return id(tensor)
