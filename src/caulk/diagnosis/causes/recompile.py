"""JAX or torch.compile compiles again and again."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import library_advice, packages
from caulk.diagnosis.growth.component import Component, HolderComponent
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import NO_FRAMES, line_of
from caulk.diagnosis.trends.window import ReadingWindow
from caulk.diagnosis.verdict import LEAK, NOTE, Finding, Inconclusive
from caulk.record.census import ITEMS, Place
from caulk.record.run import Event

_CHANGES = {  # as in probe/compiles.py
    "closure": "it is a new function object (a new closure, lambda or partial) each time",
    "shape": "the shape of {} changes",
    "bucket": "the shape of {} changes",
    "dtype": "the dtype of {} changes",
    "value": "the value of the static argument {} changes",
    "object": "the static argument {} is another object each time",
}
_FIXES = {
    "jax": {
        "closure": "Define the function and apply jax.jit once, outside the loop, and pass what changes as arguments.",
        "shape": "Pad {} to one fixed length, or to a few bucket sizes, and mask the padding; or use NumPy here.",
        "bucket": "Pad {} to one fixed length, or to fewer bucket sizes, such as powers of two.",
        "dtype": "Cast {} to one fixed dtype before the call.",
        "value": "Take {} out of static_argnums or static_argnames, and pass it as an ordinary, traced argument.",
        "object": "{} is no number, and cannot be traced. Pass the same one each time, and what differs as arrays.",
        "method": (
            "A jitted method is compiled again for each object. Make it a plain function outside the class, jit that, "
            "and pass it the arrays that it now reads from {}."
        ),
        "": "Keep its shapes and static arguments fixed. JAX_EXPLAIN_CACHE_MISSES=1 prints what differs.",
    },
    "torch": {
        "closure": "Call torch.compile once, outside the loop, and pass what changes as tensors.",
        "shape": "Pad {} to one fixed length and mask the padding, or compile with dynamic=True.",
        "dtype": "Cast {} to one fixed dtype before the call.",
        "value": "Keep {} in a tensor or buffer, not in a Python value, which torch.compile takes for a constant.",
        "": "Keep its shapes and Python values fixed. TORCH_LOGS=recompiles prints what differs.",
    },
}
_CLEARING = {
    "jax": "call jax.clear_caches() now and then, which gives the memory back but not the time",
    "torch": "call torch.compiler.reset() now and then, or switch its compiling off",
}
_PACKAGES = {"jax": ("jax", "jaxlib"), "torch": ("torch", "sympy", "functorch")}
_COMPILER_FOLDERS = {
    "jax": ("/jax/", "/jaxlib/"),
    "torch": ("/torch/_", "/torch/fx/", "/torch/utils/", "/sympy/"),
}


@dataclass
class _Series:
    """The compiles of one function from one line. Each event's count and seconds include those before it."""

    events: list[Event]
    line: Place | None

    @property
    def facts(self) -> dict[str, object]:
        return self.events[-1].facts

    def count_at(self, window: ReadingWindow, x: float) -> int:
        return max((int(event.facts["count"]) for event in self.events if window.x(event) <= x), default=0)

    @property
    def count(self) -> int:
        return int(self.events[-1].facts["count"])

    @property
    def seconds(self) -> float:
        return float(self.events[-1].facts["seconds"])

    @property
    def change(self) -> tuple[str, str]:
        return Counter((event.facts["change"], event.facts["argument"]) for event in self.events).most_common(1)[0][0]


