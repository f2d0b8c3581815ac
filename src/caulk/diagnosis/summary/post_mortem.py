"""After a kill or a failed allocation: whether it was for memory, and what held the memory at the end."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.finding_builder import name_of
from caulk.diagnosis.growth.largest import holdings_of
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.verdict import Holding, PostMortem
from caulk.record.run import Reading

_MOST_PROCESSES = _MOST_HOLDERS = 3
_KILLED = (-9, 128 + 9)  # by SIGKILL, directly or as a shell reports it


def post_mortem_of(run: RunData) -> PostMortem | None:
    header, readings = run.record.header, run.record.readings
    killed = header.status in _KILLED and not header.interrupted
    if readings and run.killed and not (killed or header.memory_error):
        return _of_worker(run)
    if not readings or not (killed or header.ended in ("out-of-memory", "lost")):
        return None
    if header.ended == "out-of-memory" and header.on_device:
        return _on_device(run)
    last = max(
        (s for s in readings if s.time >= readings[-1].time - thresholds.LAST_MOMENTS_SECONDS),
        key=lambda reading: reading.bytes,
    )
    near = last.headroom < thresholds.NEAR_LIMIT_SHARE * last.limit
    is_sure = header.ended == "out-of-memory" or (near and header.ended == "lost" and header.killed_together)
    for_memory = True if is_sure else None if near or header.kills is None else False
    held = tuple(_holdings(run, last)) if for_memory or near else ()
    return PostMortem(for_memory, tuple(_evidence(run, last, for_memory)), held)


def _of_worker(run: RunData) -> PostMortem:
    """The post-mortem of a worker that Ray killed.

    Ray picks by its own policy, so that may not be the one that took the memory.
    """
    victim, others = run.killed[-1], len(run.killed) - 1
    before = [
        reading
        for reading in run.record.readings
        if 0 <= victim.last_seen - reading.time <= thresholds.LAST_MOMENTS_SECONDS
    ]
    last = max(before or run.record.readings[-1:], key=lambda reading: reading.by_process.get(str(victim.number), 0))
    own = last.by_process.get(str(victim.number), 0)
    evidence = (
        f"Ray's memory monitor killed {name_of(victim)} (pid {victim.pid}) after {units.duration(victim.last_seen)}"
        + (f", and {others} other worker{'s' if others > 1 else ''} before it" if others else "")
        + ".",
        victim.killed,
        f"The worker had {units.size(own)} of the run's {units.size(last.bytes)}.",
    )
    return PostMortem(True, evidence, tuple(_holdings(run, last, until=victim.last_seen + 1)))


def _evidence(run: RunData, last: Reading, for_memory: bool | None) -> Iterator[str]:
    header = run.record.header
    counter = "its cgroup" if header.kill_counter == "cgroup" else "this machine"
    if header.memory_error:
        yield f"An allocation failed in pid {header.memory_error}, and the error was not caught."
    elif header.kills:
        yield f"The kernel counted {header.kills} out-of-memory kill{'s' if header.kills > 1 else ''} in {counter}."
    elif header.kills is not None and header.status in _KILLED:
        sender = (
            "so the signal probably came from a scheduler that watches memory"
            if for_memory
            else "so lack of memory was not the cause"
        )
        yield f"The kernel counted no out-of-memory kill in {counter}, {sender}."
    elif header.ended == "lost" and header.killed_together:
        yield "An out-of-memory kill ends this whole cgroup (memory.oom.group), and so caulk too."
    yield (
        f"At the end the run used {units.size(last.bytes)}, and {units.size(max(last.headroom, 0))} of the "
        f"{units.limit(last.limit, last.limit_source)} limit ({last.limit_source}) was left."
    )
    requests = [*run.events("large"), *run.events("refused")]
    if for_memory and requests and header.seconds - requests[-1].time < thresholds.LAST_MOMENTS_SECONDS:
        request = requests[-1]
        line, pid = line_of(request.stack), run.processes[request.process].pid
        who = f"{run.builder.where(line)} (pid {pid})" if line else f"Pid {pid}"
        if limit := request.facts.get("address_limit"):
            yield f"Its address space was limited to {units.size(limit)} (ulimit -v), reservations included."
        outcome = "was refused" if request.kind == "refused" else "was the last to allocate a large block,"
        yield f"{who} {outcome} {units.size(request.facts['bytes'])}."


def _holdings(run: RunData, last: Reading, until: float = float("inf")) -> Iterator[Holding]:
    sizes = {int(number): size for number, size in last.by_process.items() if int(number) in run.processes}
    for number in sorted(sizes, key=lambda number: -sizes[number])[:_MOST_PROCESSES]:
        process = run.processes[number]
        if sizes[number] >= thresholds.MIN_HOLDING_SHARE * max(sizes.values()):
            censuses = [census for census in run.record.censuses.get(number, ()) if census.time <= until]
            moment = run.snapshot(process, censuses[-1]) if censuses else None
            parts = (
                holdings_of(moment, thresholds.MIN_HOLDING_SHARE * moment.window.judged[0].resident) if moment else []
            )
            parts = parts[:_MOST_HOLDERS] or [Holding(process.pid, "", sizes[number], None, None)]
            yield from (dataclasses.replace(part, process=name_of(process)) for part in parts)


def _on_device(run: RunData) -> PostMortem:
    pid = run.record.header.memory_error
    evidence, held = [f"An allocation on the GPU failed in pid {pid}, and the error was not caught."], []
    cards = {pool.memory.card for pool in run.pools if pool.process.pid == pid}
    for pool in (pool for pool in run.pools if pool.memory.card in cards):
        last = pool.seen[-1][1]
        sizes = {"in use": last.in_use, "at its peak": last.peak, "reserved": last.pool}
        figures = ", ".join(f"{units.size(size)} {name}" for name, size in sizes.items() if size is not None)
        limit = f", out of {units.size(last.limit or last.total or 0)}" if last.limit or last.total else ""
        evidence.append(f"On {pool.memory.name}, {last.framework} in pid {pool.process.pid} had {figures}{limit}.")
        held += holdings_of(pool.snapshot(run.builder), thresholds.MIN_HOLDING_SHARE * last.in_use)[:_MOST_HOLDERS]
    for uuid in cards:
        card = next(
            (s.gpus[uuid] for s in reversed(run.record.readings) if s.gpus.get(uuid, {}).get("by_process")), None
        )
        if (
            card
            and (others := card["total"] - card["free"] - sum(card["by_process"].values()))
            > thresholds.MIN_HOLDING_SHARE * card["total"]
        ):
            evidence.append(f"Other programs had {units.size(others)} of GPU {card['index']}.")
    return PostMortem(True, tuple(evidence), tuple(sorted(held, key=lambda part: -part.bytes)))
