"""PyTorch: tensors, autograd graphs and optimizer updates."""

from __future__ import annotations

import sys

from caulk.native import _core
from caulk.probe import library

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
        saved_data=saved_data and saved_data.fget,
    )


def _optimizers(torch: Any) -> None:
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def count_update(optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not is_compiling():  # torch.compile traces hooks too, and would break its graph at our C function
            _core.update(optimizer)

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(count_update)


def _torch(torch: Any) -> None:
    _optimizers(torch)
    _tensors(torch)


HOOKS = {"torch": _torch}
