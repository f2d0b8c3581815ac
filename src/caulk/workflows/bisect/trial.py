"""Runs the command once, with one release of the package."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.text import package_name
from caulk.workflows.bisect.installer import Installer, InstallError, overlay_with
from caulk.workflows.runs.merge import diagnose_run
from caulk.workflows.scratch import Original
from caulk.workflows.scratch_run import LOG, last_words, run_in_copy


@dataclass(frozen=True)
class Trial:
    version: Version
    folder: Path  # with its record and its output
    verdict: Verdict | None = None
    skipped: str | None = None  # why


@dataclass(frozen=True)
class Bench:
    package: str
    command: list[str]
    options: list[str]  # for `caulk run`
    installer: Installer
    original: Original
    out: Path
    ignored: frozenset[str]

    def run(self, version: Version) -> Trial:
        folder = self.out / str(version)
        folder.mkdir(parents=True)
        with tempfile.TemporaryDirectory(prefix="caulk-bisect-", ignore_cleanup_errors=True) as temporary:
            overlay = Path(temporary, "site-packages")  # by this name, its code is not taken for the user's own
            scratch = Path(temporary, "work", self.original.folder.name or "root")
            try:
                overlay_with(self.installer, f"{self.package}=={version}", overlay)
            except InstallError as error:
                (folder / LOG).write_text(error.output, errors="replace")
                return Trial(version, folder, skipped=f"it does not install ({error})")
            scratch.parent.mkdir()
            self.original.copy_to(scratch)
            paths = {"PYTHONPATH": [overlay], "PATH": [overlay / "bin"]}
            run_in_copy(self.original, scratch, self.command, self.options, folder, paths)
        try:
            verdict = diagnose_run(folder, self.ignored)
        except UsageError:
            return Trial(version, folder, skipped=f"it does not run ({last_words(folder)})")
        return Trial(version, folder, verdict, self._fault(verdict, version, folder))

    def _fault(self, verdict: Verdict, version: Version, folder: Path) -> str | None:
        if verdict.ended == "out-of-memory" or verdict.ran_out_of:
            return None
        if verdict.ended == "lost" or (verdict.status and not verdict.interrupted):
            return f"it does not run ({last_words(folder)})"
        name, packages = package_name(self.package), dict(verdict.setup.packages)
        if packages and not _is_same(packages.get(name, ""), version):
            raise UsageError(
                f"the command ran with {self.package} {packages.get(name, 'missing')} in place of {version}: it must "
                "start the Python that you name, or caulk's own, and keep PYTHONPATH"
            )
        return f"its verdict is inconclusive ({verdict.reason})" if verdict.verdict == "inconclusive" else None


def _is_same(installed: str, version: Version) -> bool:
    try:
        return Version(Version(installed).public) == Version(version.public)
    except InvalidVersion:
        return False
