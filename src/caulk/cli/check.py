"""caulk check"""

import argparse
from pathlib import Path
from typing import Any

from caulk.cli.output import remark, write
from caulk.errors import UsageError
from caulk.text import printable
from caulk.workflows.runs.load import ignored_fingerprints


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "find known memory mistakes in scripts and notebooks, without running them"
    about = (
        "Read scripts and notebooks, without running them, and list known memory mistakes, such as a loss that is "
        "stored with its autograd graph. To check this folder: `caulk check .`"
    )
    silence = (
        "The exit status is 1 if it finds a problem. To accept one, end its line with `# caulk: ignore[KIND]`, where "
        "KIND is the word after the line number, such as autograd."
    )
    parser: argparse.ArgumentParser = commands.add_parser(
        "check", help=summary, description=about, epilog=silence, allow_abbrev=False
    )
    parser.add_argument("paths", nargs="+", type=_path, metavar="PATH", help="a script, a notebook or a folder")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    return parser


def _path(text: str) -> Path:
    if not text:
        raise UsageError("a path is empty: name a script, a notebook or a folder, such as `caulk check .`")
    return Path(text)


def execute(options: argparse.Namespace) -> int:
    from caulk.check import output  # here, so that `caulk --help` does not wait for it
    from caulk.check.checker import check

    result = check(options.paths, ignored_fingerprints())
    write(output.as_json(result) + "\n" if options.json else _joined(output.findings(result)))
    remark(_joined(output.remarks(result)))
    return 1 if result.alarms else 0


def _joined(lines: list[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)
