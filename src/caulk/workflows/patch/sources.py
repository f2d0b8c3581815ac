"""Finds the user's files that a run named, and makes sure that they are still the ones that ran."""

import os
import tokenize
from dataclasses import dataclass
from pathlib import Path

from caulk.check.files import shown
from caulk.diagnosis.verdict import NOTE, Verdict
from caulk.errors import UsageError
from caulk.patch.program import Program
from caulk.record import store
from caulk.record.run import Header
from caulk.supervisor.source.files import digest_of, read_file


@dataclass(frozen=True)
class RunSources:
    header: Header
    folder: Path  # where the run's working folder is now
    digests: dict[Path, str | None]  # of each of the user's files that it named; None if the record has none

    @property
    def script(self) -> Path | None:
        return next((self.folder / word for word in self.header.command_line[:2] if word.endswith(".py")), None)

    def program(self) -> Program:
        script = Path(os.path.normpath(self.script)) if self.script else None
        return Program(self.folder, [*self.digests, *filter(None, [script])], script)

    def require_unchanged(self, file: Path) -> None:
        if not os.path.isfile(file):
            raise UsageError(
                f"{shown(file)!r} is not there: run `caulk patch` in the folder that the program was started in"
            )
        if not self._is_unchanged(file):
            raise UsageError(
                f"{shown(file)!r} has changed since the run, so its lines may no longer be the ones that were seen: "
                "run the program again with `caulk run`, and then ask for the patch"
            )

    def _is_unchanged(self, file: Path) -> bool:
        """Without a digest from the run's start, as after an attach, the time of its last change decides."""
        digest = self.digests.get(file)
        if not digest or self.header.was_attached:
            return file.stat().st_mtime <= self.header.started - (self.header.age or 0)
        try:
            return digest_of(read_file(str(file))) == digest
        except (SyntaxError, ValueError, tokenize.TokenError):
            return False

    def require_findings_unchanged(self, verdict: Verdict) -> None:
        curable = [finding for finding in verdict.findings if finding.cure and finding.severity != NOTE]
        for site in (site for finding in curable for site in (finding.stored_at, finding.site) if site):
            if self.folder / site.file in self.digests:
                self.require_unchanged(self.folder / site.file)


def sources_of(records: list[Path]) -> RunSources:
    """A project may have been moved or copied with its records. So the files are looked for here first."""
    named: dict[str, str | None] = {}
    headers = []
    for record in records:
        header, files = store.read_sources(record)
        headers.append(header)
        for file in files - header.cells.keys():
            named[file.removeprefix(header.folder.rstrip("/") + "/")] = header.digests.get(file)
    header = next((header for header in headers if header.command), headers[0])
    is_here = any(os.path.isfile(name) for name in named if not os.path.isabs(name))
    folder = Path.cwd() if is_here or not os.path.isdir(header.folder) else Path(header.folder)
    return RunSources(header, folder, {folder / name: digest for name, digest in named.items()})
