"""Calls of gc.collect() or empty_cache() that cost time and gain little, or the cycle that makes them necessary."""

import dataclasses

from caulk import units
from caulk.diagnosis.causes.cycle import before_collections
from caulk.diagnosis.growth.finding_builder import line_of
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import HOST, LEAK, NOTE, WASTE, Cleanup, Finding
from caulk.record.census import Place
from caulk.record.run import Event, Process

_CALLS = {"collect": "gc.collect()", "empty_cache": "empty_cache()"}
_FEWEST_CALLS = 5
_COSTLY_SHARE = 0.05  # of the run
_NOTABLE_SHARE = 0.005
_USEFUL_EACH = 128e3  # bytes freed by a call, as in native/hooks/gc_calls.c
_USEFUL_IN_ALL = 4e6
_CALLS_IN_A_PILE = 10  # a long episode leaves several times the mean


@dataclasses.dataclass
class _Site:
    call: str
    line: Place | None
    processes: list[Process] = dataclasses.field(default_factory=list)
    calls: int = 0
    seconds: float = 0
    freed: int = 0
    freed_later: int = 0  # the first call frees what the imports left
    steps: int = 0  # from its first call to its last
    returns: int = 0  # the times that a GPU's pool took the bytes back
    waited: float = 0  # seconds, until it did

    most_calls: int = 0  # in one process
    caller: Place | None = None  # if the call is a library's
    share: float = 0

    @property
    def library_call(self) -> Place | None:
        """Where a library makes the call for the user's line."""
        return self.caller if self.caller != self.line else None

    @property
    def freed_each(self) -> float:
        return self.freed_later / max(self.calls - 1, 1)


def _sites(run: RunData) -> list[_Site]:
    by_stack: dict[tuple[object, ...], list[Event]] = {}
    for event in (event for kind in _CALLS for event in run.events(kind)):
        by_stack.setdefault((event.kind, event.process, *event.stack), []).append(event)
    sites: dict[tuple[str, Place | None], _Site] = {}
    for events in by_stack.values():
        first, last, line = events[0], events[-1], line_of(events[0].stack)
        site, process = (
            sites.setdefault((last.kind, line), _Site(_CALLS[last.kind], line)),
            run.processes[last.process],
        )
        site.processes += [process] * (process not in site.processes)
        site.calls += last.facts["calls"]
        site.seconds += last.facts["microseconds"] / 1e6
        site.freed += last.facts["bytes"]
        site.freed_later += last.facts["bytes"] - first.facts["bytes"]
        site.returns += last.facts.get("returns", 0)
        site.waited += last.facts.get("waited", 0) / 1e6
        site.most_calls = max(site.most_calls, last.facts["calls"])
        callers = (place for place in last.stack[:1] if not place.user and "torch/cuda/" not in place.file)
        site.caller = next(callers, None)
        site.steps = max(site.steps, last.steps - first.steps)
    for site in sites.values():
        lives = sum(process.last_seen - process.began for process in site.processes)
        site.share = min(site.seconds / max(lives, run.record.header.seconds, 1e-9), 1)
    return sorted(sites.values(), key=lambda site: -site.seconds)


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
        for site in _sites(run)
    )


def examine(run: RunData) -> None:
    for site in _sites(run):
        on_gpu = site.call == _CALLS["empty_cache"]
        if site.most_calls < _FEWEST_CALLS:
            continue
        if not on_gpu and not _take_piles(run, site) and site.share < _NOTABLE_SHARE:
            continue
        where = f" at {run.builder.where(site.line)}" if site.line else ""
        account = (
            f"{site.call}{where} was called {units.count(site.calls)} times, took {units.duration(site.seconds)} "
            f"({site.share:.1%} of the run) and freed {units.size(site.freed)}."
        )
        if on_gpu:
            run.findings += filter(None, [_cache_release(run, site, account)])
            continue
        if site.freed_later >= max(_USEFUL_EACH * site.calls, _USEFUL_IN_ALL):
            run.findings += filter(None, [_cycle(run, site, account)])
            continue
        finding = run.builder.finding(
            "wasted-cleanup",
            WASTE if site.share >= _COSTLY_SHARE else NOTE,
            site.processes[0],
            [account, "Reference counts free nearly everything here, and the collector runs by itself for the rest."],
            _removal(run, site),
            run.builder.site(site.line, "Called"),
            size=site.freed,
            summary=f"{site.share:.1%} of the run",
        )
        run.findings.append(dataclasses.replace(finding, pids=tuple(process.pid for process in site.processes)))


def _take_piles(run: RunData, site: _Site) -> bool:
    """Garbage that frequent calls keep clearing does not pile up, whatever a census between two of them finds."""
    taken = [
        (data, label)
        for data in filter(None, map(run.data_of, site.processes))
        for label in data.labels
        if label.kind == "cycle"
        and not label.accumulates
        and site.most_calls >= len(data.window.judged)
        and max(label.series[data.window.start :]) <= _CALLS_IN_A_PILE * site.freed_each
    ]
    for data, label in taken:
        data.labels.remove(label)
    return bool(taken)


def _removal(run: RunData, site: _Site) -> str:
    if site.library_call:
        return f"The call is a library's, at {run.builder.where(site.library_call)}: use that less often."
    return f"Remove this {site.call} call."


def _cache_release(run: RunData, site: _Site, account: str) -> Finding | None:
    """Its own time leaves out that of taking the memory again, so a smaller share counts as costly."""
    if site.returns:
        wait = 1000 * site.waited / site.returns
        outcome = f"After {site.returns} of them the pool took it back, within {wait:,.0f} ms on average."
    elif site.freed:
        return None  # it may be making room for another program
    else:
        outcome = "There was nothing to release."
    fix = _removal(run, site)
    fix += " It frees no tensor, and torch releases its cache by itself before it runs out of memory."
    process = site.processes[0]
    memory = next((pool.memory for pool in run.pools if pool.process is process), HOST)
    severity, place = WASTE if site.share >= _NOTABLE_SHARE else NOTE, run.builder.site(site.line, "Called")
    summary = f"{site.share:.1%} of the run"
    return run.builder.finding(
        "wasted-cleanup", severity, process, [account, outcome], fix, place, (), site.freed, summary, memory
    )


def _cycle(run: RunData, site: _Site, account: str) -> Finding | None:
    """A call that is cheap, a library's own, or follows each trial of a sweep is a fair way to live with a cycle."""
    process, builder = site.processes[0], run.builder
    loop, fix, place, path, ends_trials = before_collections(run, process)
    evidence = [f"Reference cycles make these calls necessary: {account}", *loop]
    if site.library_call:
        fix = f"The call is a library's, at {builder.where(site.library_call)}, and keeps memory down."
    else:
        fix += " Then remove the gc.collect() call."
    finding = builder.finding(
        "cycle",
        LEAK if site.share >= 2 * _COSTLY_SHARE and not (ends_trials or site.library_call) else NOTE,
        process,
        evidence,
        fix,
        place or builder.site(site.line, "Called"),
        path,
        site.freed_each,
        f"{units.size(site.freed_each)} of garbage at each gc.collect()",
    )
    if data := run.data_of(process):
        for label in data.labels:
            if label.kind == "cycle" and data.finding(label).fingerprint == finding.fingerprint:
                label.evidence.append(f"{account} That was not enough.")
                return None
    rate = site.freed_later / site.steps if site.steps else None
    return dataclasses.replace(finding, bytes_per_step=rate, accumulates=False)
