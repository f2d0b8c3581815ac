"""caulk patch"""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from caulk.cli import copies, program
from caulk.cli.options import INCONCLUSIVE_STATUS, add_budget
from caulk.cli.output import remark, write, write_bytes
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.patch.diff import unified
from caulk.patch.patch import Patch, patch_for
from caulk.record.run import ARGUMENTS
from caulk.text import printable
from caulk.workflows import user_python
from caulk.workflows.patch import account
from caulk.workflows.patch.apply import apply
from caulk.workflows.patch.sources import RunSources, sources_of
from caulk.workflows.patch.verify import Verifier
from caulk.workflows.runs.analysis import RunAnalysis, records_of
from caulk.workflows.runs.load import ignored_fingerprints
from caulk.workflows.scratch import Original

_USAGE = "caulk patch [RUN] [--verify] [--apply] [OPTIONS] [-- COMMAND [ARGS...]]"
_IMPORT = re.compile(rb"\b(?:from|import) caulk\b")
_LONGEST_TRIAL = 300.0  # seconds, unless --for or --steps is given


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "print a diff that fixes what a run found"
    about = (
        "Print a diff that fixes what caulk found in a recorded run, where the edit is mechanical. No file is changed "
        "unless you give --apply."
    )
    notes = (
        "--verify runs the recorded command again, or COMMAND if you give one. The exit status is 1 if no finding can "
        "be patched or --verify fails, and 125 if --verify is inconclusive."
    )
    parser: argparse.ArgumentParser = commands.add_parser(
        "patch", help=summary, description=about, usage=_USAGE, epilog=notes, allow_abbrev=False
    )
    add = parser.add_argument
    add(
        "run", nargs="?", type=Path, metavar="RUN", help="the folder of a recorded run (default: the newest in .caulk/)"
    )
    add(
        "--verify",
        action="store_true",
        help="run the program without and with the patch, in a copy of its folder, to check that the patch works",
    )
    add("--apply", action="store_true", help="write the patch into your files; with --verify, only if it passes")
    add_budget(parser, "each run of --verify ")
    copies.add_options(parser)
    program.add_words(parser)
    return parser


def mark_program(arguments: list[str]) -> list[str]:
    return program.mark_words_after_dashes(arguments) if arguments[:1] == ["patch"] else arguments


def execute(options: argparse.Namespace) -> int:
    if not options.verify and (options.program or options.seconds or options.steps):
        raise UsageError("a command, --for and --steps say what --verify runs: add --verify, or leave them out")
    records, ignored = records_of(options.run), ignored_fingerprints()
    verdict, sources = RunAnalysis(records, ignored).verdict, sources_of(records)
    sources.require_findings_unchanged(verdict)
    patch = patch_for(sources.program(), verdict)
    for change in patch.changes:
        sources.require_unchanged(change.path)
    if not patch.changes:
        remark(account.of_patch(patch) or _why_nothing(verdict))
        return 1 if patch.outcomes else 0
    again = shlex.join(["caulk", "patch", str(options.run or records[0].parent)])
    verifier = _verifier(options, sources, verdict, ignored, again) if options.verify else None
    folder = _print_diff(patch)
    remark(account.of_patch(patch))
    # That Python is started to ask it. A record may be somebody else's, so without --verify its command is not used.
    if lack := _lack_of_caulk(patch, verifier.command if verifier else [user_python.default()]):
        if verifier:
            raise UsageError(f"{lack}, and then verify again")
        remark(printable(f"caulk: {lack}.") + "\n")
    if verifier:
        verification = verifier.verify(patch)
        remark(account.of_verification(verification))
        if not verification.is_verified:
            remark("No file was changed.\n" if options.apply else "")
            return INCONCLUSIVE_STATUS if verification.is_verified is None else 1
    if options.apply:
        apply(patch.changes)
        remark(printable(f"Wrote {', '.join(os.path.relpath(change.path) for change in patch.changes)}.") + "\n")
        return 0
    if folder != Path.cwd():
        remark(printable(f"The diff's paths start from {folder}.") + "\n")
    trying = "" if verifier else f"To try it in a copy: {again} --verify{_words_to_add(sources)}\n"
    remark("".join(printable(line) + "\n" for line in f"{trying}To write it: {again} --apply".split("\n")))
    return 0


