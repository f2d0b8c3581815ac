"""The verdict as plain text, on about one screen."""

import re
import textwrap

from caulk import units
from caulk.diagnosis.verdict import HOST, NOTE, Device, DeviceUse, Finding, Ledger, PostMortem, Verdict
from caulk.report import breakdown, kinds, places, remedies
from caulk.report.figures import grade, library_of, path_to_draw, placed, sites, variable, where
from caulk.report.summary import ending, headline, phases, rate
from caulk.text import LABEL_WIDTH as _LABEL
from caulk.text import draw_path, printable

_WIDTH = 100
_MOST_ALARMS = 4
_MOST_NOTES = 2
_MOST_DEVICES = 8
HOW_TO_ACCEPT = 'To accept a finding, put its fingerprint in pyproject.toml, under [tool.caulk]: ignore = ["..."]'


def render(verdict: Verdict, command: str, verbose: bool = False) -> str:
    """The whole verdict. `command` shows it again. `verbose` adds fingerprints, and all that is small."""
    shown = _shown(verdict, verbose)
    lines = [*wrapped(ending(verdict)), *wrapped(headline(verdict)), ""]
    if verdict.post_mortem:
        lines += [*_post_mortem(verdict.post_mortem), ""]
    for number, finding in enumerate(shown, 1):
        lines += [*finding_lines(number, finding, verdict, verbose), ""]
    if hidden := len(verdict.findings) - len(shown):
        lines += [f"And {hidden} smaller finding{'s' if hidden > 1 else ''}, which --verbose shows.", ""]
    for spot in verdict.blind_spots:
        lines += wrapped(f"Not seen: {spot}")
    for sentence in remedies.sentences(verdict):
        lines += wrapped(sentence)
    devices = list(verdict.devices)
    if len(devices) > _MOST_DEVICES and not verbose:
        devices = sorted(devices, key=lambda device: device.forecast.seconds_left or float("inf"))[:_MOST_ALARMS]
    for device in devices:
        lines += _device(device)
        lines += _growth(device.ledger, "its memory", device.memory, verdict, verbose, indent=3)
    if len(devices) < len(verdict.devices):
        lines += [f"And {len(verdict.devices) - len(devices)} more GPUs, which --verbose shows."]
    lines += _growth(verdict.ledger, "the host's memory" if verdict.devices else "memory", HOST.name, verdict, verbose)
    lines += [*wrapped(totals(verdict)), *wrapped(phases(verdict)), "", *_next_commands(verdict, command, verbose)]
    return "\n".join(printable(line) for line in lines) + "\n"


def _next_commands(verdict: Verdict, command: str, verbose: bool) -> list[str]:
    lines = [HOW_TO_ACCEPT] if verbose and verdict.findings else []
    has_more = len(_shown(verdict, verbose)) < len(verdict.findings)
    if not verbose and (has_more or any(finding.severity != NOTE for finding in verdict.findings)):
        lines.append(f"All details, and how to accept a finding: {command} --verbose")
    lines.append(f"More: {command} --html report.html")
    if patch := remedies.patch_command(verdict, command):
        lines.append(f"The fix as a diff, if the source allows one: {patch}")
    return lines


def render_findings(verdict: Verdict, verbose: bool) -> str:
    """Only the findings, as `render` shows them, with a blank line between them and none after."""
    numbered = enumerate(_shown(verdict, verbose), 1)
    findings = (finding_lines(number, finding, verdict, verbose) for number, finding in numbered)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in findings)


def _shown(verdict: Verdict, verbose: bool) -> list[Finding]:
    """Alarms first, then notes: those that fit on the screen, or all."""
    alarms = [finding for finding in verdict.findings if not _is_brief(finding)]
    notes = [finding for finding in verdict.findings if _is_brief(finding)]
    return alarms + notes if verbose else alarms[:_MOST_ALARMS] + notes[:_MOST_NOTES]


def _is_brief(finding: Finding) -> bool:
    return finding.severity == NOTE and not finding.governed


def wrapped(text: str, label: str = "", indent: int = 0) -> list[str]:
    first = f"   {label}".ljust(indent) if indent else ""
    glued = re.sub(r"(\d) ([kMGT]?B|s|min|h)\b", "\\1\0\\2", printable(text))  # a number stays with its unit
    glued = re.sub(r"`caulk [^`]*`", lambda command: command[0].replace(" ", "\0"), glued)  # to be copied whole
    wrapper = textwrap.TextWrapper(_WIDTH, first, " " * indent, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in wrapper.wrap(glued)]


