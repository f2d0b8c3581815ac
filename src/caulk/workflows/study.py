"""A run, read and diagnosed once, for whatever shows it: the terminal, the page, the live view or Python."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from caulk.diagnosis.diagnose import conclude, examine
from caulk.diagnosis.history import History
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.soundness import flaw_of
from caulk.workflows.judge import load, newest_run


def records_of(run: Path | None) -> list[Path]:
    """The files of a run, or of the newest."""
    return [store.find(run) if run else newest_run()]


class Study:
    def __init__(self, files: list[Path], ignored: frozenset[str], redact: bool = False) -> None:
        self._diagnosed = []
        for file in files:
            with _blaming(file):
                record = load(file)
                if flaw := flaw_of(record):
                    raise UsageError(f"{str(file)!r} is damaged ({flaw}): copy it again, or name another run")
                inquiry = examine(record)
                self._diagnosed.append((file, inquiry, conclude(inquiry, ignored)))
        [(_, _, verdict)] = self._diagnosed
        self._redactor = None
        if redact:
            from caulk.report.redact import Redactor

            with _blaming(files[0]):
                self._redactor = Redactor([inquiry.record for _, inquiry, _ in self._diagnosed])
        self.verdict: Verdict = self._redactor(verdict) if self._redactor else verdict

    @cached_property
    def histories(self) -> list[History]:
        from caulk.diagnosis.history_of import history_of

        histories = []
        for file, inquiry, verdict in self._diagnosed:
            with _blaming(file):
                histories.append(history_of(inquiry, verdict))
        return self._redactor(histories) if self._redactor else histories


@contextlib.contextmanager
def _blaming(file: Path) -> Iterator[None]:
    """Damage can take more shapes than any check knows."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise UsageError(
            f"{str(file)!r} cannot be judged ({error!r:.200}). It is probably damaged: copy it again, or name another "
            "run. If it is just as caulk wrote it, report this as a bug, with the file"
        ) from error
