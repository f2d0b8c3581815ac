"""The options that several commands share, and their output."""

import argparse
from pathlib import Path

from caulk import units
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError

LEAK_STATUS, INCONCLUSIVE_STATUS = 3, 125
_LARGEST_PID = 2**22
_MOST_DIGITS = 9


def add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_out(parser)
    add(
        "--limit",
        type=units.parse_size,
        metavar="SIZE",
        help="the memory limit to forecast against, such as 16GB; it is not enforced (default: the limit in force)",
    )
    add(
        "--fail-on-leak",
        action="store_true",
        help="exit with status 3 if memory leaks or runs out, and 125 if the verdict is inconclusive",
    )
    add_verbose(parser)


def add_verbose(
    parser: argparse.ArgumentParser,
    what: str = "every finding in full, the fingerprints with which to accept them, and small changes in memory",
) -> None:
    parser.add_argument("--verbose", action="store_true", help=f"also show {what}")


def add_out(parser: argparse.ArgumentParser) -> None:
    where = "the folder to record the run in (default: a new folder in .caulk/)"
    parser.add_argument("--out", type=_out, metavar="DIR", help=where)


def add_budget(parser: argparse.ArgumentParser, what: str = "the program ") -> None:
    add, interrupt = parser.add_argument, f"interrupt {what}after"
    add("--for", type=units.parse_duration, dest="seconds", metavar="TIME", help=f"{interrupt} this long, such as 5m")
    add("--steps", type=units.parse_count, metavar="N", help=f"{interrupt} this many env steps")


def process_id(text: str) -> int:
    word = text.strip()
    if not (word.isascii() and word.isdecimal() and len(word) <= _MOST_DIGITS and 0 < int(word) <= _LARGEST_PID):
        raise UsageError(f"{text!r} is not a process id: find the number with `pgrep -f train.py` or `ps`")
    return int(word)


def folder(text: str) -> Path:
    if not text:
        raise UsageError("a folder's name is empty: name one, or write . for this one")
    return Path(text)


def _out(text: str) -> Path:
    if not text:
        raise UsageError("--out is empty: name a folder, or leave it out for a new one in .caulk/")
    return Path(text)


def gate(verdict: Verdict | None, status: int) -> int:
    """The exit status under --fail-on-leak. `status` is the program's."""
    if verdict and (verdict.verdict == "growing" or verdict.ended == "out-of-memory"):
        return LEAK_STATUS
    return status or (0 if verdict and verdict.verdict != "inconclusive" else INCONCLUSIVE_STATUS)
