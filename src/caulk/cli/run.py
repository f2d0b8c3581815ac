"""caulk run"""

import argparse
import importlib.machinery
import importlib.util
import os
import shutil
import signal
import sys
from typing import Any

from caulk import units
from caulk.cli.options import add_shared, gate
from caulk.errors import UsageError
from caulk.supervisor.watch import Budget
from caulk.workflows.run import run

_WITH_VALUES = ("--out", "--limit", "--for", "--steps")
_USAGE = """caulk run [OPTIONS] SCRIPT.py [ARGS...]
       caulk run [OPTIONS] -m MODULE [ARGS...]
       caulk run [OPTIONS] -- COMMAND [ARGS...]"""


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "run a program, and print the verdict on stderr"
    parser: argparse.ArgumentParser = commands.add_parser(
        "run", help=summary, description=summary, usage=_USAGE, allow_abbrev=False
    )
    add = parser.add_argument
    add_shared(parser)
    add(
        "--for", type=units.parse_duration, dest="seconds", metavar="TIME", help="interrupt after this long, such as 5m"
    )
    add("--steps", type=units.parse_count, metavar="N", help="interrupt after this many env steps")
    add(
        "--fix", action="store_true", help="run the governor, compact SB3's replay buffer, and make late settings early"
    )
    add("--program-word", action="append", default=[], dest="program", help=argparse.SUPPRESS)
    return parser


def mark_program(arguments: list[str]) -> list[str]:
    """Hides the program's words from argparse, which would take its options for ours and drop a `--`."""
    index = 1
    if arguments[:1] != ["run"]:
        return arguments
    while index < len(arguments) and arguments[index].startswith("-"):
        if arguments[index] in ("-", "--") or arguments[index].startswith("-m"):
            break
        index += 2 if arguments[index] in _WITH_VALUES else 1
    return [*arguments[:index], *(f"--program-word=:{word}" for word in arguments[index:])]


def execute(options: argparse.Namespace) -> int:
    command, name = _command([word[1:] for word in options.program])
    outcome = run(command, name, options.out, options.limit, Budget(options.seconds, options.steps), options.fix)
    status = gate(outcome.verdict, outcome.status) if options.fail_on_leak else outcome.status
    if status < 0:
        _die_by(-status)
    return status if status >= 0 else 128 - status


def _command(words: list[str]) -> tuple[list[str], str]:
    """The command line, and a name for it."""
    if words and words[0].startswith("-m") and len(words[0]) > 2:
        words = ["-m", words[0][2:], *words[1:]]
    if words in ([], ["--"], ["-m"]):
        raise UsageError("name what to run: `caulk run train.py`, `caulk run -m MODULE` or `caulk run -- COMMAND`")
    if words[0] == "--":
        if not shutil.which(words[1]):
            advice = "leave out the `--` for a Python script" if words[1].endswith(".py") else "check its name and PATH"
            raise UsageError(f"there is no command {words[1]!r} that can be run: {advice}")
        return words[1:], words[1]
    if words[0] == "-m":
        package = words[1].partition(".")[0]
        found = package and (importlib.machinery.PathFinder.find_spec(package, [os.getcwd()]) or _is_installed(package))
        if not found:
            raise UsageError(f"there is no module {words[1]!r} here or in {sys.executable}: check its name")
        return [sys.executable, *words], words[1]
    script = words[0]
    if script != "-" and not os.access(script, os.R_OK):
        advice = f"for a command, write `caulk run -- {script} ...`" if shutil.which(script) else "check the path"
        raise UsageError(f"there is no script {script!r} that can be read: {advice}")
    return [sys.executable, *words], script


def _is_installed(package: str) -> bool:
    return package in sys.modules or importlib.util.find_spec(package) is not None


def _die_by(number: int) -> None:
    """As the program did: a shell stops its loop only if its child died of the Ctrl-C."""
    import resource  # not on every system that can read a record

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would overwrite the program's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