def examine(run: RunData) -> Iterator[Label]:
    window = run.window
    if window is None:
        return
    by_key: dict[tuple[int, str, Place | None], list[Event]] = {}
    for event in run.events("compile"):
        by_key.setdefault((event.process, event.facts["function"], line_of(event.stack)), []).append(event)
    # One changing length makes every operation that it passes through compile: that is one cause.
    causes: dict[tuple[object, ...], list[_Series]] = {}
    for (process, _, line), events in by_key.items():
        series = _Series(events, line)
        if _recurs(series, window) or _may_recur(series, window):
            change = series.change[0]
            key = (
                process,
                series.facts["framework"],
                _goes_on(series, window),
                change,
                change in ("shape", "bucket") or line,
            )
            causes.setdefault(key, []).append(series)
    leaking: set[int] = set()  # processes whose compiler's memory a costlier group has as a leak
    for group in sorted(causes.values(), key=lambda group: -sum(series.seconds for series in group)):
        group.sort(key=lambda series: -series.seconds)
        label = _label(run, window, group, group[0].events[0].process in leaking)
        leaking |= {group[0].events[0].process} if label.is_leak else set()
        yield label
    if window.axis == "time" and not causes:
        yield from _still_in_set_up(run, [_Series(events, line) for (_, _, line), events in by_key.items()])


