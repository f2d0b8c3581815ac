"""caulk bisect"""

import argparse
from typing import Any

from caulk import units
from caulk.cli.options import add_budget
from caulk.cli.output import write
from caulk.cli.program import command_of
from caulk.errors import UsageError

_USAGE = "caulk bisect [OPTIONS] PACKAGE GOOD BAD -- COMMAND [ARGS...]"


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "find the release of a package at which a command's verdict changes"
    notes = "Your environment and your files are left as they are. It exits 1 if it finds no change."
    parser: argparse.ArgumentParser = commands.add_parser(
        "bisect", help=summary, description=summary, usage=_USAGE, epilog=notes, allow_abbrev=False
    )
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="its name, as for pip")
    add("good", metavar="GOOD", help="a release with which memory is fine; it may be the newer one, or `latest`")
    add("bad", metavar="BAD", help="a release with which it is not")
    add_budget(parser, "each trial ")
    copy = "the most to copy of the working folder for each trial (default: 500MB)"
    add("--max-copy", type=units.parse_size, default=500_000_000, metavar="SIZE", help=copy)
    add(
        "--exclude", action="append", default=[], metavar="PATTERN", help="leave these files or folders out of the copy"
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("--program-word", action="append", default=[], dest="program", help=argparse.SUPPRESS)
    return parser


def mark_program(arguments: list[str]) -> list[str]:
    if arguments[:1] != ["bisect"] or {"-h", "--help"} & {*arguments[:2]}:
        return arguments
    if "--" not in arguments[:-1] and not {"-h", "--help"} & {*arguments}:
        raise UsageError("name what to run after `--`, as in `caulk bisect gymnasium 1.1.1 1.4.0 -- python train.py`")
    index = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:index], *(f"--program-word=:{word}" for word in arguments[index + 1 :])]


def execute(options: argparse.Namespace) -> int:
    from caulk.workflows.bisect import result
    from caulk.workflows.bisect.start import bisect

    words = [word[1:] for word in options.program]
    command, _ = command_of(words if words[0].endswith(".py") or words[0] == "-m" else ["--", *words])
    budget = {"--for": options.seconds and f"{options.seconds:f}", "--steps": options.steps}
    limits = [f"{name}={value}" for name, value in budget.items() if value]
    search = bisect(options.package, (options.good, options.bad), command, limits, options.max_copy, options.exclude)
    write((result.as_json if options.json else result.as_text)(options.package, search))
    return 0 if search.newer_is_worse is not None else 1
