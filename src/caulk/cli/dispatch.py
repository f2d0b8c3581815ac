"""Finds the subcommand and runs it. What goes wrong becomes one line and an exit status."""

import argparse
import importlib
import sys
from typing import NoReturn

import caulk
from caulk.cli import output
from caulk.errors import UsageError, explained
from caulk.text import printable

_COMMANDS = ("run", "plan", "report", "patch", "attach", "watch", "check", "compare", "bisect", "env")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def _print_message(self, message: str, file: object = None) -> None:
        """Prints the help or the version. argparse would hide a failure to do so."""
        output.require_stdout()
        output.write(message)


def dispatch(arguments: list[str] | None) -> int:
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        if options.needs_stdout:
            output.require_stdout()
        return int(options.execute(options))
    except UsageError as error:
        output.remark(f"caulk: {printable(str(error))}\n")
        return 2
    except BrokenPipeError:
        return 141
    except OSError as error:
        output.remark(f"caulk: {printable(explained(error))}\n")
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        output.drop_unwritten()


def _asks_about_caulk(word: str) -> bool:
    """Whether it is -h, --help or --version, which argparse also takes in short."""
    return word == "-h" or (len(word) > len("--") and ("--help".startswith(word) or "--version".startswith(word)))


def _about_no_command(words: list[str]) -> str:
    """What to write, if the words do not begin with a command."""
    if not words:
        return "name a command, as in `caulk run train.py`"
    if words[0].startswith("-"):
        return f"the command comes before {words[0]!r}, as in `caulk run --for 5m train.py`"
    if words[0].endswith(".py") or words[0].startswith("python"):
        return f"{words[0]!r} is not a command: to run a script, write `caulk run train.py`"
    import difflib

    near = difflib.get_close_matches(words[0], _COMMANDS, 1)
    return f"{words[0]!r} is not a command: " + (
        f"try `caulk {near[0]}`" if near else f"choose from {', '.join(_COMMANDS)}"
    )


def _parse(words: list[str]) -> argparse.Namespace:
    if not words or not (words[0] in _COMMANDS or _asks_about_caulk(words[0])):
        raise UsageError(f"{_about_no_command(words)}; see `caulk --help`")
    parser = _Parser(
        prog="caulk",
        description="Find out why a reinforcement-learning run's memory grows.",
        epilog="Start with `caulk run train.py`. For a command's options, use `caulk COMMAND --help`.",
    )
    parser.add_argument("--version", action="version", version=f"caulk {caulk.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # Only the command that is named is loaded: `run` starts sooner, and `check` works where `run` cannot be imported.
    for name in words[:1] if words and words[0] in _COMMANDS else _COMMANDS:
        command = importlib.import_module(f"caulk.cli.{name}")
        command.add_parser(commands).set_defaults(execute=command.execute, needs_stdout=name != "run")
    parser.set_defaults(arguments=words)
    if hasattr(command, "mark_program"):
        words = command.mark_program(words)
    options, unknown = parser.parse_known_args(words)
    if unknown:
        raise UsageError(f"unrecognized arguments: {' '.join(unknown)}; see `caulk {words[0]} --help`")
    return options
