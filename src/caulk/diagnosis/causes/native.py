"""C allocations grow and no Python object holds them."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.process import Label, ProcessData
from caulk.diagnosis.heap.sites import NO_FRAMES, add
from caulk.diagnosis.verdict import HOST
from caulk.record.census import Place


def examine(data: ProcessData) -> None:
    window, lines = data.window, data.sites
    functions: dict[tuple[str, str], list[Place]] = {}
    for line in data.loose_lines:
        functions.setdefault((line.file, line.function), []).append(line)
    for group in functions.values():
        # One line's temporaries must not drown another's leak.
        group = [line for line in group if window.rise(lines.unheld[line], 0)] or group
        series = add(*(lines.unheld[line] for line in group))
        trend = window.rise(series, thresholds.MIN_NATIVE_BYTES)
        if not trend:
            continue
        group.sort(key=lambda line: -window.growth(lines.unheld[line]))
        line = group[0]
        evidence = [f"{units.size(series[-1])} allocated here is still live, and no Python object holds it."]
        evidence += [
            f"{units.size(lines.unheld[other][-1])} of that is from {data.builder.where(other)}."
            for other in group[1:3]
            if window.growth(lines.unheld[other]) > thresholds.MIN_NAMED_LINE_SHARE * trend.growth
        ]
        callee = lines.callees[line].most_common(1)[0][0]
        if callee != line:
            evidence.append(f"The call that allocates is in {data.builder.where(callee)}, {callee.function}().")
        if data.memory != HOST:
            evidence[0] = f"{units.size(series[-1])} is in use on the GPU, and no Python object holds it."
            fix = "Look for what C++ keeps: a graph, a hook, a CUDA graph, or tensors sent to another process."
        elif line == NO_FRAMES:
            evidence = [f"{units.size(series[-1])} is live from threads that run no Python, so it has no line."]
            fix = "A library's own threads allocate this. Try another version of the libraries that start threads."
        elif window.growth(lines.unheld_objects[line]) > thresholds.MIN_PYTHON_OBJECTS_SHARE * window.growth(
            lines.unheld[line]
        ):
            fix = (
                "These are Python objects that only C code refers to. Close or release what they are passed to; if "
                "there is nothing to close, the extension leaks references, so try another version of it."
            )
        else:
            fix = (
                "Free what this line allocates, with the library's matching free, delete or close call, or allocate it "
                "once and reuse it. If there is no such call, the library leaks: try another version of it."
            )
        site = None if line == NO_FRAMES else (line, False)
        data.labels.append(Label("native", series, trend.slope, fix, evidence, site, slowing=window.is_slowing(series)))
