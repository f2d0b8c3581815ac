"""A kept tensor keeps its graph."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import cures, library_advice
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label, label_holder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import Storing, storing_in
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.verdict import CUT_CHAIN, DROP_GRAPHS


def examine(data: ProcessData) -> Iterator[Label]:
    for holder in data.growers:
        if size := _bytes_in_graphs(data, holder):
            yield _label(data, holder, size)


def _bytes_in_graphs(data: ProcessData, holder: HolderComponent) -> float:
    """What the graphs behind a holder have grown by, or 0 if they are not much of its growth."""
    window = data.window
    if holder.unsampled_bytes:
        has_graphs = window.rise(holder.figure("graphs"), thresholds.MIN_KEPT_GRAPHS) or any(
            holder.holder.own("carrier")
        )
        return holder.unsampled_bytes if has_graphs else 0
    if not holder.graph_lines:
        return 0
    graphs = add(*(data.sites.unheld[line] for line in holder.graph_lines))
    if window.growth(graphs) < thresholds.MIN_GRAPH_SHARE * window.growth(holder.series):
        return 0
    return graphs[-1] - min(graphs)


def _label(data: ProcessData, holder: HolderComponent, graph_bytes: float) -> Label:
    name, tensors, size = paths.variable(holder.holder), holder.figure("graphs"), units.size(graph_bytes)
    are_many = data.window.change(tensors) > 1 and tensors[-1] > thresholds.MIN_KEPT_GRAPHS
    evidence = f"{units.count(tensors[-1])} kept tensors have a grad_fn, and their graphs hold {size}."
    if not are_many:
        nodes = units.count(max(holder.holder.own("graph_nodes")))
        evidence = f"Each step's graph is chained to the last: {name} has {nodes} or more nodes behind it, {size}."
    storing = storing_in(data, holder)
    cure = cures.cure_of(DROP_GRAPHS if are_many else CUT_CHAIN, holder, storing, lambda node: node.graphs)
    return label_holder(data, holder, "autograd", _fix(data, holder, storing, are_many), [evidence]).cured_by(cure)


def _fix(data: ProcessData, holder: HolderComponent, storing: Storing, are_many: bool) -> str:
    name = paths.variable(holder.holder)
    no_grad = "If no backward() goes through them, compute them under torch.no_grad()."
    if storing.at_fault:
        or_else = "make that call under torch.no_grad() if it does no training"
        return library_advice.for_a_librarys_holder(data.record.header, name, storing, or_else)
    if storing.keeper:
        return f"Give {storing.owner or storing.keeper.package} tensors without their graphs: value.detach(). {no_grad}"
    if are_many:
        kept = max(holder.members, key=lambda member: member.latest.graphs).latest
        if paths.elements_in(kept) == 1:
            return f"Put plain numbers in {name}: value.item(). {no_grad}"
        return f"Put tensors without their graphs in {name}: value.detach().clone(). {no_grad}"
    if paths.elements_in(holder.holder.latest) == 1:
        return f"Compute {name} from plain numbers, not from tensors: use value.item() in place of the value."
    return (
        f"Update {name} under torch.no_grad(), or from .detach()ed values. If it is a recurrent state that "
        "you train through, .detach() it after each backward() and at each episode's end."
    )
