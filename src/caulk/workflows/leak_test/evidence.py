"""Turns a leak test's notes into a record, by the supervisor's own decoder."""

import itertools
import json
import linecache
import os
import platform
from collections import defaultdict
from dataclasses import replace
from typing import Any

from caulk.limits import Limits
from caulk.probe.libraries.ipython import cell_numbers
from caulk.record.census import DESCRIPTOR, GARBAGE, THREAD, Census
from caulk.record.run import Event, ExactCounts, Process, Reading, Record
from caulk.supervisor import proc
from caulk.supervisor.decoder import Decoder
from caulk.supervisor.member import Member
from caulk.supervisor.source.files import Sources
from caulk.supervisor.tree import Tree
from caulk.workflows.leak_test.runner_memory import without_runner_memory
from caulk.workflows.runs.create import new_header

_EVENTS = ("compile", "started")  # the others are about waste, which fails no test
_MALLOC_OVERHEAD = 1.035  # at worst: a header for 512 bytes, or a page for 128 kB

_Mark = dict[str, Any]  # the counts that the probe notes beside a census


class _OwnTree(Tree):
    """This process and its children, named without psutil."""

    def _identify(self, member: Member) -> None:
        process = member.process
        process.parent_pid, process.name = proc.fields(process.pid, "status").get("PPid", 0), proc.name(process.pid)


def record_of(lines: list[bytes]) -> Record:
    """Builds a record from the probe's notes.

    A mark with `calls` makes each call a step, unless the calls take env steps of their own.
    """
    pid, header, limits = os.getpid(), new_header("a trial"), Limits(None)
    header.kill_counter, header.task_limit = limits.kill_counter, proc.soft_limit(pid, "processes")
    tree = _OwnTree(pid)
    decoder = Decoder(tree, 0.0, Sources())
    decoded, events, marks = _decode(lines, decoder, tree.root)
    if "calls" in marks[0] and len({mark["steps"] for mark in marks}) < len(marks):
        marks = [mark | {"steps": mark["calls"]} for mark in marks]
    began = decoded[0].time
    whole = [
        replace(census, time=census.time - began, **{name: mark[name] for name in ("steps", "episodes", "updates")})
        for census, mark in zip(decoded, marks, strict=True)
    ]
    captures = {address for mark in marks for address in mark["captures"]}
    censuses = [
        replace(without_runner_memory(census, captures), resident=census.resident - _unseen(census, mark))
        for census, mark in zip(whole, marks, strict=True)
    ]
    censuses = _without_old_blocks(censuses)
    header.seconds, header.ended, header.watched = censuses[-1].time, "exited", True
    process = tree.root.process
    process.python, process.last_seen = platform.python_version(), header.seconds
    process.descriptor_limit = proc.soft_limit(pid, "open files")
    readings = [_reading(census, mark, tree, limits) for census, mark in zip(censuses, marks, strict=True)]
    events = [_placed(replace(event, time=event.time - began), censuses) for event in events]
    processes: list[Process] = [member.process for member in tree.living.values()]
    for child in processes[1:]:
        child.parent_pid = child.parent_pid or pid
    header.cells = cell_numbers()
    cells = Sources(lambda file: "".join(linecache.getlines(file)))
    source_lines = {place: text or cells.line(*place) for place, text in decoder.take_lines().items()}
    garbage = [_garbage(census) for census in censuses]
    held = [
        sum(node.bytes for node in census.nodes) + before.minor_bytes - waiting
        for census, before, waiting in zip(censuses, whole, garbage, strict=True)
    ]
    exact = ExactCounts(held, garbage, _unsized(whole, marks), [sum(mark["children"].values()) for mark in marks])
    events = [event for event in events if event.time > 0]
    return Record(header, processes, readings, {process.number: censuses}, source_lines, events, exact)


def _decode(lines: list[bytes], decoder: Decoder, member: Member) -> tuple[list[Census], list[Event], list[_Mark]]:
    """Sorts the probe's notes into censuses, events, and the mark that goes with each census."""
    censuses, events, marks = [], [], []
    for line in filter(None, lines):
        if line.startswith(b"{"):
            stored = json.dumps(decoder.census(member, line), default=vars)
            censuses.append(Census.from_json(json.loads(stored)))
            continue
        kind, _, text = line.decode(errors="replace").partition(" ")
        if kind == "mark":
            marks.append(json.loads(text))
        elif kind == "bounded":
            decoder.declare_bound(text)
        elif kind == "event" and json.loads(text)["kind"] in _EVENTS:
            event, series = decoder.event(member, text)
            if series is not None:
                events.append(event)
    return censuses, events, marks


def _unseen(census: Census, mark: _Mark) -> int:
    """The bytes of captured output that the census missed.

    The buffers of captured output have a size in a census only if the sampler saw them allocated.
    """
    return 0 if census.sees_malloc else int(mark["captured"])


def _unsized(censuses: list[Census], marks: list[_Mark]) -> list[float]:
    """At each census, the bytes from malloc that it could not size.

    Small objects do not come from malloc, so a fall in what was sized must not read as a rise in the rest.
    """
    sized = (c.minor_bytes + sum(node.bytes + node.reserved for node in c.nodes) for c in censuses)
    return [
        mark["malloc"] - _unseen(census, mark) - _MALLOC_OVERHEAD * most
        for census, mark, most in zip(censuses, marks, itertools.accumulate(sized, max), strict=True)
    ]


def _without_old_blocks(censuses: list[Census]) -> list[Census]:
    """Drops the held blocks of stacks that never grew.

    What an earlier test put in the same container must not pass for the line of this one's leak.
    """
    totals: dict[int, list[int]] = defaultdict(lambda: [0] * len(censuses))
    for index, census in enumerate(censuses):
        for blocks in census.blocks:
            totals[blocks.stack][index] += blocks.bytes
    new = {stack for stack, series in totals.items() if max(series) > series[0]}
    return [
        replace(c, blocks=[one for one in c.blocks if not one.node or one.stack in new], young=None) for c in censuses
    ]


def _garbage(census: Census) -> float:
    is_garbage = [False]
    for node in census.nodes:
        is_garbage.append(is_garbage[node.parent] or node.edge == GARBAGE)
    return sum(node.bytes for node, waits in zip(census.nodes, is_garbage[1:], strict=True) if waits)


def _reading(census: Census, mark: _Mark, tree: Tree, limits: Limits) -> Reading:
    number = str(tree.root.process.number)
    sizes = {number: census.resident}
    for child, size in mark["children"].items():
        process = tree.member(int(child), census.time).process
        process.last_seen, sizes[str(process.number)] = census.time, size
    counts = [sum(one.number for one in census.openings if one.what == what) for what in (DESCRIPTOR, THREAD)]
    total = sum(sizes.values())
    progress = census.steps, census.episodes, census.occasions[0], census.updates
    return Reading(census.time, total, *limits.read(total), *progress, sizes, {number: counts}, shm=limits.shm())


def _placed(event: Event, censuses: list[Census]) -> Event:
    """The event, with the counts of the census that follows it."""
    following = next((census for census in censuses if census.time >= event.time), censuses[-1])
    return replace(event, steps=following.steps, updates=following.updates)
