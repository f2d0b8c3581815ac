"""caulk report"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from caulk.diagnosis.verdict import Verdict
from caulk.record import store
from caulk.report import as_json, terminal
from caulk.workflows.judge import ignored_fingerprints, judge, newest_run


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "print the verdict of a finished, killed or running run"
    parser: argparse.ArgumentParser = commands.add_parser(
        "report", help=summary, description=summary, allow_abbrev=False
    )
    parser.add_argument("run", nargs="?", type=Path, metavar="RUN", help="its folder (default: the newest in .caulk/)")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    return parser


def execute(options: argparse.Namespace) -> int:
    file = store.find(options.run) if options.run else newest_run()
    verdict = judge(file, ignored_fingerprints(Path.cwd()))
    show(verdict, options.json, f"caulk report {shlex.quote(str(options.run or file.parent))}")
    return 0


def show(verdict: Verdict, in_json: bool, command: str) -> None:
    text = as_json.render(verdict) + "\n" if in_json else terminal.render(verdict, command, sys.stdout.encoding)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()
