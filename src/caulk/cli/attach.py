"""caulk attach"""

import argparse
from typing import Any

from caulk import units
from caulk.cli.options import add_shared, gate, process_id
from caulk.cli.report import show
from caulk.workflows.attach.session import attach


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "find the leak in a Python program that is already running"
    about = (
        "Look inside a running Python process and its workers for a while, print the verdict, and leave them running. "
        "It finds the line and the variable that leak, with no restart."
    )
    parser: argparse.ArgumentParser = commands.add_parser("attach", help=summary, description=about, allow_abbrev=False)
    parser.add_argument("pid", type=process_id, metavar="PID", help="the process id, as `pgrep -f train.py` shows it")
    add_shared(parser)
    parser.add_argument(
        "--for",
        type=units.parse_duration,
        dest="seconds",
        metavar="TIME",
        help="stay this long, such as 5m (default: until there is enough for a verdict)",
    )
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    return parser


def execute(options: argparse.Namespace) -> int:
    verdict, command = attach(options.pid, options.out, options.limit, options.seconds)
    show(verdict, options.json, command, options.verbose)
    return gate(verdict, 0) if options.fail_on_leak else 0
