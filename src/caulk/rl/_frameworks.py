"""Arrays from and to NumPy, torch and JAX. A framework is imported only when a batch is asked for in it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from caulk.rl._fields import ALIGNMENT, USER_DEFINED, Array

OUTPUTS = ("numpy", "torch", "jax")
_FOREIGN = "ml_dtypes."  # bfloat16 and its like are stored as a record, whose one member has the type's name


def _stand_in(name: str, size: int) -> np.dtype[Any]:
    return np.dtype([(_FOREIGN + name, f"i{size}")])


def foreign_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.names[0].removeprefix(_FOREIGN) if dtype.names and dtype.names[0].startswith(_FOREIGN) else None


def to_array(value: Any) -> Array:
    """A value of any framework as a NumPy array.

    It may share the value's memory, so it must be copied before the call ends.
    """
    if type(value) is not np.ndarray:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            name = str(value.dtype).removeprefix("torch.")
            if name.startswith(("bfloat", "float8")):
                size = value.element_size()
                bits: Array = value.detach().cpu().view(getattr(torch, f"int{8 * size}")).numpy()
                return bits.view(_stand_in(name, size))
            value = value.detach().cpu().resolve_conj().resolve_neg().numpy()
        value = np.asarray(value)
    array: Array = value
    if array.dtype.isbuiltin == USER_DEFINED and array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.view(_stand_in(array.dtype.name, array.itemsize))
    return array


def to_numpy(array: Array) -> Array:
    name = foreign_name(array.dtype)
    if not name:
        return array
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(import_module("ml_dtypes"), name))
    except ModuleNotFoundError:
        raise TypeError(f"NumPy has no {name}: use output='torch', or pip install ml_dtypes") from None
    return array.view(dtype)


def to_tensor(array: Array, device: Any = None, aligned: bool = True) -> Any:
    """The array as a tensor on `device`. It may take over the array's memory, which nothing else may use."""
    torch = sys.modules.get("torch") or import_module("torch")
    if name := foreign_name(array.dtype):
        tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))
    else:
        tensor = torch.from_numpy(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")))
    if device is not None:
        tensor = tensor.to(device)
    return tensor.clone() if aligned and tensor.data_ptr() % ALIGNMENT else tensor


def _each(function: Any, tree: Any) -> Any:
    if isinstance(tree, np.ndarray):
        return function(tree)
    return {key: _each(function, part) for key, part in tree.items()} if isinstance(tree, Mapping) else tree


def check_output(output: str, device: Any) -> None:
    if output not in OUTPUTS:
        raise ValueError(f"output must be 'numpy', 'torch' or 'jax', not {output!r}")
    if output == "numpy" and device is not None and str(device) != "cpu":
        raise ValueError(f"NumPy batches cannot be on {device}: give output='torch' or output='jax' too")


def deliver(tree: dict[str, Any], output: str, device: Any) -> Any:
    if output == "torch":
        return _each(lambda array: to_tensor(array, device), tree)
    tree = _each(to_numpy, tree)
    if output == "numpy":
        return tree
    return import_module("jax").device_put(tree, jax_device(device))


def jax_device(device: Any) -> Any:
    if not isinstance(device, str):
        return device
    platform, _, number = device.partition(":")
    devices = import_module("jax").local_devices(backend=platform)
    if number and not (number.isdigit() and int(number) < len(devices)):
        raise ValueError(f"JAX has no device {device!r}: choose from {platform}:0 to {platform}:{len(devices) - 1}")
    return devices[int(number or 0)]
