"""Growth in C memory where the sampler does not see malloc, as under `caulk.monitor`. It has a rate, and no line."""

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.case import Case, Claim
from caulk.diagnosis.causes.autograd import fix_for_kept_graphs
from caulk.diagnosis.growers import LEAST_OBJECTS
from caulk.diagnosis.unheld import find_carriers
from caulk.diagnosis.verdict import HOST, LEAK

_LEAST_GROWTH = 16e6
_FEWEST_GRAPHS = 8
_LEAST_COUNTED = 2e6  # by malloc's own count, which has none of the resident size's noise
_LEAST_COUNTED_WITH_A_HOLDER = 64e3
_MOST_HIDDEN = 1000  # bytes of C memory that the census may miss for each array or tensor
_FIX = "Start the program with `caulk run`, which sees C allocations and autograd graphs, to get the cause."


def examine(case: Case) -> None:
    window = case.window
    if case.memory is not HOST or window.judged[-1].sees_malloc or case.slack_is_claimed:
        return
    if not (trend := window.rise(case.remainder, _LEAST_GROWTH)):
        return
    if window.growth([census.resident for census in window.censuses]) < 0.5 * trend.growth:
        return  # live memory is shrinking, and the process is not
    case.slack_is_claimed = True
    series = [value - case.remainder[window.start] for value in case.remainder]
    evidence = f"Memory that no Python object accounts for grew by {units.size(trend.growth)}."
    if claim := _keeper_of_graphs(case):
        claim.evidence.append(evidence)
        claim.add_growth(series, trend.slope)
        return
    slowing = window.is_slowing(case.remainder)
    case.claims.append(Claim("unattributed", series, trend.slope, _FIX, [evidence], slowing=slowing))


def examine_count(case: Case, unsized: list[float]) -> None:
    """For a trial, which knows how much malloc has handed out beyond what each census could size."""
    window = case.window
    if window.judged[-1].sees_malloc or case.slack_is_claimed:
        return
    if not (trend := window.rise(unsized, _LEAST_COUNTED_WITH_A_HOLDER)):
        return
    series = [value - unsized[window.start] for value in unsized]
    evidence = f"C memory that no Python object accounts for grew by {units.size(trend.growth)}."
    if claim := _keeper_of_graphs(case) or _carrier_of_a_chain(case) or _keeper_of_c_objects(case, trend.growth):
        claim.evidence.append(evidence)
        claim.add_growth(series, trend.slope)
        claim.slowing = claim.kind != "filling" and window.is_slowing(claim.series)
    elif trend.growth >= _LEAST_COUNTED:
        slowing = window.is_slowing(series)
        case.claims.append(Claim("unattributed", series, trend.slope, _FIX, [evidence], slowing=slowing))
    else:
        return
    case.slack_is_claimed = True


def _keeper_of_graphs(case: Case) -> Claim | None:
    for claim in case.claims:
        if claim.grower and case.window.rise(graphs := claim.grower.figure("graphs"), _FEWEST_GRAPHS):
            claim.kind, claim.fix = "autograd", fix_for_kept_graphs(naming.variable(claim.grower.holder))
            claim.evidence.append(f"{units.count(graphs[-1])} kept tensors have a grad_fn.")
            claim.severity = LEAK
            return claim
    return None


def _carrier_of_a_chain(case: Case) -> Claim | None:
    carriers = find_carriers(case.window, case.forest)
    if not carriers:
        return None
    name, nodes = naming.variable(carriers[0].holder), units.count(max(carriers[0].holder.own("graph_nodes")))
    case.growers.append(carriers[0])
    evidence = f"Each step's graph is chained to the last: {name} has {nodes} or more nodes behind it."
    fix = f"Update {name} from plain numbers (value.item()), from .detach()ed values, or under torch.no_grad()."
    return case.claim_grower(carriers[0], "autograd", fix, [evidence])


def _keeper_of_c_objects(case: Case, growth: float) -> Claim | None:
    def may_own(claim: Claim) -> bool:
        members = claim.grower.members if claim.grower else []
        arrays = sum(case.window.change(member.own("objects")) for member in members if member.latest.detail)
        opaque = sum(case.window.change(member.own("opaque")) for member in members)
        return claim.slope > 0 and (opaque >= LEAST_OBJECTS or growth <= _MOST_HIDDEN * arrays)

    return max(filter(may_own, case.claims), key=lambda claim: claim.slope, default=None)
