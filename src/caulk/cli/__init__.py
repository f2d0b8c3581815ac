"""The `caulk` command. One file a subcommand, each with `add_parser` and `execute`."""

import argparse
import os
import sys
from typing import NoReturn

import caulk
from caulk.cli import report, run
from caulk.errors import UsageError
from caulk.report.terminal import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def main(arguments: list[str] | None = None) -> int:
    parser = _Parser(prog="caulk", description="Find out why a reinforcement-learning run's memory grows.")
    parser.add_argument("--version", action="version", version=f"caulk {caulk.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (run, report):
        command.add_parser(commands).set_defaults(execute=command.execute)
    try:
        options = parser.parse_args(run.mark_program(sys.argv[1:] if arguments is None else arguments))
        return int(options.execute(options))
    except UsageError as error:
        print(f"caulk: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
