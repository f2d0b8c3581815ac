"""Runs the command once, with one release of the package."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.text import package_name
from caulk.workflows import spawn
from caulk.workflows.bisect.installer import Installer, InstallError, overlay_with
from caulk.workflows.bisect.scratch import Original
from caulk.workflows.runs.merge import diagnose_run

_LOG = "output.log"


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
                (folder / _LOG).write_text(error.output, errors="replace")
                return Trial(version, folder, skipped=f"it does not install ({error})")
            scratch.parent.mkdir()
            self.original.copy_to(scratch)
            self._execute(folder, overlay, scratch)
        try:
            verdict = diagnose_run(folder, self.ignored)
        except UsageError:
            return Trial(version, folder, skipped=f"it does not run ({_last_words(folder / _LOG)})")
        return Trial(version, folder, verdict, self._fault(verdict, version, folder))

    def _execute(self, folder: Path, overlay: Path, scratch: Path) -> None:
        environment = {**os.environ, "PWD": str(scratch)}
        for name, first in (("PYTHONPATH", overlay), ("PATH", overlay / "bin")):
            environment[name] = os.pathsep.join(filter(None, (str(first), environment.get(name))))
        program, *arguments = self.command
        if os.sep in program:  # the user's own script is in the copy, and their environment's Python is not
            copied = self.original.redirect(os.path.abspath(program), scratch)
            program = copied if shutil.which(copied) else os.path.abspath(program)
        words = [program, *(self.original.redirect(word, scratch) for word in arguments)]
        command = spawn.command("caulk.cli", "run", "--out", str(folder.absolute()), *self.options, "--", *words)
        with open(folder / _LOG, "wb") as log:
            process = subprocess.Popen(
                command,
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # until it is reaped, its group's id is ours
        finally:
            with contextlib.suppress(OSError):  # workers that it left behind would weigh on the next trial
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _fault(self, verdict: Verdict, version: Version, folder: Path) -> str | None:
        if verdict.ended == "out-of-memory" or verdict.ran_out_of:
            return None
        if verdict.ended == "lost" or (verdict.status and not verdict.interrupted):
            return f"it does not run ({_last_words(folder / _LOG)})"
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


def _last_words(log: Path) -> str:
    """The program's last line, which comes before caulk's verdict."""
    with open(log, "rb") as stream:
        stream.seek(max(log.stat().st_size - 20_000, 0))
        text = stream.read().decode(errors="replace")
    for opening in ("\nThe program exited with", "\nThe run was ended by"):
        text = text.rpartition(opening)[0] if opening in text else text
    return (text.strip().splitlines() or ["no message"])[-1][:200]
