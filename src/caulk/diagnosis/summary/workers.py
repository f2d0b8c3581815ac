"""The processes that a finding is in, and those like them that it is not in."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.verdict import NOTE, Finding, Worker
from caulk.record.run import Header, Process


def node_of(header: Header) -> str:
    """The name of a record's node: its host, and which of Ray's nodes there."""
    return f"{header.host} ({header.part})" if header.part.startswith("node ") else header.host


def _worker(run: RunData, process: Process) -> Worker:
    header, origin = run.record.header, line_of(process.origin)
    sort = process.role or f"{process.name} {process.rank is None} {origin and origin[:2]}"
    is_program = process.number == 1 and not header.part.startswith("task ")
    return Worker(
        header.host,
        node_of(header),
        process.pid,
        process.rank,
        process.role,
        process.role_name,
        "" if is_program else sort,
    )


def judged_workers(run: RunData) -> list[Worker]:
    """Those that were judged by their censuses, and those that were flat from outside."""
    resting = [process for process in run.lasting(run.record.processes) if process.rests]
    return [_worker(run, process) for process in (*(data.process for data in run.host_data), *resting)]


def with_workers(run: RunData, findings: Iterable[Finding]) -> list[Finding]:
    """Gives each finding its workers. It comes before the merge, so that each worker has its own rate."""
    by_pid = {process.pid: process for process in sorted(run.record.processes, key=lambda p: bool(p.python))}
    placed = []
    for finding in findings:
        count = len(finding.pids)
        share = {"bytes": finding.bytes // count, "bytes_per_second": finding.bytes_per_second / count}
        workers = (_worker(run, by_pid[pid]) for pid in finding.pids if pid in by_pid)
        placed.append(dataclasses.replace(finding, workers=tuple(dataclasses.replace(w, **share) for w in workers)))  # type: ignore[arg-type]
    return placed


def joined(workers: Iterable[Worker]) -> tuple[Worker, ...]:
    """Each process once, the fastest growing first."""
    found: dict[tuple[str, int], Worker] = {}
    for worker in workers:
        if known := found.get((worker.node, worker.pid)):
            rate = known.bytes_per_second + worker.bytes_per_second
            worker = dataclasses.replace(known, bytes=known.bytes + worker.bytes, bytes_per_second=rate)
        found[worker.node, worker.pid] = worker
    return tuple(sorted(found.values(), key=lambda worker: (-worker.bytes_per_second, -worker.bytes)))


def among_peers(finding: Finding, judged: Sequence[Worker]) -> Finding:
    """Adds the workers of the same sort that do not have it, and those whose rate is far from the usual one."""
    sorts = {worker.sort for worker in finding.workers} - {""}
    inside = {(worker.node, worker.pid) for worker in finding.workers}
    spared = tuple(worker for worker in judged if worker.sort in sorts and (worker.node, worker.pid) not in inside)
    odd: tuple[Worker, ...] = ()
    if len(finding.workers) >= thresholds.MIN_WORKERS_FOR_MEDIAN and finding.severity != NOTE:
        usual = statistics.median(worker.bytes_per_second for worker in finding.workers)
        odd = tuple(
            worker
            for worker in finding.workers
            if not usual / thresholds.ODD_WORKER_RATIO <= worker.bytes_per_second <= usual * thresholds.ODD_WORKER_RATIO
        )
    return dataclasses.replace(finding, spared=spared, odd=odd)
