"""What the commands share that run a program in a copy of the working folder."""

import argparse

from caulk import units
from caulk.cli import program


def add_options(parser: argparse.ArgumentParser) -> None:
    add, copy = (
        parser.add_argument,
        "each run is made in a copy of the working folder: refuse to copy more than this (default: 500MB)",
    )
    add("--max-copy", type=units.parse_size, default=500_000_000, metavar="SIZE", help=copy)
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave these files or folders out of the copy; it may be given more than once",
    )


def command_of(words: list[str]) -> list[str]:
    """The command line for the words after `--`, which may be just a script or `-m MODULE`."""
    return program.command_of(words if words[0].endswith(".py") or words[0] == "-m" else ["--", *words])[0]


def budget_of(options: argparse.Namespace) -> list[str]:
    """--for and --steps, to pass on to `caulk run`."""
    budget = {"--for": options.seconds and f"{options.seconds:f}", "--steps": options.steps}
    return [f"{name}={value}" for name, value in budget.items() if value]
