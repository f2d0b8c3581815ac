"""The verdict as plain text, on about one screen."""

import re
import textwrap

from caulk import units
from caulk.diagnosis.verdict import HOST, NOTE, Device, Finding, Ledger, PostMortem, Verdict
from caulk.report import places, remedies
from caulk.report.figures import grade, library_text, placed, sites, where
from caulk.report.summary import ending, headline, phases, rate
from caulk.text import LABEL_WIDTH as _LABEL
from caulk.text import draw_path, printable

_WIDTH = 100
_MOST_ALARMS = 4
_MOST_NOTES = 2
_MOST_DEVICES = 8
_LEAST_LEDGER_PART = 1000  # bytes


def render(verdict: Verdict, command: str) -> str:
    """The whole verdict. `command` shows it again."""
    shown = _shown(verdict)
    lines = [*wrapped(ending(verdict)), *wrapped(headline(verdict)), ""]
    if verdict.post_mortem:
        lines += [*_post_mortem(verdict.post_mortem), ""]
    for number, finding in enumerate(shown, 1):
        lines += [*finding_lines(number, finding, verdict), ""]
    if hidden := len(verdict.findings) - len(shown):
        lines += [f"And {hidden} smaller, in the JSON.", ""]
    for spot in verdict.blind_spots:
        lines += wrapped(f"Not seen: {spot}")
    for sentence in remedies.sentences(verdict):
        lines += wrapped(sentence)
    pressed = sorted(verdict.devices, key=lambda device: device.forecast.seconds_left or float("inf"))
    for device in pressed[:_MOST_ALARMS] if len(pressed) > _MOST_DEVICES else verdict.devices:
        lines += _device(device)
    if len(pressed) > _MOST_DEVICES:
        lines += [f"And {len(pressed) - _MOST_ALARMS} more GPUs, in the JSON."]
    lines += [
        *wrapped(_ledger(verdict.ledger, "Host growth" if verdict.devices else "Growth")),
        *wrapped(totals(verdict)),
        *wrapped(phases(verdict)),
        f"More: {command} --html report.html",
    ]
    if patch := remedies.patch_command(verdict, command):
        lines.append(f"The edit as a diff, if the source allows one: {patch}")
    return "\n".join(printable(line) for line in lines) + "\n"


def render_findings(verdict: Verdict) -> str:
    """Only the findings, as `render` shows them, with a blank line between them and none after."""
    findings = (finding_lines(number, finding, verdict) for number, finding in enumerate(_shown(verdict), 1))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in findings)


def _shown(verdict: Verdict) -> list[Finding]:
    """The findings that fit on the screen: alarms first, then notes."""
    alarms = [finding for finding in verdict.findings if not _is_brief(finding)][:_MOST_ALARMS]
    return alarms + [finding for finding in verdict.findings if _is_brief(finding)][:_MOST_NOTES]


def _is_brief(finding: Finding) -> bool:
    return finding.severity == NOTE and not finding.governed


def wrapped(text: str, label: str = "", indent: int = 0) -> list[str]:
    first = f"   {label}".ljust(indent) if indent else ""
    glued = re.sub(r"(\d) ([kMGT]?B|s|min|h)\b", "\\1\0\\2", printable(text))  # a number stays with its unit
    glued = re.sub(r"`caulk [^`]*`", lambda command: command[0].replace(" ", "\0"), glued)  # to be copied whole
    wrapper = textwrap.TextWrapper(_WIDTH, first, " " * indent, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in wrapper.wrap(glued)]


def _post_mortem(post_mortem: PostMortem) -> list[str]:
    lines = wrapped(" ".join(post_mortem.evidence), "The end", _LABEL)
    for index, part in enumerate(post_mortem.held):
        what = part.holder or ("no Python object" if part.site else "the whole process")
        origin = f", from {where(part.site)}" if part.site else ""
        on = "" if part.memory == HOST.name else f" of {part.memory}"
        text = f"{units.size(part.bytes)}{on} in {part.process} (pid {part.pid}): {what}{origin}"
        lines += wrapped(text, "" if index else "Held then", _LABEL)
    return lines


