"""A result as lines of text, or as JSON with the fields of `caulk report --json`."""

import dataclasses
import json

from caulk.check.finding import Result
from caulk.diagnosis.verdict import NOTE

SCHEMA = 1
_MEASURED = (
    "memory",
    "pid",
    "pids",
    "bytes",
    "bytes_per_step",
    "bytes_per_update",
    "bytes_per_second",
    "bytes_to_come",
)


def as_json(result: Result) -> str:
    return json.dumps(
        {
            "schema": SCHEMA,
            "findings": [dataclasses.asdict(finding) | dict.fromkeys(_MEASURED) for finding in result.findings],
            "files": result.files,
            "unreadable": [{"file": file, "reason": reason} for file, reason in result.unreadable],
        },
        indent=2,
    )


def findings(result: Result) -> list[str]:
    lines = []
    for finding in result.findings:
        site = finding.site
        tags = ("(note) " if finding.severity == NOTE else "") + (f"(cell {site.cell}) " if site.cell else "")
        message = " ".join((*finding.evidence, finding.fix))
        lines.append(f"{site.file}:{site.line}:{site.column}: {finding.kind} {tags}{message}")
    return lines


def remarks(result: Result) -> list[str]:
    """The unreadable files and the totals. They go to stderr, so that stdout holds nothing but findings."""
    notes = len(result.findings) - result.alarms
    partial = len({file for file, _ in result.unreadable})
    total = f"{_count(result.alarms, 'problem')} and {_count(notes, 'note')} in {_count(result.files, 'file')}."
    total += f" {_count(partial, 'file')} could not be read in full." if partial else ""
    total += " To accept one, end its line with `# caulk: ignore[KIND]`." if result.alarms else ""
    return [*(f"caulk: cannot read {file}: {reason}" for file, reason in result.unreadable), total]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
