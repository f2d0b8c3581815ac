"""caulk attach"""

import argparse
from typing import Any

from caulk import units
from caulk.cli.options import add_shared, gate, process_id
from caulk.cli.report import show
from caulk.workflows.attach.session import attach


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "put the probe into a running Python process and its workers, print the verdict, and leave them running"
    parser: argparse.ArgumentParser = commands.add_parser(
        "attach", help=summary, description=summary, allow_abbrev=False
    )
    parser.add_argument("pid", type=process_id, metavar="PID")
    add_shared(parser)
    parser.add_argument(
        "--for",
        type=units.parse_duration,
        dest="seconds",
        metavar="TIME",
        help="stay this long (default: until the evidence is enough)",
    )
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    return parser


def execute(options: argparse.Namespace) -> int:
    verdict, command = attach(options.pid, options.out, options.limit, options.seconds)
    show(verdict, options.json, command, options.verbose)
    return gate(verdict, 0) if options.fail_on_leak else 0
