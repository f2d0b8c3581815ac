"""The program that a command line names."""

import argparse
import os
import shutil
from collections.abc import Collection

from caulk.errors import UsageError
from caulk.workflows import user_python


def add_words(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--program-word", action="append", default=[], dest="program", help=argparse.SUPPRESS)


def mark_words(arguments: list[str], with_values: Collection[str]) -> list[str]:
    """Hides the program's words from argparse, which would take its options for ours and drop a `--`."""
    index = 1
    while index < len(arguments) and arguments[index].startswith("-"):
        if arguments[index] in ("-", "--") or arguments[index].startswith("-m"):
            break
        index += 2 if arguments[index] in with_values else 1
    return [*arguments[:index], *(f"--program-word=:{word}" for word in arguments[index:])]


def mark_words_after_dashes(arguments: list[str]) -> list[str]:
    index = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:index], *(f"--program-word=:{word}" for word in arguments[index + 1 :])]


def words_of(options: argparse.Namespace) -> list[str]:
    return [word[1:] for word in options.program]


def command_of(words: list[str], ours: str = "run") -> tuple[list[str], str]:
    """The command line, and a name for it. `ours` is the start of our own, for the advice in an error."""
    if words and words[0].startswith("-m") and len(words[0]) > 2:
        words = ["-m", words[0][2:], *words[1:]]
    if words in ([], ["--"], ["-m"]):
        raise UsageError(
            f"name what to run: `caulk {ours} train.py`, `caulk {ours} -m MODULE` or `caulk {ours} -- COMMAND`"
        )
    if words[0] == "--":
        if not shutil.which(words[1]):
            advice = "leave out the `--` for a Python script" if words[1].endswith(".py") else "check its name and PATH"
            raise UsageError(f"there is no command {words[1]!r} that can be run: {advice}")
        return words[1:], words[1]
    python = user_python.default()
    if words[0] == "-m":
        package = words[1].partition(".")[0]
        if not (package and user_python.can_import(package)):
            raise UsageError(f"there is no module {words[1]!r} here or in {python}: check its name")
        return [python, *words], words[1]
    script = words[0]
    if script != "-" and not os.access(script, os.R_OK):
        advice = f"for a command, write `caulk {ours} -- {script} ...`" if shutil.which(script) else "check the path"
        raise UsageError(f"there is no script {script!r} that can be read: {advice}")
    if script.endswith(".ipynb"):
        raise UsageError(f"{script!r} is a notebook: use `with caulk.monitor():` in a cell, or export it as a script")
    return [python, *words], script
