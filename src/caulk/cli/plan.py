"""caulk plan"""

import argparse
from pathlib import Path
from typing import Any

from caulk import units
from caulk.cli import program
from caulk.cli.options import INCONCLUSIVE_STATUS, LEAK_STATUS, add_out
from caulk.cli.output import write
from caulk.diagnosis.planning.plan import Length
from caulk.errors import UsageError
from caulk.report import planning
from caulk.workflows import user_python
from caulk.workflows.plan import plan_of_run, record_the_start
from caulk.workflows.runs.create import report_command

_WITH_VALUES = ("--steps", "--time", "--limit", "--for", "--out")
_USAGE = """caulk plan (--steps N | --time TIME) [OPTIONS] SCRIPT.py [ARGS...]
       caulk plan (--steps N | --time TIME) [OPTIONS] -m MODULE [ARGS...]
       caulk plan (--steps N | --time TIME) [OPTIONS] -- COMMAND [ARGS...]
       caulk plan (--steps N | --time TIME) [OPTIONS] RUN"""
_LONGEST = 300  # seconds


def add_parser(commands: Any) -> argparse.ArgumentParser:
    summary = "run the start of a job, and say how much memory to ask for"
    about = (
        "Run the start of a job, and say how much memory to ask a scheduler for, as in `caulk plan --steps 10M "
        "train.py`. In place of a program, you can name RUN, the folder of a run that caulk has recorded."
    )
    notes = (
        "The exit status is 3 if the job does not fit --limit, and 125 if caulk cannot tell whether it fits or what "
        "it needs."
    )
    parser: argparse.ArgumentParser = commands.add_parser(
        "plan", help=summary, description=about, usage=_USAGE, epilog=notes, allow_abbrev=False
    )
    add = parser.add_argument
    add("--steps", type=units.parse_count, metavar="N", help="the length of the whole job in env steps, such as 10M")
    add("--time", type=units.parse_duration, metavar="TIME", help="the length of the whole job in time, such as 3d")
    add("--limit", metavar="SIZE", help="say whether the job fits this much memory, such as 64G")
    longest = "run the program for at most this long (default: 5m)"
    add("--for", type=units.parse_duration, default=_LONGEST, dest="seconds", metavar="TIME", help=longest)
    add_out(parser)
    add("--json", action="store_true", help="print the plan as JSON")
    program.add_words(parser)
    return parser


def mark_program(arguments: list[str]) -> list[str]:
    if arguments[:1] != ["plan"]:
        return arguments
    marked = program.mark_words(arguments, _WITH_VALUES)
    words = [word for word, mark in zip(arguments, marked, strict=True) if word != mark]
    if words and _is_a_run(words[0]):  # a record has no arguments of its own, so options may follow it
        return [*marked[: len(marked) - len(words) + 1], *words[1:]]
    return marked


def _is_a_run(word: str) -> bool:
    path = Path(word)
    return path.suffix == ".sqlite" or (path.is_dir() and not (path / "__main__.py").exists())


def execute(options: argparse.Namespace) -> int:
    words = program.words_of(options)
    if (options.steps is None) == (options.time is None):
        raise UsageError(
            "give the job's length before the program, with either --steps or --time: `caulk plan --time 3d train.py`"
        )
    if not words:
        raise UsageError("name the program or a run's folder, as in `caulk plan --steps 10M train.py`")
    length, limit = Length(options.steps, options.time), options.limit and units.parse_size(options.limit)
    if _is_a_run(words[0]):
        run = Path(words[0])
    else:
        command, name = program.command_of(words, "plan --steps N")
        user_python.prepare(command, options.arguments)
        run = record_the_start(command, name, options.out, length, options.seconds)
    plan = plan_of_run(run, length, limit or None)
    if options.json:
        write(planning.as_json(plan, str(run)) + "\n")
    else:
        write(planning.as_text(plan, options.limit and options.limit.strip(), report_command(run)))
    if plan.fits is False:
        return LEAK_STATUS
    return INCONCLUSIVE_STATUS if plan.host is None or (limit and not plan.fits) else 0
