"""Runs the program before and after its patch, each time in a fresh copy of its folder, and judges the patch."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from caulk import units
from caulk.check.files import shown
from caulk.diagnosis.verdict import LEAK, NOTE, Finding, Verdict
from caulk.errors import UsageError
from caulk.patch.patch import Change, Patch
from caulk.workflows.patch import outputs
from caulk.workflows.runs.create import new_folder, say
from caulk.workflows.runs.merge import diagnose_run
from caulk.workflows.scratch import Original
from caulk.workflows.scratch_run import last_words, run_in_copy, unwind_on_termination

_STDOUT = "stdout.log"
_LEAST_SAVED_SHARE = 1 / 2  # of a leak's bytes


@dataclass(frozen=True)
class Trial:
    folder: Path
    verdict: Verdict

    @property
    def output(self) -> str:
        return (self.folder / _STDOUT).read_text(errors="replace")

    @property
    def failure(self) -> str | None:
        """The program's last words, if it failed."""
        verdict = self.verdict
        has_failed = verdict.ended == "lost" or (verdict.status and not verdict.interrupted)
        return last_words(self.folder) if has_failed else None


@dataclass(frozen=True)
class Verification:
    is_verified: bool | None  # None if that cannot be told
    reason: str
    before: Trial
    after: Trial
    output: outputs.Comparison | None


@dataclass(frozen=True)
class Verifier:
    original: Original
    command: list[str]
    options: list[str]  # for `caulk run`
    ignored: frozenset[str]

    def verify(self, patch: Patch) -> Verification:
        for change in patch.changes:
            if not self.original.has(change.path):
                raise UsageError(
                    f"--verify copies {str(self.original.folder)!r}, and {shown(change.path)!r} is not in the copy: "
                    "start the program from a folder that has all its code, or leave out --verify"
                )
        unwind_on_termination()
        out = new_folder("patch-")
        say(f"caulk: verifying in a copy of this folder ({units.size(self.original.bytes)}). The runs go in {out}.\n")
        with tempfile.TemporaryDirectory(prefix="caulk-patch-", ignore_cleanup_errors=True) as temporary:
            scratch = Path(
                temporary, self.original.folder.name or "root"
            )  # the same each time, since it may be printed

            def trial(name: str, what: str, changes: Sequence[Change] = ()) -> Trial:
                say(f"caulk: running the program {what}\n")
                return self._run(out / name, scratch, patch, changes)

            before, after = trial("before", "as it is"), trial("after", "with the patch", patch.changes)
            if after.failure:
                return _after_a_failure(before, after)
            were_cut_short = bool(before.verdict.interrupted or after.verdict.interrupted or before.failure)
            output = outputs.compare(
                before.output,
                after.output,
                were_cut_short,
                lambda: trial("again", "as it is once more, to see whether it is seeded").output,
            )
        return Verification(*_judge(patch.mended, before.verdict, after.verdict, output), before, after, output)

    def _run(self, out: Path, scratch: Path, patch: Patch, changes: Sequence[Change]) -> Trial:
        out.mkdir()
        shutil.rmtree(scratch, ignore_errors=True)
        self.original.copy_to(scratch)
        for change in changes:
            copy = scratch / change.path.relative_to(self.original.folder)
            copy.unlink()  # it may be read-only
            copy.write_bytes(change.after)
            shutil.copymode(change.path, copy)
        paths = {"PYTHONPATH": self._import_roots(patch, scratch)}
        run_in_copy(self.original, scratch, self.command, self.options, out, paths, _STDOUT)
        try:
            return Trial(out, diagnose_run(out, self.ignored))
        except UsageError:
            raise UsageError(f"the program does not run in the copy ({last_words(out)}): check the command") from None

    def _import_roots(self, patch: Patch, scratch: Path) -> list[Path]:
        """The folders of the copy that must come first, or PYTHONPATH or an editable install would lead back out."""
        folder = self.original.folder
        roots = [
            Path(os.path.abspath(folder / entry))
            for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
            if entry
        ]
        for change in patch.changes:
            root = next(parent for parent in change.path.parents if not (parent / "__init__.py").exists())
            if root != change.path.parent:
                roots.append(root)
        return [scratch / root.relative_to(folder) for root in dict.fromkeys(roots) if root.is_relative_to(folder)]


def _after_a_failure(before: Trial, after: Trial) -> Verification:
    if before.failure and before.verdict.ended != "out-of-memory":
        return Verification(
            None, f"The program fails in the copy without the patch too: {before.failure}", before, after, None
        )
    return Verification(False, f"The patched program fails: {after.failure}", before, after, None)


def _judge(
    mended: list[Finding], before: Verdict, after: Verdict, output: outputs.Comparison
) -> tuple[bool | None, str]:
    if output.outcome == outputs.DIFFERENT:
        return False, "The patch changes what the program prints."
    for finding in mended:
        old, new = _same_in(before, finding), _same_in(after, finding)
        if new:
            return False, f"The {finding.kind} finding is still there."
        if not old:
            return None, f"The {finding.kind} finding did not show without the patch either. Give a longer --for."
        if old.severity == LEAK and not _has_stopped(old, before, after):
            return False, f"The {finding.kind} finding is gone, but memory grows nearly as much."
    left = [finding.kind for finding in after.findings if finding.severity != NOTE]
    return True, f"What is left ({', '.join(dict.fromkeys(left))}) is in the second run's verdict." if left else ""


def _same_in(verdict: Verdict, finding: Finding) -> Finding | None:
    alarms = (other for other in verdict.findings if other.severity != NOTE)
    return next((other for other in alarms if other.fingerprint == finding.fingerprint), None)


def _has_stopped(leak: Finding, before: Verdict, after: Verdict) -> bool:
    """Whether the leak's bytes are gone, and not just found under another name or in a run too short to judge."""
    if after.verdict in ("steady", "bounded"):
        return True
    if after.verdict == "inconclusive":
        return (before.peak_bytes or 0) - (after.peak_bytes or 0) >= _LEAST_SAVED_SHARE * leak.bytes
    return _leaked(before, leak) - _leaked(after, leak) >= _LEAST_SAVED_SHARE * leak.bytes


def _leaked(verdict: Verdict, like: Finding) -> int:
    return sum(one.bytes for one in verdict.findings if one.severity == LEAK and one.memory == like.memory)
