"""caulk watch"""

import argparse
from typing import Any

from caulk import units
from caulk.cli.options import add_shared, gate, process_id
from caulk.cli.report import show
from caulk.workflows.watch import watch


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "measure any running process from outside, without touching it"
    about = (
        "Measure the memory of a running process and its children through /proc, until it ends or you press Ctrl-C, "
        "and print the verdict. It cannot name the line that leaks: for Python, `caulk attach` can."
    )
    parser: argparse.ArgumentParser = commands.add_parser("watch", help=summary, description=about, allow_abbrev=False)
    parser.add_argument("pid", type=process_id, metavar="PID", help="the process id, as `pgrep -f train.py` shows it")
    add_shared(parser)
    parser.add_argument(
        "--for",
        type=units.parse_duration,
        dest="seconds",
        metavar="TIME",
        help="stop watching after this long, such as 5m",
    )
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    return parser


def execute(options: argparse.Namespace) -> int:
    verdict, command = watch(options.pid, options.out, options.limit, options.seconds)
    show(verdict, options.json, command, options.verbose)
    return gate(verdict, 0) if options.fail_on_leak else 0
