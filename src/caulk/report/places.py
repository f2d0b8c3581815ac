"""Words for where a finding is, in a run of many processes or nodes."""

import statistics
from collections.abc import Sequence

from caulk import units
from caulk.diagnosis.verdict import Finding, Verdict, Worker

_MOST_NAMED = 3


def label(worker: Worker, with_node: bool = True) -> str:
    role = f"{worker.role} {worker.name!r}" if worker.name else worker.role
    who = ", ".join(filter(None, (role, "" if worker.rank is None else f"rank {worker.rank}")))
    return (f"{who} (pid {worker.pid})" if who else f"pid {worker.pid}") + (f" on {worker.node}" if with_node else "")


def _named(workers: Sequence[Worker], with_node: bool, with_rates: bool = False) -> str:
    names = [
        label(worker, with_node) + (f" at +{units.size(worker.bytes_per_second)} a second" if with_rates else "")
        for worker in workers[:_MOST_NAMED]
    ]
    if len(workers) > _MOST_NAMED:
        names.append(f"and {len(workers) - _MOST_NAMED} more")
    return "; ".join(names)


def is_distributed(finding: Finding, verdict: Verdict) -> bool:
    return bool(verdict.nodes) or any(worker.role or worker.rank is not None for worker in finding.workers)


def spread_of(finding: Finding) -> tuple[float, float, float] | None:
    """The least, median and greatest of its workers' bytes a second."""
    rates = [worker.bytes_per_second for worker in finding.workers]
    return (min(rates), statistics.median(rates), max(rates)) if len(rates) > 1 else None


def whereabouts(finding: Finding, verdict: Verdict) -> str:
    """Which workers have the finding. Empty for a plain script, and for workers of one host that are all alike."""
    count, spared = len(finding.workers), finding.spared
    if not count or not (is_distributed(finding, verdict) or finding.odd or (spared and finding.in_workers)):
        return ""
    if count == 1:
        others = "the other one like it" if len(spared) == 1 else f"the {len(spared)} others like it"
        return label(finding.workers[0]) + (f", and not in {others}." if spared else ".")
    nodes = {worker.node for worker in finding.workers}
    several = len(nodes) > 1
    text = f"{count} of {count + len(spared)} workers" if spared else f"{count} workers"
    text += f" on {len(nodes)} nodes" if several else f" on {finding.workers[0].node}"
    if (spread := spread_of(finding)) and spread[2]:
        least, usual, most = map(units.size, spread)
        text += (
            f", each +{least} to +{most} a second (median {usual})" if least != most else f", each +{usual} a second"
        )
    if finding.odd:
        text += f". Odd one out: {_named(finding.odd, several, with_rates=True)}"
    if spared and len(spared) < count:
        return f"{text}. Not in {_named(spared, bool(verdict.nodes))}."
    return (
        f"{text}."
        if finding.odd or (count > _MOST_NAMED and not spared)
        else f"{text}: {_named(finding.workers, several)}."
    )


def about_nodes(verdict: Verdict) -> str:
    """A sentence on the processes and the highest peak, for a run of several nodes."""
    largest = max(verdict.nodes, key=lambda node: node.peak_bytes or 0)
    processes = units.count(sum(node.processes for node in verdict.nodes))
    peak = f"{units.size(largest.peak_bytes or 0)}, on {largest.name}"
    return f"{processes} processes on {len(verdict.nodes)} nodes. The highest peak is {peak}."


def silence(verdict: Verdict) -> str:
    silent = [node for node in verdict.nodes if node.ended == "lost" and verdict.ended != "lost"]
    names = [f"{node.name} after {units.duration(node.seconds)}" for node in silent[:_MOST_NAMED]]
    more = f", and {len(silent) - _MOST_NAMED} more" if len(silent) > _MOST_NAMED else ""
    return f"Went silent: {', '.join(names)}{more}. What was recorded until then is counted." if silent else ""