def _post_mortem(post_mortem: PostMortem) -> list[str]:
    lines = wrapped(" ".join(post_mortem.evidence), "How it ended", _LABEL)
    for index, part in enumerate(post_mortem.held):
        what = part.shown_holder or ("no Python object" if part.site else "the whole process")
        origin = f", allocated at {where(part.site)}" if part.site else ""
        on = "" if part.memory == HOST.name else f" of {part.memory}"
        text = f"{units.size(part.bytes)}{on} in {part.process} (pid {part.pid}): {what}{origin}"
        lines += wrapped(text, "" if index else "Held at end", _LABEL)
    return lines


def finding_lines(number: int, finding: Finding, verdict: Verdict, verbose: bool) -> list[str]:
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
    if _is_brief(finding) and not verbose:
        return [title, *_in_brief(finding)]
    lines = [title, *wrapped(kinds.meaning(finding), indent=3)]
    lines += wrapped(places.whereabouts(finding, verdict), "In", _LABEL)
    lines += [f"   {site.verb} at".ljust(_LABEL) + placed(site) for site in sites(finding)]
    lines += draw_path(path_to_draw(finding, verbose), "   Held by")
    lines += wrapped(library_of(finding, verbose), "Library", _LABEL)
    lines += wrapped(" ".join(finding.evidence), "Evidence", _LABEL)
    lines += wrapped(finding.fix or "", "Fix", _LABEL)
    return lines + wrapped(finding.fingerprint if verbose else "", "Fingerprint", _LABEL)


def _in_brief(finding: Finding) -> list[str]:
    """A note's first evidence, and its place."""
    text = f"{kinds.meaning(finding)} {finding.evidence[0]}".strip()
    place = " at ".join(filter(None, (variable(finding), where(finding.site) if finding.site else "")))
    return [*wrapped(text, indent=3), *wrapped(place, "Where", _LABEL)]


def _device(device: Device) -> list[str]:
    card = (
        f"GPU {device.index}" if device.index is not None else "",
        device.name,
        device.total_bytes and units.size(device.total_bytes),
    )
    lines = [f"{device.memory} ({', '.join(str(part) for part in card if part) or 'a GPU'})"]
    lines[0] += f" on {device.node}" if device.node else ""
    for use in device.processes[:_MOST_ALARMS]:
        lines += wrapped(_use_of_a_gpu(use), indent=3)
    return lines


def _use_of_a_gpu(use: DeviceUse) -> str:
    figures = [f"{units.size(use.driver_bytes)} in nvidia-smi" if use.driver_bytes else "no figure in nvidia-smi"]
    sizes = {f"reserved by {use.framework}": use.pool_bytes, "in use": use.in_use_bytes}
    figures += [f"{units.size(size)} {name}" for name, size in sizes.items() if size is not None]
    peak = "" if use.peak_bytes is None else f" ({units.size(use.peak_bytes)} at most)"
    held = ", ".join(f"{units.size(part.bytes)} in {part.shown_holder}" for part in use.holders[:2] if part.holder)
    return f"pid {use.pid}: {', '.join(figures)}{peak}." + (f" Largest: {held}." if held else "")


def _growth(ledger: Ledger, subject: str, memory: str, verdict: Verdict, verbose: bool, indent: int = 0) -> list[str]:
    if verbose:
        return [" " * indent + line for line in breakdown.table(ledger, subject, memory)]
    text = breakdown.sentence(ledger, subject, memory, verdict.findings, _shown(verdict, verbose))
    return wrapped(text, indent=indent)


def totals(verdict: Verdict) -> str:
    counts = {"steps": verdict.steps, "episodes": verdict.episodes, "updates": verdict.updates}
    parts = [f"{units.count(count)} {name[:-1] if count == 1 else name}" for name, count in counts.items() if count]
    text = f"{', '.join(parts) or 'No env steps seen'} in {units.duration(verdict.seconds)}."
    if verdict.peak_bytes:
        text += (
            f" {places.about_nodes(verdict)}"
            if len(verdict.nodes) > 1
            else f" Peak memory {units.size(verdict.peak_bytes)}."
        )
    if verdict.overhead:
        seconds, share = units.duration(verdict.overhead.added_seconds), verdict.overhead.share
        text += f" caulk added {seconds} of CPU time{f' ({share:.1%})' if share < 1 else ''}."
    return text
