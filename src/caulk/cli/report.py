"""caulk report"""

import argparse
import gc
import shlex
from pathlib import Path
from typing import Any

from caulk import units
from caulk.cli.options import add_verbose
from caulk.cli.output import remark, write
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record import store
from caulk.report import as_json, markdown, terminal
from caulk.text import printable
from caulk.workflows.runs.analysis import RunAnalysis, records_of
from caulk.workflows.runs.create import report_command
from caulk.workflows.runs.load import ignored_fingerprints


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "show the verdict of a recorded run again, or as a page with charts"
    about = "Print the verdict of a run that caulk has recorded, whether it finished, was killed or is still going."
    parser: argparse.ArgumentParser = commands.add_parser("report", help=summary, description=about, allow_abbrev=False)
    add = parser.add_argument
    add(
        "run", nargs="?", type=Path, metavar="RUN", help="the folder of a recorded run (default: the newest in .caulk/)"
    )
    add("--json", action="store_true", help="print the verdict as JSON")
    add(
        "--markdown",
        action="store_true",
        help="print a bug report to paste into an issue, with package versions and C stacks",
    )
    add("--html", metavar="FILE", help="also write a page with charts to this file, which opens offline")
    add(
        "--live",
        action="store_true",
        help="show a live view of a run that is still going, until it ends or you press q",
    )
    add(
        "--redact",
        action="store_true",
        help="for sharing: leave out source lines, dict keys, paths, and host and user names",
    )
    add_verbose(parser)
    return parser


def execute(options: argparse.Namespace) -> int:
    if options.live and (options.json or options.markdown or options.html is not None):
        raise UsageError(
            "--live is a view for the terminal: leave out --json, --markdown and --html, or run them separately"
        )
    if options.json and options.markdown:
        raise UsageError("--json and --markdown each print the whole verdict: give one of them")
    if options.html is not None:
        from caulk.workflows.view import html

        html.check(options.html)
    files, ignored = records_of(options.run), ignored_fingerprints()
    where = "RUN --redact" if options.redact else shlex.quote(str(options.run or files[0].parent))
    command = f"caulk report {where}"
    if options.live:
        from caulk.workflows.view.live import follow

        show(follow(options.run or files[0].parent, ignored, options.redact), False, command, options.verbose)
        return 0
    was_collecting = gc.isenabled()
    gc.disable()  # a long record is millions of objects, and none is garbage
    try:
        analysis = RunAnalysis(files, ignored, options.redact, on_all_cores=True)
        size = html.write(options.html, analysis, command, options.redact) if options.html else None
    finally:
        if was_collecting:
            gc.enable()
    if options.markdown:
        write(markdown.render(analysis.verdict, options.verbose))
    else:
        show(analysis.verdict, options.json, command, options.verbose)
    if options.run and not options.redact:
        _mention_others(options.run, files[0].parent)
    if size:
        remark(printable(f"caulk: wrote {options.html} ({units.size(size)})") + "\n")
    return 0


def _mention_others(run: Path, shown: Path) -> None:
    """Points to the other runs that a scheduler has put inside this one's folder."""
    if (restarts := store.runs_inside(run, store.RESTART_PREFIX)) and restarts[-1] != shown:
        latest = report_command(restarts[-1])
        remark(printable(f"caulk: that was the job's first start. For its latest: {latest}") + "\n")
    if elements := store.runs_inside(run, store.ELEMENT_PREFIX):
        first = report_command(elements[0])
        remark(printable(f"caulk: that was one job of an array. Each other has a folder, as in: {first}") + "\n")


def show(verdict: Verdict, in_json: bool, command: str, verbose: bool) -> None:
    write(as_json.render(verdict) + "\n" if in_json else terminal.render(verdict, command, verbose))
