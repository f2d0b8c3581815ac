"""PyTorch: tensors, autograd graphs, optimizer updates and torch.compile."""

from __future__ import annotations

import os
import sys
import time

from caulk.native import _core
from caulk.probe import compiles, environment, library, peek, torch_layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_told: set[tuple[int, bool]] = set()  # of optimizers: the pid, and whether it was of one that is not counted


def _tensors(torch: Any) -> None:
    if "torch" not in _core.tables:
        _core.set_torch_layout(torch_layout.pack(torch_layout.measure(torch), torch))
        library.accessors("torch", type=torch.Tensor.__base__, edges_name="next_functions")


def _optimizers(torch: Any) -> None:
    """Counts updates, at an empty method that every optimizer calls after its step.

    A hook would not do: torch.compile would trace it, and guard on it.
    """
    _core.count_calls(vars(torch.optim.Optimizer)["_optimizer_step_code"], library.UPDATE)
    library.after_each_call(torch.optim.Optimizer, "__init__", _on_optimizer)


def _on_optimizer(optimizer: Any = None, *arguments: Any) -> None:
    _core.end_round()  # or a new trial's first step would join the last update of the trial before
    _tell_of_optimizer()
    if not peek.attributes(peek.attribute(optimizer, "step")).get("hooked"):  # so it does not call that method
        _tell_of_optimizer(uncounted=True)


def _tell_of_optimizer(**facts: bool) -> None:
    """Sends an "optimizer" event, unless this process has sent one with these facts."""
    if (key := (os.getpid(), bool(facts))) not in _told:
        _told.add(key)
        library.event("optimizer", None, **facts)


def _traced_optimizers(module: Any) -> None:
    """Tells when torch.compile meets an optimizer, since a step that is taken into a graph is not counted."""
    library.after_each_call(module.OptimizerVariable, "__init__", lambda *_: _tell_of_optimizer(uncounted=True))


def _torch(torch: Any) -> None:
    environment.on_import("torch")
    _optimizers(torch)
    _tensors(torch)


def _dynamo(convert_frame: Any) -> None:
    library.accessors("dynamo", set_eval_frame=sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame)
    _core.mend_type_test(sys.modules["torch._dynamo.utils"].istype)

    def on_compile(code: Any, new_code: Any) -> None:
        if _core.hooks_are_off():
            return
        try:
            context = convert_frame.get_metrics_context()
            seconds = (time.time_ns() - context._start_time_ns) / 1e9
            change, argument = _read_failed_guard(context._metrics.get("recompile_reason") or "")
        except library.own_errors():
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
    """Reports this process's rank when it joins a group.

    torchrun gives the rank in the environment, but a program that spawns its own processes does not.
    """

    def tell(group: Any = None) -> None:
        if group is not None and hasattr(group, "rank"):
            library.event("rank", rank=group.rank())

    library.after_each_call(module, "_update_default_pg", tell)


HOOKS = {
    "torch.distributed.distributed_c10d": _distributed,
    "torch": _torch,
    "torch._dynamo.convert_frame": _dynamo,
    "torch._dynamo.variables.optimizer": _traced_optimizers,
}
