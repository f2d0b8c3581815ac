"""caulk bisect"""

import argparse
from typing import Any

from caulk.cli import copies, program
from caulk.cli.options import add_budget
from caulk.cli.output import write
from caulk.errors import UsageError
from caulk.workflows import user_python

_USAGE = "caulk bisect [OPTIONS] PACKAGE GOOD BAD -- COMMAND [ARGS...]"


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "find the release of a package that brought a leak, or fixed it"
    about = (
        "Find the release of a package that brought a leak, or fixed it. COMMAND is run with one release after "
        "another, as in `caulk bisect gymnasium 1.1.1 1.4.0 -- python train.py`."
    )
    notes = "Your environment and your files are left as they are. The exit status is 1 if it finds no such release."
    parser: argparse.ArgumentParser = commands.add_parser(
        "bisect", help=summary, description=about, usage=_USAGE, epilog=notes, allow_abbrev=False
    )
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="the package's name, as for pip")
    add("good", metavar="GOOD", help="a release with which memory is fine; it may be the newer one, or `latest`")
    add("bad", metavar="BAD", help="a release with which memory leaks or is too high")
    add_budget(parser, "each run of COMMAND ")
    copies.add_options(parser)
    add("--json", action="store_true", help="print the result as JSON")
    program.add_words(parser)
    return parser


def mark_program(arguments: list[str]) -> list[str]:
    if arguments[:1] != ["bisect"] or {"-h", "--help"} & {*arguments[:2]}:
        return arguments
    if "--" not in arguments[:-1] and not {"-h", "--help"} & {*arguments}:
        raise UsageError("name what to run after `--`, as in `caulk bisect gymnasium 1.1.1 1.4.0 -- python train.py`")
    return program.mark_words_after_dashes(arguments)


def execute(options: argparse.Namespace) -> int:
    from caulk.workflows.bisect import result
    from caulk.workflows.bisect.start import bisect

    command, limits = copies.command_of(program.words_of(options)), copies.budget_of(options)
    user_python.prepare(command, options.arguments)
    search = bisect(options.package, (options.good, options.bad), command, limits, options.max_copy, options.exclude)
    write((result.as_json if options.json else result.as_text)(options.package, search))
    return 0 if search.newer_is_worse is not None else 1
