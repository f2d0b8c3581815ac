"""The `caulk` command. One file a subcommand, each with `add_parser` and `execute`."""

import argparse
import importlib
import os
import sys
from typing import NoReturn

import caulk
from caulk.errors import UsageError
from caulk.text import printable

_COMMANDS = ("run", "report", "watch", "check", "compare", "bisect", "env")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def main(arguments: list[str] | None = None) -> int:
    parser = _Parser(prog="caulk", description="Find out why a reinforcement-learning run's memory grows.")
    parser.add_argument("--version", action="version", version=f"caulk {caulk.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    words = sys.argv[1:] if arguments is None else arguments
    # Only the command that is named is loaded: `run` starts sooner, and `check` works where `run` cannot be imported.
    for name in words[:1] if words and words[0] in _COMMANDS else _COMMANDS:
        command = importlib.import_module(f"caulk.cli.{name}")
        command.add_parser(commands).set_defaults(execute=command.execute)
    try:
        if hasattr(command, "mark_program"):
            words = command.mark_program(words)
        options, unknown = parser.parse_known_args(words)
        if unknown:
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}; see `caulk {words[0]} --help`")
        return int(options.execute(options))
    except UsageError as error:
        print(f"caulk: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
