"""Live bytes are flat, and the allocator keeps more and more.

Small survivors scattered among freed blocks keep the heap from being reused. Where they are a leak of some size
themselves, the slack is part of that leak's cost and not a finding of its own.
"""

from caulk import units
from caulk.diagnosis import naming, remedies
from caulk.diagnosis.case import Case, Claim
from caulk.diagnosis.verdict import HOST, LEAK, NOTE

_LEAST_GROWTH = 16e6
_LEAST_ON_A_GPU = 256e6  # torch's pool grows by 20 MB at a time
_LEAST_WORTH_ADDING = 2e6
_LARGE, _NEARLY_STOPPED = 128e6, 0.15  # a heap grows by fits and starts, so with much lost a slower pace is no end
_DWARFS = 4  # slack this many times the survivors is the problem itself


def free_bytes(case: Case) -> list[float]:
    """What malloc and Python's own allocator hold and have not handed out, resident or not."""
    return [max(census.malloc_free, 0) + census.arena_free for census in case.window.censuses]


def examine(case: Case) -> None:
    _examine_resident(case)
    _examine_given_back(case)


def _examine_given_back(case: Case) -> None:
    """Holes that the governor has handed back to the kernel are not resident, but the allocator still counts them."""
    window, on_host = case.window, case.memory is HOST
    done = remedies.done_in(case.scene, window.process, remedies.TRIMS if on_host else remedies.RELEASES)
    if done.bytes < (_LEAST_GROWTH if on_host else _LEAST_ON_A_GPU):
        return
    account = remedies.account_of(done, "trims of the heap" if on_host else "releases of the cache")
    if claim := next((claim for claim in case.claims if claim.kind == "fragmentation"), None):
        claim.evidence.append(f"{account} The rest is in pages that are partly in use.")
    elif on_host and (trend := window.rise(free_bytes(case), _LEAST_GROWTH)):
        evidence = [f"The allocator's free memory grew by {units.size(trend.growth)}.", account]
        pin = _pin(case)
        summary = f"{units.size(done.bytes)} of holes, which the governor gave back"
        claim = Claim("fragmentation", [0.0] * len(window.censuses), trend.slope, _fix(case, pin), evidence)
        claim.severity, claim.accumulates, claim.governed = NOTE, False, summary
        if pin and pin.grower:
            evidence.append(f"The small blocks kept in {naming.variable(pin.grower.holder)} lie between the holes.")
            claim.line, claim.path = pin.line, pin.path
        case.claims.append(claim)


def _pin(case: Case) -> Claim | None:
    pin = max(case.claims, key=lambda claim: _survivors(case, claim), default=None)
    return pin if pin and _survivors(case, pin) else None


def _examine_resident(case: Case) -> None:
    window = case.window
    trend = window.rise(case.remainder, _LEAST_WORTH_ADDING)
    if not trend or case.slack_is_claimed or window.growth(free_bytes(case)) < 0.5 * window.growth(case.remainder):
        return
    if window.growth([census.resident for census in window.censuses]) < 0.5 * trend.growth:
        return  # live memory is shrinking, and the process is not
    slack = [value - case.remainder[window.start] for value in case.remainder]
    pin = _pin(case)
    live = window.growth(pin.series) if pin else 0
    if pin and pin.severity == LEAK and (trend.growth < _DWARFS * live or pin.kind != "retained"):
        if trend.growth > 0.25 * live:
            pin.evidence.append(f"The free heap that these blocks keep from reuse adds {units.size(trend.growth)}.")
            pin.add_growth(slack, trend.slope)
            case.slack_is_claimed = True
    elif trend.growth >= max(_LEAST_GROWTH if case.memory is HOST else _LEAST_ON_A_GPU, live):
        evidence = [f"The allocator's free but resident memory grew by {units.size(trend.growth)}."]
        claim = Claim("fragmentation", slack, trend.slope, _fix(case, pin), evidence)
        claim.slowing = window.is_slowing(case.remainder, _NEARLY_STOPPED if trend.growth >= _LARGE else 0.5)
        if pin and pin.grower:
            name = naming.variable(pin.grower.holder)
            evidence.append(f"The small blocks kept in {name}, {units.size(live)} in all, lie between the holes.")
            claim.line, claim.path, claim.bytes_to_come = pin.line, pin.path, pin.bytes_to_come
            if pin.bytes_to_come:
                claim.bytes_to_come = pin.bytes_to_come * trend.slope / pin.slope
            if pin.severity == LEAK:  # one cause, one finding
                case.claims.remove(pin)
                claim.add_growth(pin.series, pin.slope)
        case.claims.append(claim)
        case.slack_is_claimed = True


def _survivors(case: Case, claim: Claim) -> float:
    """A rough count of the malloc blocks that a claim adds. Plain Python objects live in arenas of their own."""
    if claim.slope <= 0:
        return 0
    if not claim.grower:
        return 1
    count = sum(
        max(case.window.change(member.own("objects")), 0)
        * (1 if member.latest.detail or member.latest.opaque else 0.01)
        for member in claim.grower.members
    )
    return count + (case.window.growth(claim.series) / 500 if claim.grower.graph_lines else 0)


def _fix(case: Case, pin: Claim | None) -> str:
    setting = "MALLOC_MMAP_THRESHOLD_=65536 in the environment, which keeps large temporaries out of the heap"
    if case.memory is not HOST:
        setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the pool join its free blocks"
    if not pin or not pin.grower:
        return f"Reuse buffers where sizes vary from step to step, or start the run with {setting}."
    kept = (case.below(pin.grower) or [pin.grower.holder])[-1].latest
    name = naming.variable(pin.grower.holder)
    plain = "plain numbers (.item() or .tolist())" if kept.detail else "fewer objects"
    return f"Keep {plain} in {name}, or copy its items into one preallocated array. Failing that, start with {setting}."
