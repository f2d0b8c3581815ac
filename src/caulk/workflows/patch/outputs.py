"""Compares what two runs of a program printed, leaving out clocks and speeds."""

import re
from collections.abc import Callable
from typing import NamedTuple

SAME, DIFFERENT, UNSEEDED, NOTHING = "same", "different", "unseeded", "nothing"

_NUMBER = r"\d[\d,.:]*(?:e[-+]?\d+)?"
_TIMING = re.compile(
    rf"(?i)\b(?:fps|sps|time|time_elapsed|elapsed|eta|took)\W{{1,40}}{_NUMBER}"
    rf"|{_NUMBER} ?(?:m?s|secs?|seconds|fps|sps|\w+/s(?:ec)?)\b|\b\d\d:\d\d:\d\d[\d,.]*"
)
_WORD = re.compile(r"[^\s,;|=]+")
_MOST_VARYING_SHARE = 1 / 20  # of the words: a run name may differ, but not the results


class Comparison(NamedTuple):
    outcome: str
    line: int = 0  # the first that differs, from 1
    before: str = ""
    after: str = ""


def compare(before: str, after: str, were_cut_short: bool, again: Callable[[], str]) -> Comparison:
    """`again` runs the unpatched program once more. It is called only if the two differ."""
    old, new = _lines(before, were_cut_short), _lines(after, were_cut_short)
    if not old and not new:
        return Comparison(NOTHING)
    if _first_difference(old, new, were_cut_short, set()) is None:
        return Comparison(SAME)
    repeated = _lines(again(), were_cut_short)
    varying = {
        (number, index)
        for number, (one, other) in enumerate(zip(old, repeated, strict=False))
        for index, word in enumerate(one)
        if other[index : index + 1] != [word]
    }
    is_other_length = len(repeated) != len(old) and not were_cut_short
    if is_other_length or len(varying) > _MOST_VARYING_SHARE * sum(map(len, old)):
        return Comparison(UNSEEDED)
    if (number := _first_difference(old, new, were_cut_short, varying)) is None:
        return Comparison(SAME)
    shown = ("".join(text.splitlines()[number : number + 1]) for text in (before, after))
    return Comparison(DIFFERENT, number + 1, *shown)


def _lines(text: str, was_cut_short: bool) -> list[list[str]]:
    """The words of each line. A program that is interrupted may end in the middle of one, or print a farewell."""
    lines = text.splitlines()
    return [_WORD.findall(_TIMING.sub("", line)) for line in (lines[:-1] if was_cut_short else lines)]


def _first_difference(
    old: list[list[str]], new: list[list[str]], were_cut_short: bool, varying: set[tuple[int, int]]
) -> int | None:
    for number, (one, other) in enumerate(zip(old, new, strict=False)):
        differing = {(number, index) for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]}
        if len(one) != len(other) or differing - varying:
            return number
    return None if were_cut_short or len(old) == len(new) else min(len(old), len(new))
