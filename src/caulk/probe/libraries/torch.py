"""PyTorch: tensors, autograd graphs, optimizer updates and torch.compile."""

from __future__ import annotations

import sys
import time

from caulk.native import _core
from caulk.probe import compiles, environment, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _tensors(torch: Any) -> None:
    # The base classes' descriptors, so that no subclass's override runs.
    base = torch.Tensor.__base__
    tensor = vars(base)
    saved_data = getattr(torch._C._autograd.SavedTensor, "data", None)
    library.accessors(
        "torch",
        type=base,
        guard=torch._C.DisableTorchFunction,
        dispatch_name="__torch_dispatch__",
        plain_dispatch=vars(torch.Tensor)["__torch_dispatch__"],
        edges_name="next_functions",
        **{name: tensor[name] for name in ("is_cpu", "is_leaf", "requires_grad", "grad", "grad_fn", "shape", "dtype")},
        impl=tensor["_cdata"],
        bytes=tensor.get("nbytes"),
        storage=tensor["untyped_storage"],
        storage_impl=torch._C._storage_address,
        storage_bytes=vars(torch._C.StorageBase)["nbytes"],
        data=tensor.get("const_data_ptr") or tensor["data_ptr"],  # data_ptr would copy a copy-on-write tensor
        offset=tensor["storage_offset"],
        element_size=tensor["element_size"],
        is_cuda=tensor["is_cuda"],
        ordinal=tensor["get_device"],
        strides=tensor["stride"],
        is_float=vars(torch.dtype)["is_floating_point"],  # the tensor's method would let the GIL go
        saved_data=saved_data and saved_data.fget,
    )


def _optimizers(torch: Any) -> None:
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def count_update(optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not is_compiling():  # torch.compile traces hooks too, and would break its graph at our C function
            _core.update(optimizer)

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(count_update)


def _torch(torch: Any) -> None:
    environment.on_import("torch")
    _optimizers(torch)
    _tensors(torch)


def _dynamo(convert_frame: Any) -> None:
    def on_compile(code: Any, new_code: Any) -> None:
        try:
            context = convert_frame.get_metrics_context()
            seconds = (time.time_ns() - context._start_time_ns) / 1e9
            change, argument = _read_failed_guard(context._metrics.get("recompile_reason") or "")
        except library.READING_ERRORS:
            seconds, change, argument = 0, "", ""
        compiles.tell("torch", code.co_name, seconds, change, argument)

    convert_frame.register_bytecode_hook(on_compile)


def _read_failed_guard(reason: str) -> tuple[str, str]:
    """What changed, and in which name. The guard's own text quotes the program's values."""
    import re

    guard = reason.partition(": ")[2].partition("#")[0]
    name = re.search(r"\b[LG]\['(\w+)'\]((?:\.\w+)*)|(?:tensor '|\(|^)((?!___)[A-Za-z_][\w.]*)(?=[\s',)\[])", guard)
    argument = (name[3] or name[1] + name[2]) if name else ""
    if re.search(r"(size|stride|rank) mismatch|\.size\(\)|^len\(", guard):
        return compiles.SHAPE, argument
    if "dtype mismatch" in guard:
        return compiles.DTYPE, argument
    if not guard or "_id(" in guard or "deallocated" in guard:  # with no guard, it is code that dynamo has not met
        return compiles.CLOSURE, argument
    return compiles.VALUE if "==" in guard else "", argument


SIZERS = {"torch": _tensors}


def _distributed(module: Any) -> None:
    """torchrun gives the rank in the environment, but a program that spawns its own processes does not."""

    def tell(group: Any = None) -> None:
        if group is not None and hasattr(group, "rank"):
            library.event("rank", rank=group.rank())

    library.after_each_call(module, "_update_default_pg", tell)


HOOKS = {"torch.distributed.distributed_c10d": _distributed, "torch": _torch, "torch._dynamo.convert_frame": _dynamo}
