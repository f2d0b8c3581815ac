"""The verdict as a bug report to paste into an issue tracker.

All that comes from the program stands in code blocks, where no name can become a link, a mention or markup.
"""

import re
import shlex
from collections.abc import Iterable

from caulk.diagnosis.verdict import NOTE, Finding, Verdict
from caulk.report import terminal
from caulk.report.summary import ending, headline
from caulk.text import printable

_MOST_FINDINGS = 6


def render(verdict: Verdict, verbose: bool = False) -> str:
    alarms = [finding for finding in verdict.findings if finding.severity != NOTE] or list(verdict.findings)
    shown = alarms[:_MOST_FINDINGS]
    summary = [ending(verdict), headline(verdict), terminal.totals(verdict)]
    sections = [
        ("## Memory report", [line for text in summary for line in terminal.wrapped(text)]),
        *(
            section
            for number, finding in enumerate(shown, 1)
            for section in _finding(number, finding, verdict, verbose)
        ),
        ("### Not seen", [line for spot in verdict.blind_spots for line in terminal.wrapped(spot)]),
        ("### Versions", _versions(verdict, shown)),
        ("### Memory settings", [f"{name}={value}" for name, value in verdict.setup.settings]),
        ("### To reproduce", _command(verdict)),
    ]
    return "\n".join(f"{heading}\n\n{_code_block(lines)}\n" for heading, lines in sections if lines)


def _finding(number: int, finding: Finding, verdict: Verdict, verbose: bool) -> list[tuple[str, list[str]]]:
    return [
        (f"### Finding {number}: {finding.kind}", terminal.finding_lines(number, finding, verdict, verbose)),
        ("C stack of the allocation, innermost call first:", list(finding.native_frames)),
    ]


def _versions(verdict: Verdict, findings: list[Finding]) -> list[str]:
    """The findings' libraries, and then all else that was imported, as lines for a requirements file."""
    setup = verdict.setup
    versions = dict(setup.packages)
    names = dict.fromkeys([*(finding.library.package for finding in findings if finding.library), *setup.imported])
    tools = f"# Python {setup.python or 'unknown'}; recorded by caulk {setup.caulk}"
    return [tools, *(f"{name}=={versions[name]}" for name in names if name in versions and name != "caulk")]


def _command(verdict: Verdict) -> list[str]:
    words = verdict.setup.command
    return [f"caulk run -- {shlex.join(words)}"] if words else []


def _code_block(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