def finding_lines(number: int, finding: Finding, verdict: Verdict) -> list[str]:
    label = grade(finding) if finding.severity == NOTE else grade(finding).upper()
    title = f"{number}. {label}  {finding.kind}  {rate(finding)}"
    title += "" if finding.summary else f", {units.size(finding.bytes)} so far"
    if finding.kind == "filling" and finding.bytes_to_come and finding.bytes_per_step and verdict.steps:
        end = verdict.steps + finding.bytes_to_come / finding.bytes_per_step
        title = f"{number}. {label}  filling  {rate(finding)} until about step {units.count(float(f'{end:.2g}'))}"
    if finding.memory != HOST:
        title += f"    {finding.memory.name}"
    if finding.in_workers and not places.is_distributed(finding, verdict):
        others = len(finding.pids) - 1
        title += f"    worker pid {finding.pids[0]}" + (f" and {others} more" if others else "")
    if _is_brief(finding):
        culprit = next((index + 1 for index, link in enumerate(finding.path) if link.culprit), 0)
        holder = "".join(link.text for link in finding.path[:culprit])
        place = ", ".join(filter(None, (holder, where(finding.site) if finding.site else "")))
        return [title, *wrapped(f"{place}: {finding.evidence[0]}".removeprefix(": "), indent=3)]
    lines = [title, *wrapped(places.whereabouts(finding, verdict), "In", _LABEL)]
    lines += [f"   {site.verb} at".ljust(_LABEL) + placed(site) for site in sites(finding)]
    lines += draw_path(finding.path, "   Held by")
    if finding.library:
        lines += wrapped(library_text(finding.library), "Library", _LABEL)
    lines += wrapped(" ".join(finding.evidence), "Evidence", _LABEL)
    lines += wrapped(finding.fix or "", "Fix", _LABEL)
    return [*lines, "   Fingerprint".ljust(_LABEL) + finding.fingerprint]


def _device(device: Device) -> list[str]:
    card = (
        f"GPU {device.index}" if device.index is not None else "",
        device.name,
        device.total_bytes and units.size(device.total_bytes),
    )
    lines = [f"{device.memory} ({', '.join(str(part) for part in card if part) or 'a GPU'})"]
    lines[0] += f" on {device.node}" if device.node else ""
    for use in device.processes[:_MOST_ALARMS]:
        sizes = {f"{use.framework} pool": use.pool_bytes, "in use": use.in_use_bytes, "peak": use.peak_bytes}
        figures = [f"driver {units.size(use.driver_bytes) if use.driver_bytes else 'unknown'}"]
        figures += [f"{name} {units.size(size)}" for name, size in sizes.items() if size is not None]
        holders = ", ".join(f"{units.size(part.bytes)} in {part.holder}" for part in use.holders[:2] if part.holder)
        lines += wrapped(f"pid {use.pid}: {', '.join(figures)}" + (f"; {holders}" if holders else ""), indent=3)
    return lines + wrapped(_ledger(device.ledger, "Growth"), indent=3)


def _ledger(ledger: Ledger, title: str) -> str:
    if ledger.growth_bytes is None or ledger.unexplained_bytes is None:
        return ""
    parts = [(name, size) for name, size in ledger.parts if abs(size) >= _LEAST_LEDGER_PART]
    addends = [
        f"{'-' if size < 0 else '+'} {name} {units.size(abs(size))}"
        for name, size in (*parts, ("unexplained", ledger.unexplained_bytes))
    ]
    return f"{title} after warm-up {units.size(ledger.growth_bytes)} = {' '.join(addends).removeprefix('+ ')}"


def totals(verdict: Verdict) -> str:
    counts = {"steps": verdict.steps, "episodes": verdict.episodes, "updates": verdict.updates}
    parts = [f"{units.count(count)} {name[:-1] if count == 1 else name}" for name, count in counts.items() if count]
    text = f"{', '.join(parts) or 'No env steps seen'} in {units.duration(verdict.seconds)}."
    if verdict.peak_bytes:
        text += (
            f" {places.about_nodes(verdict)}" if len(verdict.nodes) > 1 else f" Peak {units.size(verdict.peak_bytes)}."
        )
    if verdict.census_share:
        text += f" Censuses took {verdict.census_share:.1%} of the time."
    return text
