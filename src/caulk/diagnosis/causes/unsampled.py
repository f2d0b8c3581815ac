"""Growth in C memory where the sampler does not see malloc, as under `caulk.monitor`. It has a rate, and no line."""

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.case import Case, Claim
from caulk.diagnosis.causes.autograd import fix_for_kept_graphs
from caulk.diagnosis.verdict import HOST, LEAK

_LEAST_GROWTH = 16e6
_FEWEST_GRAPHS = 8


def examine(case: Case) -> None:
    window = case.window
    if case.memory is not HOST or window.judged[-1].sees_malloc or case.slack_is_claimed:
        return
    if not (trend := window.rise(case.remainder, _LEAST_GROWTH)):
        return
    case.slack_is_claimed = True
    series = [value - case.remainder[window.start] for value in case.remainder]
    evidence = f"Memory that no Python object accounts for grew by {units.size(trend.growth)}."
    for claim in case.claims:
        if claim.grower and window.rise(graphs := claim.grower.figure("graphs"), _FEWEST_GRAPHS):
            claim.kind, claim.fix = "autograd", fix_for_kept_graphs(naming.variable(claim.grower.holder))
            claim.evidence += [f"{units.count(graphs[-1])} kept tensors have a grad_fn.", evidence]
            claim.severity = LEAK
            claim.add_growth(series, trend.slope)
            return
    fix = "Start the program with `caulk run`, which sees C allocations and autograd graphs, to get the cause."
    slowing = window.is_slowing(case.remainder)
    case.claims.append(Claim("unattributed", series, trend.slope, fix, [evidence], slowing=slowing))
