"""Growth in C memory where the sampler does not see malloc, as under `caulk.monitor`. It has a rate, and no line."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes.autograd import fix_for_kept_graphs
from caulk.diagnosis.growth.native_owners import find_carriers
from caulk.diagnosis.growth.process import Label, ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import HOST, LEAK

_FIX = "Start the program with `caulk run`, which sees C allocations and autograd graphs, to get the cause."


def examine(data: ProcessData) -> None:
    if data.memory != HOST or data.window.judged[-1].sees_malloc:
        return
    if data.record.exact and not data.slack_is_explained:
        _by_mallocs_count(data, data.record.exact.unsized)
    if not data.slack_is_explained:
        _by_resident_size(data)


def _by_resident_size(data: ProcessData) -> None:
    window = data.window
    if not (trend := window.rise(data.remainder, thresholds.MIN_UNSAMPLED_BYTES)):
        return
    if window.growth([census.resident for census in window.moments]) < thresholds.MIN_RESIDENT_SHARE * trend.growth:
        return  # live memory is shrinking, and the process is not
    data.slack_is_explained = True
    series = [value - data.remainder[window.start] for value in data.remainder]
    evidence = f"Memory that no Python object accounts for grew by {units.size(trend.growth)}."
    if label := _keeper_of_graphs(data):
        label.evidence.append(evidence)
        label.add_growth(series, trend.slope)
        return
    slowing = window.is_slowing(data.remainder)
    data.labels.append(Label("unattributed", series, trend.slope, _FIX, [evidence], slowing=slowing))


def _by_mallocs_count(data: ProcessData, unsized: list[float]) -> None:
    """Labels growth in what malloc has handed out beyond what each census could size, which a leak test knows."""
    window = data.window
    if not (trend := window.rise(unsized, thresholds.MIN_COUNTED_WITH_HOLDER_BYTES)):
        return
    series = [value - unsized[window.start] for value in unsized]
    evidence = f"C memory that no Python object accounts for grew by {units.size(trend.growth)}."
    if label := _keeper_of_graphs(data) or _carrier_of_a_chain(data) or _keeper_of_c_objects(data, trend.growth):
        label.evidence.append(evidence)
        label.add_growth(series, trend.slope)
        label.slowing = label.kind != "filling" and window.is_slowing(label.series)
    elif trend.growth >= thresholds.MIN_COUNTED_BYTES:
        slowing = window.is_slowing(series)
        data.labels.append(Label("unattributed", series, trend.slope, _FIX, [evidence], slowing=slowing))
    else:
        return
    data.slack_is_explained = True


def _keeper_of_graphs(data: ProcessData) -> Label | None:
    for label in data.labels:
        if label.grower and data.window.rise(graphs := label.grower.figure("graphs"), thresholds.MIN_KEPT_GRAPHS):
            label.kind, label.fix = "autograd", fix_for_kept_graphs(paths.variable(label.grower.holder))
            label.evidence.append(f"{units.count(graphs[-1])} kept tensors have a grad_fn.")
            label.severity = LEAK
            return label
    return None


def _carrier_of_a_chain(data: ProcessData) -> Label | None:
    carriers = find_carriers(data.window, data.tree)
    if not carriers:
        return None
    name, nodes = paths.variable(carriers[0].holder), units.count(max(carriers[0].holder.own("graph_nodes")))
    data.growers.append(carriers[0])
    evidence = f"Each step's graph is chained to the last: {name} has {nodes} or more nodes behind it."
    fix = f"Update {name} from plain numbers (value.item()), from .detach()ed values, or under torch.no_grad()."
    return data.label_grower(carriers[0], "autograd", fix, [evidence])


def _keeper_of_c_objects(data: ProcessData, growth: float) -> Label | None:
    def may_own(label: Label) -> bool:
        members = label.grower.members if label.grower else []
        arrays = sum(data.window.change(member.own("objects")) for member in members if member.latest.detail)
        opaque = sum(data.window.change(member.own("opaque")) for member in members)
        return label.slope > 0 and (
            opaque >= thresholds.MIN_GROWER_OBJECTS or growth <= thresholds.MAX_HIDDEN_BYTES_PER_ARRAY * arrays
        )

    return max(filter(may_own, data.labels), key=lambda label: label.slope, default=None)