def _still_in_set_up(run: RunData, compiled: list[_Series]) -> Iterator[Label]:
    """Makes a run with no steps inconclusive while it still compiles new functions.

    Building a model compiles one small thing after another, and the compiler's memory grows all the while.
    """
    for data in run.host_data:
        own = [series for series in compiled if series.events[0].process == data.process.number]
        start, third = data.window.judged[0].time, data.window.seconds / 3
        thirds = {(event.time - start) // third for series in own for event in series.events} if third else set()
        if 2 in thirds and thirds & {0, 1}:
            finding = run.builder.finding("recompile", NOTE, data.process, (), None)
            parts = _compilers_memory(data, str(own[0].facts["framework"]), own)
            label = Label(finding, data, parts, has_own_evidence=True, is_silent=True)
            if data.window.change([census.resident for census in data.window.moments]) >= thresholds.MIN_COMPILE_BYTES:
                reason = "New functions were still being compiled, as in set-up: run it twice as long."
                label = dataclasses.replace(label, inconclusive=Inconclusive(reason))
            yield label


def _recurs(series: _Series, window: ReadingWindow) -> bool:
    """Whether one function was compiled often enough, and over enough of the run, for a finding."""
    if window.axis == "time":
        return (
            series.count >= thresholds.MIN_COMPILES_WITHOUT_STEPS
            and series.events[-1].time - series.events[0].time > window.span() / 2
        )
    return (
        series.count >= thresholds.MIN_COMPILES
        and len({window.x(event) for event in series.events}) >= thresholds.MIN_COMPILE_MOMENTS
    )


def _may_recur(series: _Series, window: ReadingWindow) -> bool:
    """Whether the user's own function was compiled up to the end, though too few times for a verdict."""
    change, argument = series.change
    late = series.events[-1].time >= window.judged[-1].time - thresholds.LATE_COMPILE_SHARE * window.seconds
    return (
        window.axis == "time"
        and series.count >= thresholds.MIN_COMPILES
        and late
        and bool(argument or change == "closure")
    )


def _goes_on(series: _Series, window: ReadingWindow) -> bool:
    """Whether the compiles go on late in the run, without slowing much."""
    start, span = window.x(window.judged[0]), window.span()
    before, middle = (series.count_at(window, start + share * span) for share in (0, 0.5))
    moments = {window.x(event) for event in series.events if window.x(event) >= start}
    late = max(moments, default=start) >= start + (1 - thresholds.LATE_COMPILE_SHARE) * span
    return (
        late
        and len(moments) >= thresholds.MIN_COMPILE_MOMENTS
        and series.count - middle >= thresholds.SLOWED_COMPILES_RATIO * (middle - before)
    )


def _label(run: RunData, window: ReadingWindow, group: list[_Series], shares_a_leak: bool) -> Label:
    main, builder = group[0], run.builder
    process, framework = builder.processes[main.events[0].process], str(main.facts["framework"])
    change, argument = main.change
    argument = argument or "its input"
    count, seconds = sum(series.count for series in group), sum(series.seconds for series in group)
    reason = _CHANGES[change].format(argument) if change else "what changes was not found"
    if framework == "torch":
        reason = reason.replace("the static argument ", "")
    evidence = [f"{main.facts['function']}() was compiled {main.count} times: {reason}."]
    if others := sorted({str(series.facts["function"]) for series in group[1:]}):
        evidence.append(f"So were {len(group) - 1} other calls, such as {', '.join(others[:3])}.")
    evidence.append(f"Compiling took {units.duration(seconds)}.")
    is_method = framework == "jax" and change in ("value", "object") and argument.split(", ")[0] == "self"
    fix = _FIXES[framework]["method" if is_method else change].format("self" if is_method else argument)
    stack = main.events[-1].stack
    library = packages.library_behind(run.record.header, stack)
    if library and (change not in ("shape", "bucket", "dtype") or not any(place.user for place in stack)):
        bug = library_advice.as_a_bug(run.record.header, library, _CLEARING[framework])
        fix = (
            f"{library.package} makes this call. Give it the same functions, objects and shapes each time. If you do "
            f"so already, {bug}"
        )
    site, summary = builder.site(main.line, "Called"), f"{units.count(count)} compiles"
    finding = builder.finding("recompile", LEAK, process, evidence, fix, site, summary=summary, graded_by_rate=False)
    finding = dataclasses.replace(finding, library=library)

    def note(more: str) -> Finding:
        return dataclasses.replace(finding, severity=NOTE, evidence=(f"{evidence[0]} {more}", *evidence[1:]))

    if not _goes_on(main, window):
        return Label(note("It has since stopped."))
    data = run.data_of(process)
    if not data and (trend := window.lowest(lambda reading: reading.by_process.get(str(process.number))).rise(0)):
        finding = window.add_rates(dataclasses.replace(finding, bytes=round(trend.growth)), trend.slope)
    label = Label(finding, data, _compilers_memory(data, framework, group) if data else (), has_own_evidence=True)
    if change == "bucket" and main.count < thresholds.MAX_BUCKETS:
        bounded = note("Its lengths are round numbers, so this ends once each bucket has been met.")
        return dataclasses.replace(label, finding=dataclasses.replace(bounded, accumulates=False))
    if not _recurs(main, window):
        why = Inconclusive(f"{evidence[0]} That may be warm-up, or go on for good: run it twice as long.")
        return dataclasses.replace(label, finding=dataclasses.replace(finding, severity=NOTE), inconclusive=why)
    if finding.bytes + label.bytes >= thresholds.MIN_COMPILE_BYTES and not shares_a_leak:
        return label
    if seconds < thresholds.MIN_COMPILE_TIME_SHARE * window.seconds and not shares_a_leak:
        finding = note("This costs little memory or time so far.")
    return dataclasses.replace(label, finding=dataclasses.replace(finding, accumulates=False))


def _compilers_memory(data: ProcessData, framework: str, group: list[_Series]) -> tuple[Component, ...]:
    """The compiler's caches, its executables and the heap that they break up."""
    calls = {series.line for series in group}

    def is_the_compilers(line: Place) -> bool:
        callee = data.sites.callee_of(line)
        return line == NO_FRAMES or line in calls or any(part in callee.file for part in _COMPILER_FOLDERS[framework])

    def is_a_cache(grower: HolderComponent) -> bool:
        holder = grower.holder
        if holder.lineage[0].latest.name.partition(".")[0] in _PACKAGES[framework]:
            return True
        if any("PjitFunction" in link.latest.type for link in holder.lineage):
            return True
        if not holder.latest.library and (ITEMS, "") in holder.children:
            return False  # the user's own container, whatever is in it
        line = data.sites.blame(grower.members, grower.native_lines)
        return is_the_compilers(line[0]) if line else bool(holder.latest.library)

    parts: list[Component] = [grower for grower in data.growers if is_a_cache(grower)]
    if data.garbage and (line := data.sites.blame(data.garbage.members, [])) and is_the_compilers(line[0]):
        parts.append(data.garbage)
    parts += [site for site in data.unheld if is_the_compilers(site.line) and not site.trend.swing]
    return (*parts, *data.outside_live_blocks())
