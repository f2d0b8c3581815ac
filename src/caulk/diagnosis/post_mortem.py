"""After a kill or a failed allocation: whether it was for memory, and what held the memory at the end."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.largest import largest_holders, locate
from caulk.diagnosis.lines import NO_FRAMES
from caulk.diagnosis.scene import line_of
from caulk.diagnosis.verdict import Holding, PostMortem
from caulk.record.run import Process, Sample

_LAST_MOMENTS = 10.0  # seconds: a large process takes that long to give its memory back
_LEAST_SHARE = 0.1
_NEAR_SHARE = 0.1  # of the limit left
_MOST_PROCESSES = _MOST_HOLDERS = 3
_KILLED = (-9, 128 + 9)  # by SIGKILL, directly or as a shell reports it


def post_mortem_of(inquiry: Inquiry) -> PostMortem | None:
    header, samples = inquiry.record.header, inquiry.record.samples
    killed = header.status in _KILLED and not header.interrupted
    if not samples or not (killed or header.ended in ("out-of-memory", "lost")):
        return None
    last = max((s for s in samples if s.time >= samples[-1].time - _LAST_MOMENTS), key=lambda sample: sample.bytes)
    near = last.headroom < _NEAR_SHARE * last.limit
    for_memory = True if header.ended == "out-of-memory" else None if near or header.kills is None else False
    held = tuple(_holdings(inquiry, last)) if for_memory or near else ()
    return PostMortem(for_memory, tuple(_evidence(inquiry, last, for_memory)), held)


def _evidence(inquiry: Inquiry, last: Sample, for_memory: bool | None) -> Iterator[str]:
    header = inquiry.record.header
    counter = "its cgroup" if header.kill_counter == "cgroup" else "this machine"
    if header.memory_error:
        yield f"An allocation failed in pid {header.memory_error}, and the error was not caught."
    elif header.kills:
        yield f"The kernel counted {header.kills} out-of-memory kill{'s' * (header.kills > 1)} in {counter}."
    elif header.kills is not None and header.status in _KILLED:
        sender = "so a scheduler that polls memory is the likely sender" if for_memory else "so this was not for memory"
        yield f"The kernel counted no out-of-memory kill in {counter}, {sender}."
    yield (
        f"At the end the run used {units.size(last.bytes)}, and {units.size(max(last.headroom, 0))} of the "
        f"{units.size(last.limit)} limit ({last.limit_source}) was left."
    )
    requests = [*inquiry.events("large"), *inquiry.events("refused")]
    if for_memory and requests and header.seconds - requests[-1].time < _LAST_MOMENTS:
        request = requests[-1]
        line, pid = line_of(request.stack), inquiry.scene.processes[request.process].pid
        who = f"{inquiry.scene.where(line)} (pid {pid})" if line else f"Pid {pid}"
        outcome = "was refused" if request.kind == "refused" else "was the last to allocate a large block,"
        yield f"{who} {outcome} {units.size(request.facts['bytes'])}."


def _holdings(inquiry: Inquiry, last: Sample) -> Iterator[Holding]:
    sizes = {int(number): size for number, size in last.by_process.items() if int(number) in inquiry.scene.processes}
    for number in sorted(sizes, key=lambda number: -sizes[number])[:_MOST_PROCESSES]:
        process = inquiry.scene.processes[number]
        if sizes[number] >= _LEAST_SHARE * max(sizes.values()):
            parts = sorted(_parts(inquiry, process), key=lambda part: -part.bytes)[:_MOST_HOLDERS]
            yield from parts or [Holding(process.pid, process.name, sizes[number], None, None)]


def _parts(inquiry: Inquiry, process: Process) -> Iterator[Holding]:
    censuses = inquiry.record.censuses.get(process.number)
    if not censuses:
        return
    case = inquiry.snapshot(process, censuses[-1])
    least = _LEAST_SHARE * censuses[-1].resident
    for holder in largest_holders(case, least, lambda holder: holder.total("bytes")[0]):
        site, path = locate(case, holder)
        name = "".join(link.text for link in path)
        yield Holding(process.pid, process.name, round(holder.total("bytes")[0]), name, site)
    for line, series in case.lines.unheld.items():
        if series[0] >= least and line != NO_FRAMES:
            yield Holding(process.pid, process.name, round(series[0]), None, inquiry.scene.site(line))