def _lack_of_caulk(patch: Patch, command: list[str]) -> str | None:
    """What to install, if the patch adds an import of caulk to a program whose Python has none."""
    adds_import = any(len(_IMPORT.findall(one.after)) > len(_IMPORT.findall(one.before)) for one in patch.changes)
    if not (adds_import and (install := user_python.command_to_install("caulk", command))):
        return None
    return f"the patched program imports caulk, which is not installed for its Python: run `{install}`"


def _why_nothing(verdict: Verdict) -> str:
    if verdict.verdict == "inconclusive":
        return printable(f"There is nothing to patch, since the verdict is inconclusive. {verdict.reason}") + "\n"
    return "There is nothing to patch: the run has no leak and no waste.\n"


def _print_diff(patch: Patch) -> Path:
    """Prints it, and returns the folder that its paths start from: this one, if it has all the files."""
    folder, paths = Path.cwd(), [change.path for change in patch.changes]
    if not all(path.is_relative_to(folder) for path in paths):
        folder = Path(os.path.commonpath([path.parent for path in paths]))
    diff = b"".join(
        unified(change.path.relative_to(folder).as_posix(), change.before, change.after) for change in patch.changes
    )
    if sys.stdout.isatty():  # the user's lines must not steer the terminal
        lines = diff.decode(errors="backslashreplace").split("\n")
        write("\n".join(printable(line.removesuffix("\r").expandtabs()) for line in lines))
    else:
        write_bytes(diff)
    return folder


def _words_to_add(sources: RunSources) -> str:
    """The command that --verify must be given, if the record does not have all of it."""
    command = sources.header.command_line
    return "" if sources.header.command and ARGUMENTS not in command else f" -- {shlex.join(command)}"


def _verifier(
    options: argparse.Namespace, sources: RunSources, verdict: Verdict, ignored: frozenset[str], again: str
) -> Verifier:
    if sys.platform != "linux":
        raise UsageError("--verify needs Linux, as `caulk run` does")
    if not options.program and (words := _words_to_add(sources)):
        raise UsageError(f"a record leaves out the program's arguments, so give them: `{again} --verify{words}`")
    if sources.folder != Path.cwd():
        raise UsageError(f"--verify starts the program as the run did: go to {str(sources.folder)!r} first")
    command = copies.command_of(program.words_of(options) or _recorded_words(sources.header.command))
    user_python.prepare(command, options.arguments)
    limits = copies.budget_of(options) or _budget_like(verdict)
    if verdict.forecast.limit_source == "--limit":
        limits.append(f"--limit={verdict.forecast.limit_bytes}")
    return Verifier(Original(sources.folder, options.max_copy, options.exclude), command, limits, ignored)


def _recorded_words(command: list[str]) -> list[str]:
    """In a record, `python` stands for the one that runs a script by default."""
    return [user_python.default(), *command[1:]] if command[0] == "python" else command


def _budget_like(verdict: Verdict) -> list[str]:
    """A program that ended by itself, and soon, is run to its end. Any other goes as far as it went, within a limit."""
    if verdict.ended == "exited" and not verdict.interrupted and verdict.seconds <= _LONGEST_TRIAL:
        return []
    if verdict.steps and verdict.seconds <= _LONGEST_TRIAL and verdict.ended != "out-of-memory":
        return [f"--steps={verdict.steps}"]
    seconds = verdict.seconds / 2 if verdict.ended == "out-of-memory" else verdict.seconds
    return [f"--for={min(seconds, _LONGEST_TRIAL):f}"]
