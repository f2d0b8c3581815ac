"""A run, read and diagnosed for whatever shows it: the terminal, the page, the live view or Python."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from caulk.diagnosis.charts.model import History
from caulk.diagnosis.merge import Part
from caulk.diagnosis.verdict import LEAK, Verdict
from caulk.record import store
from caulk.record.run import Record
from caulk.workflows.runs.load import blaming, diagnose_file, newest_run
from caulk.workflows.runs.merge import merged, parts_of

MOST_HISTORIES = 8


def records_of(run: Path | None) -> list[Path]:
    """The files of a run, or of the newest."""
    return store.find_all(run or newest_run().parent)


class RunAnalysis:
    """The verdict of a run's records, and on request the histories for its charts. Both are redacted if asked."""

    def __init__(
        self, files: list[Path], ignored: frozenset[str], redact: bool = False, on_all_cores: bool = False
    ) -> None:
        self._ignored = ignored
        self._only = diagnose_file(files[0], ignored) if len(files) == 1 else None
        parts = [self._only.part] if self._only else parts_of(files, ignored, on_all_cores)
        self._parts = {file: part for file, part in zip(files, parts, strict=True) if isinstance(part, Part)}
        self.verdict: Verdict = merged(parts)
        self._redactor = None
        if redact:
            from caulk.report.redact import Redactor

            with blaming(files[0]):
                self._redactor = Redactor(self._records())
            self.verdict = self._redactor(self.verdict)

    def _records(self) -> Iterator[Record]:
        return (self._only.examination.run.record if self._only else store.read(file) for file in self._parts)

    @cached_property
    def histories(self) -> list[History]:
        """The history of each record, or of those that matter most if there are many."""
        from caulk.diagnosis.charts.build import history_of

        histories = []
        for file in sorted(self._parts, key=lambda file: _urgency(self._parts[file].verdict))[:MOST_HISTORIES]:
            examination, part = self._only or diagnose_file(file, self._ignored)
            with blaming(file):
                histories.append(history_of(examination.resolution, part.verdict))
        return self._redactor(histories) if self._redactor else histories


def _urgency(verdict: Verdict) -> tuple[bool, float, int]:
    leaking = sum(finding.bytes_per_second for finding in verdict.findings if finding.severity == LEAK)
    return not verdict.post_mortem, -leaking, -(verdict.peak_bytes or 0)
