"""Recognises arrays and their memory, in the frameworks that the program has imported."""

import collections
import dataclasses
import sys
from typing import Any

_CONTAINERS = (list, tuple, set, frozenset, collections.deque)


def _is_a(thing: object, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and issubclass(type(thing), cls)


def is_ndarray(thing: object) -> bool:
    return _is_a(thing, "numpy", "ndarray")


def is_tensor(thing: object) -> bool:
    return _is_a(thing, "torch", "Tensor")


def is_jax_array(thing: object) -> bool:
    return _is_a(thing, "jax._src.array", "ArrayImpl")


def is_array(thing: object) -> bool:
    return is_ndarray(thing) or is_tensor(thing) or is_jax_array(thing)


def is_followed(thing: object) -> bool:
    """Whether it is a torch module or a JAX key.

    It can be owned, dropped and reported as a survivor, but nothing is done to it.
    """
    return _is_a(thing, "torch.nn", "Module") or type(thing).__name__ == "PRNGKeyArray"


def parts_of(thing: Any) -> Any:
    """What a container has in it; None for anything else."""
    if isinstance(thing, _CONTAINERS):
        return thing
    if isinstance(thing, dict):
        return dict.values(thing)
    if _is_a(thing, "tensordict", "TensorDictBase") or getattr(type(thing), "_is_tensorclass", False):
        fields = vars(thing)  # values() would build new tensors for a lazy stack
        return [fields[name] for name in ("_tensordict", "tensordicts") if name in fields]
    if dataclasses.is_dataclass(type(thing)):
        return [getattr(thing, field.name, None) for field in dataclasses.fields(thing)]
    return None


def memory_of(array: Any) -> Any:
    """The object that lives exactly as long as the array's memory: the same for all its views."""
    while is_ndarray(array) and is_array(base := sys.modules["numpy"].ndarray.base.__get__(array)):
        array = base
    if is_tensor(array):
        with sys.modules["torch"]._C.DisableTorchFunction():
            try:
                return sys.modules["torch"].Tensor.untyped_storage(array)
            except RuntimeError:  # sparse, for one
                pass
    return array


def _tensor_field(tensor: Any, name: str) -> Any:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        return getattr(torch.Tensor, name).__get__(tensor)


def is_part(array: Any) -> bool:
    """Whether the array is a slice of larger memory, which is not its to answer for. zeros(6).view(2, 3) is not."""
    memory = memory_of(array)
    if memory is array or (is_tensor(array) and _tensor_field(array, "_base") is None):
        return False
    used = _tensor_field(array, "nbytes") if is_tensor(array) else array.nbytes
    return bool(used < (memory.nbytes if is_array(memory) else memory.nbytes()))


def gradient_of(array: Any) -> Any:
    return _tensor_field(array, "grad") if is_tensor(array) and _tensor_field(array, "is_leaf") else None


def describe(thing: Any) -> str:
    """An object's type, with an array's dtype and shape, as in a verdict. It runs none of the object's own code."""
    name = type(thing).__name__.replace("ArrayImpl", "jax.Array")
    try:
        if is_tensor(thing):
            dtype, shape = _tensor_field(thing, "dtype"), _tensor_field(thing, "shape")
        elif is_array(thing) and type(thing).__name__ in ("ndarray", "ArrayImpl"):
            dtype, shape = thing.dtype.type.__name__, thing.shape
        else:
            return name
    except RuntimeError:  # a nested tensor has no shape
        return name
    return f"{name} {str(dtype).removeprefix('torch.')} {tuple(shape)}"
