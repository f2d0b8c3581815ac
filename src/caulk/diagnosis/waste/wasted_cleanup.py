"""Calls of gc.collect() or empty_cache() that cost time and gain little, or the cycle that makes them necessary."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.cleanup_calls import EMPTY_CACHE, CleanupCalls
from caulk.diagnosis.growth.cycles import before_collections, is_kept_down_by_calls
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import HOST, LEAK, NOTE, REMOVE_CALL, WASTE, Cleanup, Cure, Finding


def cleanups_of(run: RunData) -> tuple[Cleanup, ...]:
    return tuple(
        Cleanup(
            site.call,
            run.builder.site(site.line, "Called"),
            site.calls,
            site.seconds,
            site.share,
            site.freed,
            site.waited / site.returns if site.returns else None,
        )
        for site in run.cleanup_calls
    )


def examine(resolution: Resolution) -> Iterator[Finding]:
    run = resolution.run
    labelled = {label.finding.fingerprint for label in resolution.labels}
    for site in run.cleanup_calls:
        if not site.is_frequent:
            continue
        if site.call == EMPTY_CACHE:
            yield from filter(None, [_cache_release(run, site)])
        elif site.share < thresholds.NOTABLE_CLEANUP_SHARE and not _clears_much(run, site):
            continue
        elif not site.is_useful:
            yield _useless_collection(run, site)
        elif (cycle := _cycle(run, site)).fingerprint not in labelled:
            yield cycle


def _clears_much(run: RunData, site: CleanupCalls) -> bool:
    """Whether censuses between these calls found enough garbage to be a finding without them."""
    return any(
        data.garbage
        and max(data.garbage.series) >= thresholds.MIN_WAITING_GARBAGE_BYTES
        and is_kept_down_by_calls(run, data)
        for process in site.processes
        for data in run.data_in_each_memory(process)
    )


def _useless_collection(run: RunData, site: CleanupCalls) -> Finding:
    why = "Reference counts free nearly everything here, and the collector runs by itself for the rest."
    fix = _removal(run, site)
    # Only the blocks of torch's own allocator are counted as they are freed.
    if unseen := [pool for pool in run.pools if pool.process in site.processes and pool.last.rounding is None]:
        why = f"What it frees on {unseen[0].memory.name} is not counted."
        fix = f"Check that the GPU's memory stays level without it. {fix}"
    finding = run.builder.finding(
        "wasted-cleanup",
        WASTE if site.share >= thresholds.COSTLY_CLEANUP_SHARE else NOTE,
        site.processes[0],
        [site.account(run.builder), why],
        fix,
        run.builder.site(site.line, "Called"),
        size=site.freed,
        summary=f"{site.share:.1%} of the run's time",
    )
    pids = tuple(process.pid for process in site.processes)
    return dataclasses.replace(finding, pids=pids, cure=None if unseen else _cure(site))


def _cure(site: CleanupCalls) -> Cure | None:
    return None if site.library_call else Cure(REMOVE_CALL, site.call)


def _removal(run: RunData, site: CleanupCalls) -> str:
    if site.library_call:
        return f"The call is a library's, at {run.builder.where(site.library_call)}: use that less often."
    return f"Remove this {site.call} call."


def _cache_release(run: RunData, site: CleanupCalls) -> Finding | None:
    """A finding for calls of empty_cache().

    Its own time leaves out that of taking the memory again, so a smaller share counts as costly.
    """
    if site.returns:
        wait = 1000 * site.waited / site.returns
        outcome = (
            f"After {site.returns} of the calls torch reserved that memory again, within {wait:,.0f} ms on average."
        )
    elif site.freed:
        return None  # it may be making room for another program
    else:
        outcome = "There was nothing to release."
    fix = _removal(run, site)
    fix += " It frees no tensor, and torch releases its cache by itself before it runs out of memory."
    process = site.processes[0]
    memory = next((pool.memory for pool in run.pools if pool.process is process), HOST)
    severity, place = (
        WASTE if site.share >= thresholds.NOTABLE_CLEANUP_SHARE else NOTE,
        run.builder.site(site.line, "Called"),
    )
    summary = f"{site.share:.1%} of the run's time"
    finding = run.builder.finding(
        "wasted-cleanup",
        severity,
        process,
        [site.account(run.builder), outcome],
        fix,
        place,
        (),
        site.freed,
        summary,
        memory,
    )
    return dataclasses.replace(finding, cure=_cure(site))


def _cycle(run: RunData, site: CleanupCalls) -> Finding:
    """A finding for the cycle that makes these calls necessary.

    It is only a note if the call is cheap, a library's own, or follows each trial of a sweep.
    """
    process, builder = site.processes[0], run.builder
    cycle, place, path, ends_trials, memory = before_collections(run, process)
    evidence = [f"Reference cycles make these calls necessary: {site.account(builder)}", *cycle.evidence]
    if site.library_call:
        fix = f"The call is a library's, at {builder.where(site.library_call)}, and keeps memory down."
    else:
        fix = f"{cycle.fix} Then remove the gc.collect() call."
    finding = builder.finding(
        "cycle",
        LEAK if site.share >= thresholds.COSTLY_CYCLE_SHARE and not (ends_trials or site.library_call) else NOTE,
        process,
        evidence,
        fix,
        place or builder.site(site.line, "Called"),
        path,
        site.freed_each,
        f"{units.size(site.freed_each)} of garbage at each gc.collect()",
        memory,
        graded_by_rate=False,
    )
    rate = site.freed_later / site.steps if site.steps else None
    return dataclasses.replace(cycle.told_in(finding), bytes_per_step=rate, accumulates=False)
