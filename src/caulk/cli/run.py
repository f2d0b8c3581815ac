"""caulk run"""

import argparse
import contextlib
import os
import signal
from typing import Any

from caulk.cli.options import add_budget, add_shared, folder, gate
from caulk.cli.program import command_of
from caulk.supervisor.stop import Budget
from caulk.workflows.run import run

_WITH_VALUES = ("--out", "--limit", "--for", "--steps", "--tensorboard")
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
    add_budget(parser)
    add("--tensorboard", type=folder, metavar="DIR", help="write the ledger there for TensorBoard, by env step")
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
    command, name = command_of([word[1:] for word in options.program])
    budget = Budget(options.seconds, options.steps)
    outcome = run(command, name, options.out, options.limit, budget, options.fix, options.tensorboard)
    status = gate(outcome.verdict, outcome.status) if options.fail_on_leak else outcome.status
    if status < 0:
        _die_by(-status)
    return status if status >= 0 else 128 - status


def _die_by(number: int) -> None:
    """Dies of the signal, as the program did: a shell stops its loop only if its child died of the Ctrl-C."""
    import resource  # not on every system that can read a record

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would overwrite the program's
    with contextlib.suppress(OSError):  # SIGKILL and glibc's own two cannot be changed
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
