"""One verdict from the records of several supervisors. No time of one is ever compared with another's clock."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.diagnose import Examination, conclude, room_of
from caulk.diagnosis.planning.demand import Demand, demands_of
from caulk.diagnosis.summary import overhead, severity, workers
from caulk.diagnosis.summary.forecast import forecast_of, most_pressing
from caulk.diagnosis.verdict import (
    HOST,
    LEAK,
    Action,
    Finding,
    Forecast,
    Governing,
    Ledger,
    Machine,
    PostMortem,
    Verdict,
    Worker,
)
from caulk.record.run import Header, Reading

_T = TypeVar("_T")
_ENDINGS = ("out-of-memory", "running", "signalled", "exited", "lost")
_MOST_BLIND_SPOTS = 8


@dataclass(frozen=True)
class Part:
    """All that the merge needs of one record, which can then be dropped."""

    host: str
    node: str
    is_ray_node: bool
    verdict: Verdict
    room: Reading | None  # at the end of the evidence
    judged: tuple[Worker, ...]
    processes: int  # that had a probe
    has_grown: bool  # from outside, in the second half
    age: float = 0.0  # the seconds that its record has gone on since it was judged
    demands: tuple[Demand, ...] = ()  # for a plan


def part_of(examination: Examination) -> Part:
    run = examination.run
    header, judged = run.record.header, tuple(workers.judged_workers(run))
    probed = len({process.pid for process in run.record.processes if process.python})
    node, verdict = workers.node_of(header), conclude(examination)
    late = [reading.bytes for reading in run.record.readings if reading.time >= header.seconds / 2]
    has_grown = bool(late) and max(late) - late[0] >= thresholds.MIN_UNJUDGED_GROWTH_BYTES
    room = room_of(run)
    demands = demands_of(examination.resolution, verdict, room)
    return Part(header.host, node, node != header.host, verdict, room, judged, probed, has_grown, demands=demands)


def brought_forward(part: Part, header: Header, last: Reading) -> Part:
    """An earlier conclusion, with the counts and the ending that its record has now."""
    verdict, age = part.verdict, max(header.seconds - part.verdict.seconds, 0)
    left = verdict.forecast.seconds_left
    verdict = dataclasses.replace(
        verdict,
        ended=header.ended,
        status=header.status,
        seconds=header.seconds,
        steps=last.steps or None,
        peak_bytes=max(verdict.peak_bytes or 0, last.bytes),
        forecast=dataclasses.replace(verdict.forecast, seconds_left=left and max(left - age, 0)),
    )
    return dataclasses.replace(part, verdict=verdict, age=age)


def merge(parts: Sequence[Part], unread: Sequence[str] = ()) -> Verdict:
    """One verdict from the parts. `unread` says why each of the run's other records could not be read."""
    if len(parts) == 1 and not unread and not parts[0].is_ray_node:
        return parts[0].verdict
    verdicts = [part.verdict for part in parts]
    speed = _total(verdict.steps_per_second for verdict in verdicts)
    findings = _findings(parts, speed)
    parts = [_on_its_node(part, parts) for part in parts]
    forecasts = {host: _forecast(group, speed) for host, group in _grouped(parts, lambda part: part.host).items()}
    programs = [part.verdict for part in parts if not part.is_ray_node]
    programs = programs or [dataclasses.replace(verdict, interrupted=False) for verdict in verdicts]
    ending = min(programs, key=lambda verdict: (_ENDINGS.index(verdict.ended), not verdict.status))
    # A process that only waits, as a driver does, leaves too little to judge, and takes too little to matter.
    unsettled = [part for part in parts if part.verdict.verdict == "inconclusive" and not _is_idle(part, parts)]
    states = {verdict.verdict for verdict in verdicts} - {"inconclusive"}
    state = "inconclusive" if unsettled or unread else "bounded" if "bounded" in states else "steady"
    first_unsettled = unsettled[0] if unsettled and "growing" not in states else None
    reason = first_unsettled and f"On {first_unsettled.node}: {first_unsettled.verdict.reason}"
    return dataclasses.replace(
        ending,
        verdict="growing" if "growing" in states else state,
        reason=reason or ("Not every record could be read." if unread and "growing" not in states else None),
        seconds_needed=first_unsettled.verdict.seconds_needed if first_unsettled else None,
        seconds=max(verdict.seconds for verdict in verdicts),
        watched=False,
        steps=_total(verdict.steps for verdict in verdicts),
        episodes=_total(verdict.episodes for verdict in verdicts),
        resets=_total(verdict.resets for verdict in verdicts),
        updates=_total(verdict.updates for verdict in verdicts),
        peak_bytes=_total(verdict.peak_bytes for verdict in verdicts),
        usual_bytes=_total(verdict.usual_bytes for verdict in verdicts),
        steps_per_second=speed,
        census_share=max((verdict.census_share or 0 for verdict in verdicts), default=None),
        overhead=overhead.of_all(verdict.overhead for verdict in verdicts),
        findings=findings,
        forecast=_first_to_fill(parts, forecasts),
        ledger=_ledger([verdict.ledger for verdict in verdicts]),
        blind_spots=(*unread, *_blind_spots(parts))[:_MOST_BLIND_SPOTS],
        cleanups=tuple(cleanup for verdict in verdicts for cleanup in verdict.cleanups),
        post_mortem=_post_mortem(parts),
        devices=tuple(dataclasses.replace(device, node=p.node) for p in parts for device in p.verdict.devices),
        applied=tuple(dict.fromkeys(setting for verdict in verdicts for setting in verdict.applied)),
        governor=_governor([verdict.governor for verdict in verdicts if verdict.governor]),
        buffers=tuple(dict.fromkeys(buffer for verdict in verdicts for buffer in verdict.buffers)),
        setup=max((verdict.setup for verdict in verdicts), key=lambda setup: len(setup.imported)),
        phases=max(verdicts, key=lambda verdict: (verdict.updates or 0, verdict.steps or 0)).phases,
        nodes=tuple(_node(group, forecasts) for group in _grouped(parts, lambda part: part.node).values()),
    )


