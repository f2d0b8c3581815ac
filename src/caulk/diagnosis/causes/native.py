"""C allocations grow and no Python object holds them."""

import dataclasses
import os
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import library_advice, packages
from caulk.diagnosis.growth.component import SiteComponent
from caulk.diagnosis.growth.label import Label, label_at
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap.sites import NO_FRAMES, add
from caulk.diagnosis.verdict import HOST, RECYCLE_ENV, Cure, Library
from caulk.record.census import NativeFrame, Place


def examine(data: ProcessData) -> Iterator[Label]:
    """Labels the lines of each function together, and then each alone, in case another cause explains the largest."""
    functions: dict[tuple[str, str], list[SiteComponent]] = {}
    for site in data.unheld:
        functions.setdefault((site.line.file, site.line.function), []).append(site)
    for sites in functions.values():
        # One line's temporaries must not drown another's leak.
        rising = sorted((site for site in sites if site.trend.is_rising), key=lambda site: -site.trend.growth)
        if rising:
            groups = [rising[first:] for first in range(len(rising))]
            least = thresholds.MIN_NATIVE_BYTES
            yield from (_label(data, group) for group in groups if sum(site.trend.growth for site in group) >= least)
            continue
        small = [site for site in sites if not site.trend.swing and site.trend.growth < thresholds.MIN_SWING_BYTES]
        if small and data.window.rise(add(*(site.series for site in small)), thresholds.MIN_NATIVE_BYTES):
            yield _label(data, sorted(small, key=lambda site: -data.window.growth(site.series)))


def _label(data: ProcessData, sites: list[SiteComponent]) -> Label:
    line, size = sites[0].line, units.size(sum(site.series[-1] for site in sites))
    growth = sum(data.window.change(site.series) for site in sites)
    evidence = [f"{size} allocated here is still not freed, and no Python object holds it."]
    evidence += [
        f"{units.size(other.series[-1])} of that is from {data.builder.where(other.line)}."
        for other in sites[1:3]
        if data.window.change(other.series) > thresholds.MIN_NAMED_LINE_SHARE * growth
    ]
    if (callee := data.sites.callee_of(line)) != line:
        evidence.append(f"The call that allocates is in {data.builder.where(callee)}, {callee.function}().")
    if data.memory != HOST:
        evidence[0] = f"{size} is in use on the GPU, and no Python object holds it."
    elif line == NO_FRAMES:
        evidence = [f"{size} is in use from threads that run no Python, so there is no Python line to show."]
    frames = data.sites.native_frames(line)
    library = packages.library_of_c_memory(data.record.header, data.sites.heaviest_stack((), unheld=[line]), frames)
    at_fault = library if library and not packages.is_foundation(library) else None
    fix = _fix(data, line, at_fault)
    label = label_at(data, sites, "native", fix, evidence, None if line == NO_FRAMES else (line, False))
    finding = dataclasses.replace(label.finding, library=library, native_frames=tuple(map(_frame_text, frames)))
    cure = Cure(RECYCLE_ENV) if at_fault and data.memory == HOST else None
    return dataclasses.replace(label, finding=finding).cured_by(cure)


def _frame_text(frame: NativeFrame) -> str:
    return f"{os.path.basename(frame.object) or 'generated code'}: {packages.symbol_of(frame)}+{frame.offset:#x}"


def _fix(data: ProcessData, line: Place, library: Library | None) -> str:
    header = data.record.header
    if data.memory != HOST:
        return "Look for what C++ keeps: a graph, a hook, a CUDA graph, or tensors sent to another process."
    if library and line == NO_FRAMES:
        bug = library_advice.as_a_bug(header, library, library_advice.IN_A_WORKER)
        return f"The threads of {library.package} allocate this. Unless a setting of its own bounds that, {bug}"
    if library:
        bug = library_advice.as_a_bug(header, library, f"run that line less often, or {library_advice.IN_A_WORKER}")
        return (
            f"Only {library.package} can give this memory back. If it has a call that closes or removes what this "
            f"line makes, and you do not make that call yet, make it. Otherwise {bug}"
        )
    if line == NO_FRAMES:
        return "A library's own threads allocate this. Try another version of the libraries that start threads."
    objects, whole = (data.window.change(sizes[line]) for sizes in (data.sites.unheld_objects, data.sites.unheld))
    if objects > thresholds.MIN_PYTHON_OBJECTS_SHARE * whole:
        return (
            "These are Python objects that only C code refers to. Close or release what they are passed to; if "
            "there is nothing to close, the extension leaks references, so try another version of it."
        )
    return (
        "If what this line allocates has a matching free, delete or close call, make that call, or allocate it once "
        "and reuse it. If it has none, or you make it already, the library leaks: try another version of it. "
        "For a Gymnasium env, caulk.rl.RecycledEnv(make_env) contains the leak meanwhile."
    )
