"""Growth in a process that has no probe, told by the part of its address space that grows."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.trends.fit import Curve
from caulk.diagnosis.trends.window import ReadingWindow
from caulk.diagnosis.verdict import LEAK, NOTE, Finding, Inconclusive
from caulk.record.run import JAVA_HEAP, Process, Reading

_RESIDENT, _WRITABLE = 0, 1

_ATTACH = (
    "If it is Python, `caulk attach {pid}` tells a leak from a buffer and finds the line, with no restart; if not, use "
    "a heap profiler."
)
_START_IT = (
    "caulk could not get inside this process. If it is Python, start it with `caulk run` for the cause and the line; "
    "if not, use a heap profiler."
)
_WITHOUT_A_PROBE = (
    "If it is Python, give it the version that caulk was installed with, keep PYTHONPATH, and leave out -I, -E and -S: "
    "caulk then finds the cause and the line. If not, use a heap profiler, such as heaptrack."
)
_JAVA_FIX = (
    "Free off-heap memory when it is done with: close each NDManager, Arena or native object. A direct ByteBuffer is "
    "freed only once nothing refers to it, so drop or reuse them, and cap them with -XX:MaxDirectMemorySize. "
    "-XX:NativeMemoryTracking=summary and `jcmd PID VM.native_memory` tell which kind grows."
)


def examine(run: RunData) -> Iterator[Label]:
    window = run.window
    if window is None or window.seconds < thresholds.MIN_OUTSIDE_SECONDS:
        return
    for process in run.lasting(run.record.processes):
        if process.python:
            continue
        if finding := _finding(run, window, process):
            yield Label(finding, components=(run.other_processes,), has_own_evidence=True)
        if (growth := _changes(window, process).get(JAVA_HEAP, 0)) >= thresholds.MIN_JVM_BYTES:
            reason = (
                f"The Java heap grew by {units.size(growth)}. It stops at -Xmx; whether it holds garbage or a leak "
                "cannot be told from outside, and `jcmd PID GC.class_histogram` tells."
            )
            finding = run.builder.finding("unattributed", NOTE, process, [reason], None)
            yield Label(finding, is_silent=True, inconclusive=Inconclusive(reason))


def _curve(window: ReadingWindow, process: Process, parts: set[str], column: int = _RESIDENT) -> Curve:
    def figure(reading: Reading) -> float | None:
        known = reading.mappings.get(str(process.number))
        return sum(known[part][column] for part in parts if part in known) if known else None

    return window.lowest(figure)


def _changes(window: ReadingWindow, process: Process) -> dict[str, float]:
    """The change after warm-up in each part of a process's address space."""
    names = {part for reading in window.judged for part in reading.mappings.get(str(process.number), ())}
    return {part: (ys := _curve(window, process, {part}).ys)[-1] - ys[0] for part in sorted(names)}


def _finding(run: RunData, window: ReadingWindow, process: Process) -> Finding | None:
    changes = _changes(window, process)
    names = set(changes)
    is_java, native = JAVA_HEAP in names, _curve(window, process, names - {JAVA_HEAP})
    trend = native.rise(thresholds.MIN_JVM_BYTES if is_java else thresholds.MIN_OUTSIDE_BYTES) if names else None
    if trend is None:
        return None
    least = min(units.MEGABYTE, max(map(abs, changes.values())))
    large = {part: size for part, size in changes.items() if abs(size) >= least}
    parts = ", ".join(f"{part} {'-' if size < 0 else '+'}{units.size(abs(size))}" for part, size in large.items())
    evidence = [f"After warm-up, /proc shows these changes in {process.name} (pid {process.pid}): {parts}."]
    writable = _curve(window, process, names - {JAVA_HEAP}, _WRITABLE)
    if writable.ys[-1] - writable.ys[0] < thresholds.MAX_NEW_MAPPINGS_SHARE * trend.growth:
        to_come = round(max(writable.ys[-1] - native.ys[-1], 0))
        text = f"{process.name} is filling memory that it had already reserved, up to {units.size(writable.ys[-1])}."
        finding = run.builder.finding("filling", NOTE, process, [text, *evidence], None, size=trend.growth)
        return window.add_rates(dataclasses.replace(finding, bytes_to_come=to_come, is_preallocated=True), trend.slope)
    header = run.record.header
    if is_java:
        kind, fix = "native", _JAVA_FIX
        evidence.append("That is off-heap memory, which -Xmx does not limit.")
    else:
        kind = "unattributed"
        fix = _START_IT if header.was_attached else _ATTACH.format(pid=process.pid)
        fix = _WITHOUT_A_PROBE if header.was_started_by_caulk else fix
        evidence.append(
            "From outside the process, caulk cannot tell the cause, nor whether this is a buffer that will stop "
            "growing."
        )
    finding = window.add_rates(
        run.builder.finding(kind, LEAK, process, evidence, fix, size=native.ys[-1] - native.ys[0]), trend.slope
    )
    return finding.as_note("It is levelling off.") if native.is_slowing else finding
