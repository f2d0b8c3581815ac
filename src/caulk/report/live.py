"""One frame of the live view. Every text is a rich Text, which is never read as markup."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from caulk import units
from caulk.diagnosis.charts.model import Branch, History, Series
from caulk.diagnosis.verdict import HOST, Verdict
from caulk.report import figures, summary
from caulk.text import printable

_TONES = {
    "growing": "red",
    "leak": "red",
    "growth": "red",
    "inconclusive": "yellow",
    "waste": "yellow",
    "steady": "green",
    "note": "dim",
}
_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", " ...::::#"
_PACE_SECONDS = 10.0
_STALE_SECONDS = 20.0  # the record is written at least every five
_WHOLE_PACE = 10  # steps a second, from which no decimals are shown
_BETWEEN = "   "  # the fields of the status
_AXIS, _NARROWEST_CURVE = 9, 16  # columns
_LOWEST_CURVE, _TALLEST_CURVE = 3, 14  # rows
_MOST_GROWERS = 6
_LEAST_GROWTH = 10_000
_MOST_OF_IT = 0.5


def frame(
    verdict: Verdict, histories: Sequence[History], chosen: int, size: tuple[int, int], now: float, is_plain: bool
) -> Text:
    """The screen, fitted to `size` in columns and rows.

    A small window loses the curve first. `is_plain` keeps it to ASCII.
    """
    (width, height), history = size, histories[chosen]
    tone = _TONES.get(verdict.verdict, "blue")
    place = f" ({chosen + 1} of {len(histories)})" if len(histories) > 1 else ""
    title = _line(
        (f" {verdict.verdict.upper()} ", f"bold reverse {tone}"), f" {history.program} on {history.name}{place}"
    )
    status = _packed(_status(verdict, history, now), width)
    words = [_line((text, "bold")) for text in textwrap.wrap(printable(summary.headline(verdict)), max(width, 1))]
    growers = list(_growers(verdict, history))[:_MOST_GROWERS]
    growers = [Text(), _line(("What grows most", "dim")), *growers] if growers else []
    keys = "q quits to the full verdict, and the run goes on" + (
        "; Tab shows the next machine" if len(histories) > 1 else ""
    )
    room = height - len(status) - len(words) - 5  # the title, two gaps, the curve's axis and the keys
    shown = growers[: max(room - _LOWEST_CURVE, 3)]  # their gap, their heading and the first
    rows = min(room - len(shown), _TALLEST_CURVE)
    curve = _curve(history.whole.total, width, rows, tone, _PLAIN_BLOCKS if is_plain else _BLOCKS)
    if curve:
        lines = [title, *words, Text(), *status, Text(), *curve, *shown, _line((keys, "dim"))]
    else:
        lines = [title, *status, *words, *growers[2:]]
    for line in lines:
        if is_plain:
            line.plain = line.plain.encode("ascii", "replace").decode()
        line.truncate(width, overflow="crop" if is_plain else "ellipsis")
    return Text("\n", no_wrap=True, end="").join(lines[:height])


def log_line(verdict: Verdict, history: History, now: float, is_named: bool) -> str:
    """The state in one line, for a file or a pipe."""
    fields = ", ".join(f"{name} {value}" for name, value in _status(verdict, history, now))
    first = next((" ".join(row.plain.split()) for row in _growers(verdict, history)), None)
    own = f"on {history.name}, {fields}" if is_named else fields  # the rest is the whole run's
    text = f"{verdict.verdict}: {own}"
    if first:
        text += f"; in the whole run, grows most: {first}" if is_named else f"; grows most: {first}"
    return printable(text)


def _line(*parts: str | tuple[str, str]) -> Text:
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def _packed(fields: Iterator[tuple[str, str]], width: int) -> list[Text]:
    rows: list[Text] = []
    for name, value in fields:
        text = _line((f"{name} ", "dim"), (value, "bold"))
        if rows and len(rows[-1]) + len(_BETWEEN) + len(text) <= width:
            rows[-1] += _line(_BETWEEN) + text
        else:
            rows.append(text)
    return rows


def _status(verdict: Verdict, history: History, now: float) -> Iterator[tuple[str, str]]:
    total, steps = history.whole.total, history.steps
    if total.values:
        limit = history.whole.outlook and history.whole.outlook.forecast.limit_bytes
        yield "memory", units.size(total.values[-1]) + (f" of {units.size(limit)}" if limit else "")
    left = figures.time_left(verdict) or ["unknown" if verdict.verdict == "inconclusive" else "(not approaching it)"]
    yield "time to the limit", " ".join(left).strip()
    if steps.values:
        yield "steps per second", f"{pace:.2g}" if (pace := _pace(steps)) < _WHOLE_PACE else units.count(pace)
        yield "steps", units.count(steps.values[-1])
    yield "run time", units.duration(verdict.seconds)
    for view in history.devices:
        if view.memory and view.total.values:
            yield view.memory.name, units.size(view.total.values[-1])
    if now - history.heartbeat > _STALE_SECONDS and not verdict.nodes:  # another host's clock may be anywhere
        yield "as of", f"{units.duration(now - history.heartbeat)} ago"


def _pace(steps: Series) -> float:
    """The recent steps a second: over some seconds, or in a long run, which may pause to update, some minutes."""
    end = steps.seconds[-1]
    start = max(end - min(max(end / 50, _PACE_SECONDS), 300), steps.seconds[0])
    return (steps.values[-1] - steps.at(start)) / (end - start) if end > start else 0


def _curve(total: Series, width: int, rows: int, tone: str, blocks: str) -> list[Text]:
    columns = width - _AXIS - 1
    if rows < _LOWEST_CURVE or columns < _NARROWEST_CURVE or len(total.values) < 2:
        return []
    start, span = total.seconds[0], total.seconds[-1] - total.seconds[0]
    heights = [total.at(start + span * (column + 0.5) / columns) for column in range(columns)]
    for time, value in zip(total.seconds, total.values, strict=True):  # a short peak must show
        column = min(int(columns * (time - start) / (span or 1)), columns - 1)
        heights[column] = max(heights[column], value)
    # Start-up must not flatten the curve, nor must noise fill the window.
    high = max(heights)
    low = min(*heights[columns // 10 :], 0.9 * high)
    eighths = [max(round((8 * rows - 1) * (value - low) / (high - low)) + 1, 0) for value in heights]
    labels = {rows - 1: units.size(high), 0: units.size(low)}
    lines = [
        _line(
            (labels.get(row, "").rjust(_AXIS - 1) + " ", "dim"),
            ("".join(blocks[min(max(height - 8 * row, 0), 8)] for height in eighths), tone),
        )
        for row in reversed(range(rows))
    ]
    return [*lines, _line((" " * _AXIS + "0 s" + units.duration(total.seconds[-1]).rjust(columns - 3), "dim"))]


def _growers(verdict: Verdict, history: History) -> Iterator[Text]:
    """The findings, and then the holders that grew without making one."""
    told = set()
    for finding in verdict.findings:
        grade, culprit = figures.grade(finding), figures.culprit(finding)
        told.add(culprit)
        on = "" if finding.memory.name == HOST.name else f" on {finding.memory.name}"
        site = f"  {figures.where(finding.site)}" if finding.site and finding.path else ""
        label = (f"{grade:7}", f"bold {_TONES.get(grade, 'blue')}")
        yield _line(label, f"{finding.kind}{on}  {summary.rate(finding)}  ", (culprit, "bold"), (site, "dim"))
    grown: Counter[str] = Counter()
    for holders in history.whole.holders:
        for root in holders.roots:
            grown.update(dict(_grown(root, "")))
    for path, growth in grown.most_common(_MOST_GROWERS):
        if path not in told:
            yield _line(f"{'':6}{figures.signed(growth)} since the warm-up  {path}")


def _grown(branch: Branch, way: str) -> Iterator[tuple[str, int]]:
    """The deepest holders that have most of a branch's growth."""
    growth, path = branch.growth or 0, way + branch.step
    if growth < _LEAST_GROWTH or branch.kind:
        return
    parts = [part for part in branch.children if (part.growth or 0) >= _LEAST_GROWTH and "*" not in part.step]
    if sum(part.growth or 0 for part in parts) < _MOST_OF_IT * growth:
        yield path or branch.name, growth
    else:
        yield from (found for part in parts for found in _grown(part, path))
