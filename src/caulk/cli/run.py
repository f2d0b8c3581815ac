"""caulk run"""

import argparse
import contextlib
import os
import signal
from typing import Any

from caulk import units
from caulk.cli import program
from caulk.cli.options import add_budget, add_shared, folder, gate
from caulk.errors import UsageError
from caulk.supervisor.stop import Budget
from caulk.workflows import user_python
from caulk.workflows.live.on_limit import OnLimit
from caulk.workflows.run import run

_WITH_VALUES = ("--out", "--limit", "--for", "--steps", "--tensorboard", "--on-limit")
_USAGE = """caulk run [OPTIONS] SCRIPT.py [ARGS...]
       caulk run [OPTIONS] -m MODULE [ARGS...]
       caulk run [OPTIONS] -- COMMAND [ARGS...]"""


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "run a program, and say whether its memory leaks, and why"
    about = (
        "Run a program as Python would, and record its memory. When it ends, print the verdict on stderr: whether "
        "memory leaks, at which line, and how to fix it. caulk's options go before the program, as in `caulk run "
        "--for 5m train.py`."
    )
    parser: argparse.ArgumentParser = commands.add_parser(
        "run", help=summary, description=about, usage=_USAGE, allow_abbrev=False
    )
    add = parser.add_argument
    add_shared(parser)
    add_budget(parser)
    add(
        "--tensorboard",
        type=folder,
        metavar="DIR",
        help="write curves of memory and its causes to this folder, for TensorBoard",
    )
    fix = (
        "reduce memory without editing the program: collect garbage and give back freed memory as it runs, compress "
        "Stable-Baselines3's replay buffer, and set at launch the memory settings that the script sets too late"
    )
    add("--fix", action="store_true", help=fix)
    early = (
        "send the program this signal shortly before memory runs out, so that it can save a checkpoint: SIGUSR1, or "
        "SIGUSR1@5m to send it five minutes before"
    )
    add("--on-limit", type=_on_limit, metavar="SIGNAL", help=early)
    program.add_words(parser)
    return parser


def _on_limit(text: str) -> OnLimit:
    name, at, time = text.partition("@")
    name = name.strip().upper()
    known = {form: one for one in signal.Signals for form in (one.name, one.name.removeprefix("SIG"), str(one.value))}
    if name not in known:
        raise UsageError(f"{text!r} is not a signal: write it like SIGUSR1, or SIGUSR1@5m for a handler that is slow")
    return OnLimit(known[name], units.parse_duration(time) if at else None)


def mark_program(arguments: list[str]) -> list[str]:
    return program.mark_words(arguments, _WITH_VALUES) if arguments[:1] == ["run"] else arguments


def execute(options: argparse.Namespace) -> int:
    command, name = program.command_of(program.words_of(options))
    user_python.prepare(command, options.arguments)
    budget = Budget(options.seconds, options.steps)
    outcome = run(
        command,
        name,
        options.out,
        options.limit,
        budget,
        options.fix,
        options.tensorboard,
        options.on_limit,
        options.verbose,
    )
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
