"""What a rule reports, and what the user is given."""

import re
from dataclasses import dataclass

from caulk.check.module import Module
from caulk.check.syntax import Located
from caulk.diagnosis.verdict import NOTE

_SILENCE = re.compile(r"#\s*caulk:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w\[-]))", re.IGNORECASE)


@dataclass(frozen=True)
class Trap:
    kind: str
    severity: str
    module: Module
    node: Located
    subject: str  # with the kind, the file and the function, it makes the fingerprint
    message: str
    fix: str
    holder: str | None = None

    @property
    def is_silenced(self) -> bool:
        """Whether a `caulk: ignore` comment accepts the finding.

        It may be on any line of the statement, or on a line of its own above: a magic can take none.
        """
        statement = self.module.statement(self.node)
        span = self.node if hasattr(statement, "body") else statement
        lines = self.module.source.lines
        above = [line for line in lines[: span.lineno - 1][-1:] if line.lstrip().startswith("#")]
        for line in (*above, *lines[span.lineno - 1 : span.end_lineno]):
            for comment in _SILENCE.finditer(line):
                if comment[1] is None or self.kind in re.split(r"[\s,]+", comment[1].lower().replace("_", "-")):
                    return True
        return False


@dataclass(frozen=True)
class Site:
    file: str
    cell: int | None
    line: int
    column: int
    function: str
    source: str


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    site: Site
    holder: str | None
    evidence: tuple[str, ...]
    fix: str
    fingerprint: str


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...]
    unreadable: tuple[tuple[str, str], ...]  # a file, and why
    files: int

    @property
    def alarms(self) -> int:
        return sum(finding.severity != NOTE for finding in self.findings)