def _grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> dict[Hashable, list[_T]]:
    groups: dict[Hashable, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _on_its_node(part: Part, parts: Sequence[Part]) -> Part:
    """Puts Ray's driver, which has a record of its own, on the node of its host."""
    nodes = [] if part.is_ray_node else [other.node for other in parts if other.is_ray_node and other.host == part.host]
    return dataclasses.replace(part, node=nodes[0]) if len(nodes) == 1 else part


def _total(figures: Iterable[_T | None]) -> _T | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known[1:], known[0]) if known else None  # type: ignore[call-overload]


def _is_idle(part: Part, parts: Sequence[Part]) -> bool:
    is_any_judged = any(other.verdict.verdict != "inconclusive" and other.judged for other in parts)
    return is_any_judged and not part.verdict.steps and not part.verdict.updates and not part.has_grown


def _findings(parts: Sequence[Part], speed: float | None) -> tuple[Finding, ...]:
    """All the parts' findings, merged, with their rates by the whole run's steps."""
    found = []
    for part in parts:
        own_speed = part.verdict.steps_per_second
        for finding in part.verdict.findings:
            each = finding.bytes_per_step
            if speed and own_speed and each is not None:
                each *= own_speed / speed
            elif speed and finding.bytes_per_second:
                each = finding.bytes_per_second / speed
            found.append(dataclasses.replace(finding, bytes_per_step=each))
    judged = [worker for part in parts for worker in part.judged]
    merged = severity.merge_workers(found, lambda finding: finding.memory == HOST)
    return tuple(workers.among_peers(finding, judged) for finding in severity.by_cost(merged))


def _forecast(parts: list[Part], speed: float | None) -> Forecast:
    """The forecast of one host. Its supervisors share its limit, unless each was given one of its own."""
    forecasts = [part.verdict.forecast for part in parts]
    living = [part for part in parts if part.verdict.ended != "lost"] or parts
    rooms = [part.room for part in living if part.room and part.room.limit_source != "--limit"]
    if len(rooms) > 1:
        used = sum(room.bytes for room in rooms)
        # The kernel's figures count the other supervisors' processes already. Slurm's variables do not.
        rooms = [dataclasses.replace(r, headroom=r.limit - used) if r.limit_source == "Slurm" else r for r in rooms]
        room = dataclasses.replace(min(rooms, key=lambda room: room.headroom), bytes=used)
        on_host = [finding for part in living for finding in part.verdict.findings if finding.memory == HOST]
        forecasts.insert(
            0,
            forecast_of(
                on_host, room, max(part.verdict.seconds - part.room.time for part in living if part.room), None
            ),
        )
    forecast = most_pressing(forecasts[0], forecasts[1:])
    left = forecast.seconds_left
    names = [part.node for part in parts if any(finding.severity == LEAK for finding in part.verdict.findings)]
    node = names[0] if len(set(names)) == 1 else parts[0].host
    return dataclasses.replace(
        forecast, node=node, steps_left=round(left * speed) if left is not None and speed else None
    )


