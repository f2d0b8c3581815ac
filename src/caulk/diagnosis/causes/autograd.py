"""A kept tensor keeps its graph."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.capacity import bound_of
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import add


def fix_for_kept_graphs(name: str) -> str:
    return (
        f"Put plain numbers in {name}: value.item() for a scalar, or value.detach().clone() for more. If no "
        "backward() goes through them, compute them under torch.no_grad()."
    )


def examine(data: ProcessData) -> None:
    window = data.window
    for grower in [grower for grower in data.growers if grower.graph_lines]:
        series = grower.series(data.sites)
        graphs = add(*(data.sites.unheld[line] for line in grower.graph_lines))
        if window.growth(graphs) < thresholds.MIN_GRAPH_SHARE * window.growth(series):
            continue
        name, tensors = paths.variable(grower.holder), grower.figure("graphs")[-1]
        size = units.size(graphs[-1] - min(graphs))
        if window.change(grower.figure("graphs")) > 1 and tensors > thresholds.MIN_KEPT_GRAPHS:
            evidence = f"{units.count(tensors)} kept tensors have a grad_fn, and their graphs hold {size}."
            fix = fix_for_kept_graphs(name)
        else:
            nodes = units.count(max(grower.holder.own("graph_nodes")))
            evidence = f"Each step's graph is chained to the last: {name} has {nodes} or more nodes behind it, {size}."
            if grower.holder.latest.detail.endswith((" ()", " (1,)")):
                fix = f"Add plain numbers to {name}, not tensors: {name} += value.item()."
            else:
                fix = (
                    f"Update {name} under torch.no_grad(), or from .detach()ed values. If it is a recurrent state that "
                    "you train through, .detach() it after each backward() and at each episode's end."
                )
        bound = bound_of(window, grower, series)
        label = data.label_grower(grower, "autograd", fix, [evidence])
        label.bytes_to_come = bound and bound.bytes_to_come