def _first_to_fill(parts: Sequence[Part], forecasts: dict[Hashable, Forecast]) -> Forecast:
    """The most pressing forecast. A silent host's is unknown while others go on."""
    heard = {part.host for part in parts if part.verdict.ended != "lost"} or forecasts.keys()
    growing = [part.host for part in parts if part.verdict.verdict == "growing"]
    if growing and not heard & set(growing):
        silent = forecasts[growing[0]]
        return Forecast(silent.limit_bytes, silent.limit_source, node=silent.node)
    first, *others = sorted(
        (forecast for host, forecast in forecasts.items() if host in heard),
        key=lambda forecast: -(forecast.plateau_bytes or 0) / (forecast.limit_bytes or 1),
    )
    return most_pressing(first, others)


def _node(parts: list[Part], forecasts: dict[Hashable, Forecast]) -> Machine:
    verdicts = [part.verdict for part in parts]
    states = [verdict.verdict for verdict in verdicts]
    lost = [verdict for verdict in verdicts if verdict.ended == "lost"]
    return Machine(
        name=parts[0].node,
        host=parts[0].host,
        verdict=next(state for state in ("growing", "inconclusive", "bounded", "steady") if state in states),
        ended="lost" if lost else min((verdict.ended for verdict in verdicts), key=_ENDINGS.index),
        seconds=max(verdict.seconds for verdict in lost or verdicts),
        processes=sum(part.processes for part in parts),
        steps=_total(verdict.steps for verdict in verdicts),
        peak_bytes=_total(verdict.peak_bytes for verdict in verdicts),
        forecast=forecasts[parts[0].host],
    )


def _ledger(ledgers: list[Ledger]) -> Ledger:
    parts: Counter[str] = Counter()
    for ledger in ledgers:
        parts.update(dict(ledger.parts))
    growth, unexplained = (
        _total(getattr(one, name) for one in ledgers) for name in ("growth_bytes", "unexplained_bytes")
    )
    return Ledger(growth, unexplained, tuple(parts.most_common()))


def _blind_spots(parts: Sequence[Part]) -> Iterable[str]:
    if all(part.is_ray_node for part in parts):
        yield "caulk was not inside Ray's driver. To see that too, start it with `caulk run`."
    if ages := [part.age for part in parts if part.age]:
        yield (
            f"Up to the last {units.duration(max(ages))} of {len(ages)} records, for which an earlier verdict is used. "
            "For a fresh one, give that record's file to `caulk report`."
        )
    pairs = [(spot, part.node) for part in parts for spot in part.verdict.blind_spots]
    for spot, group in _grouped(pairs, lambda pair: pair[0]).items():
        nodes = {node for _, node in group}
        yield f"{spot} ({f'On {len(nodes)} nodes' if len(nodes) > 1 else f'On {group[0][1]}'}.)"


def _post_mortem(parts: Sequence[Part]) -> PostMortem | None:
    """The post-mortem of the record whose end is likeliest to have been for memory."""
    is_all_lost = all(part.verdict.ended == "lost" for part in parts)
    found = [(part.node, told) for part in parts if (told := part.verdict.post_mortem)]
    found = [(node, told) for node, told in found if told.held or told.for_memory is not None or is_all_lost]
    if not found:
        return None
    node, told = max(found, key=lambda pair: (bool(pair[1].for_memory), sum(part.bytes for part in pair[1].held)))
    return dataclasses.replace(told, evidence=(f"On {node}:", *told.evidence), node=node)


def _governor(governors: list[Governing]) -> Governing | None:
    actions = _grouped((action for governor in governors for action in governor.actions), lambda action: action.action)
    fields = ("runs", "paid", "seconds", "bytes")
    totals = (
        Action(all_[0].action, *(sum(getattr(one, name) for one in all_) for name in fields))
        for all_ in actions.values()
    )
    if not governors:
        return None
    return Governing(sum(one.processes for one in governors), max(one.share for one in governors), tuple(totals))
