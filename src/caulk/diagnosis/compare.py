"""What changed from one run to another. Two runs of the same thing differ a little, and that is no change."""

import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.verdict import LEAK, NOTE, WASTE, Finding, Verdict

WORSE, BETTER, SAME, INCONCLUSIVE = "worse", "better", "same", "inconclusive"

_STOPPED = {status for signal in (1, 2, 9, 15) for status in (-signal, 128 + signal)}
_LOUDNESS = {NOTE: 0, WASTE: 1, LEAK: 2}


class Size(NamedTuple):
    name: str
    field: str
    least_ratio: float
    least_change: float

    def of(self, verdict: Verdict) -> int:
        """That size of the run, once its buffers are full."""
        plateau = verdict.forecast.plateau_bytes if verdict.verdict == "bounded" and not verdict.devices else None
        return max(getattr(verdict, self.field) or 0, plateau or 0)


# Whether a sample catches a short peak is a matter of luck, so a peak must change by more.
SIZES = (
    Size("Its typical memory", "usual_bytes", thresholds.CHANGED_SIZE_RATIO, thresholds.CHANGED_SIZE_BYTES),
    Size("Its peak", "peak_bytes", thresholds.CHANGED_PEAK_RATIO, thresholds.CHANGED_PEAK_BYTES),
)


class Pair(NamedTuple):
    """One cause, in either run or both."""

    before: Finding | None
    after: Finding | None
    direction: str  # WORSE, BETTER or SAME


class Difference(NamedTuple):
    what: str  # "python", "package" or "setting"
    name: str
    before: str | None
    after: str | None
    in_use: bool = True  # false for a package that neither run imported


@dataclass(frozen=True)
class Comparison:
    result: str
    reasons: tuple[str, ...]
    before: Verdict
    after: Verdict
    pairs: tuple[Pair, ...]
    differences: tuple[Difference, ...]


def compare(before: Verdict, after: Verdict) -> Comparison:
    pairs = tuple(_pairs(before, after))
    signs = [*_from_findings(pairs, before, after), *_from_totals(before, after)]
    reasons_inconclusive = [
        f"{name} is inconclusive. {verdict.reason}"
        for name, verdict in (("A", before), ("B", after))
        if verdict.verdict == "inconclusive" and verdict.ended != "out-of-memory"
    ]
    failed = [name for name, verdict in (("A", before), ("B", after)) if has_failed(verdict)]
    reasons_inconclusive += [
        f"{name} ended in an error, so it may not have done the same work." for name in failed if len(failed) == 1
    ]
    worse, better = ([reason for direction, reason in signs if direction == wanted] for wanted in (WORSE, BETTER))
    result = WORSE if worse else INCONCLUSIVE if reasons_inconclusive else BETTER if better else SAME
    return Comparison(
        result, (*worse, *better, *reasons_inconclusive), before, after, pairs, tuple(_differences(before, after))
    )


def has_failed(verdict: Verdict) -> bool:
    """Whether the run failed of something other than memory or handles, and not by Ctrl-C or a scheduler."""
    is_explained = verdict.interrupted or verdict.ran_out_of or verdict.ended == "out-of-memory"
    return not is_explained and bool(verdict.status) and verdict.status not in _STOPPED


def growth(verdict: Verdict, rate: str, leaks_only: bool = False) -> float | None:
    """The findings' rates together. `rate` is the name of a Finding's field."""
    counted = [f for f in verdict.findings if f.severity == LEAK or (f.accumulates and not leaks_only)]
    if (rate == "bytes_per_step" and not verdict.steps) or (verdict.verdict == "inconclusive" and not counted):
        return None
    return sum(getattr(finding, rate) or 0.0 for finding in counted)


def _pairs(before: Verdict, after: Verdict) -> Iterator[Pair]:
    """Matches the two runs' findings. Notes come and go between runs, so a pair needs an alarm on one side."""
    old, new = list(before.findings), list(after.findings)
    matched: list[tuple[Finding | None, Finding | None]] = []
    keys: tuple[Callable[[Finding], Hashable], ...] = (lambda finding: finding.fingerprint, _place)
    for key in keys:
        for finding in [finding for finding in new if key(finding)]:
            twins = [twin for twin in old if key(twin) == key(finding)]
            if twin := min(twins, key=lambda twin: twin.memory.name != finding.memory.name, default=None):
                old.remove(twin)
                new.remove(finding)
                matched.append((twin, finding))
    for first, second in (*((None, finding) for finding in new), *matched, *((finding, None) for finding in old)):
        if any(finding and finding.severity != NOTE for finding in (first, second)):
            yield Pair(first, second, _direction(first, second))


def _place(finding: Finding) -> Hashable:
    """A second key to match by, for a holder that was renamed or that a census reached by another path."""
    site = finding.site
    return site and site.source and (finding.kind, finding.memory.name, os.path.basename(site.file), site.source)


def _direction(before: Finding | None, after: Finding | None) -> str:
    if before is None or after is None:
        return WORSE if after else BETTER
    louder = _LOUDNESS[after.severity] - _LOUDNESS[before.severity]
    if louder and (before.governed, before.graded_by_rate) != (after.governed, after.graded_by_rate):
        return WORSE if louder > 0 else BETTER  # in one of them, something clears it up
    if after.kind == "cycle" and not louder and before.graded_by_rate != after.graded_by_rate:
        return (
            BETTER if before.graded_by_rate else WORSE
        )  # one pays for its collections, and in the other it accumulates
    old, new = _costs(before, after)
    if max(old, new) <= thresholds.CHANGED_RATE_RATIO * min(old, new) or louder * (new - old) < 0:
        return SAME  # whatever their severities, which turn on a threshold and on the limit
    return WORSE if new > old else BETTER


def _costs(before: Finding, after: Finding) -> tuple[float, float]:
    """The two findings' sizes, by the measure that depends least on the machine's speed and the run's length."""
    if before.kind == "filling":
        return before.bytes + (before.bytes_to_come or 0), after.bytes + (after.bytes_to_come or 0)
    for old, new in zip(before.handles, after.handles, strict=False):
        if old.what == new.what:
            return (old.per_step, new.per_step) if old.per_step and new.per_step else (old.per_second, new.per_second)
    if len({len(finding.workers) + len(finding.spared) for finding in (before, after)}) > 1:
        first, second = (max((w.bytes_per_second for w in f.workers), default=0) for f in (before, after))
        if first and second:  # more workers take more steps, which thins one worker's leak a step
            return first, second
    for rate in ("bytes_each", "bytes_per_step", "bytes_per_update", "bytes_per_second"):
        if getattr(before, rate) and getattr(after, rate):
            return getattr(before, rate), getattr(after, rate)
    is_large = abs(after.bytes - before.bytes) >= thresholds.CHANGED_SIZE_BYTES and before.kind != "wasted-cleanup"
    return (before.bytes, after.bytes) if is_large else (0, 0)


def _from_findings(pairs: tuple[Pair, ...], before: Verdict, after: Verdict) -> Iterator[tuple[str, str]]:
    """The direction and the sentence of each changed finding.

    A finding that an inconclusive run lacks may yet be in it.
    """
    for old, new, direction in pairs:
        finding = new or old
        assert finding
        what = f"{'leak' if LEAK in (finding.severity, old and old.severity) else 'waste'} ({finding.kind})"
        if old is None and before.verdict != "inconclusive":
            yield WORSE, f"It has a new {what}."
        elif new is None and after.verdict != "inconclusive":
            yield BETTER, f"A {what} is gone."
        elif old and new and direction != SAME:
            change = "larger" if direction == WORSE else "down to a note" if new.severity == NOTE else "smaller"
            was_a_note = old.severity == NOTE and direction == WORSE
            yield direction, f"A note has become a {what}." if was_a_note else f"A {what} is {change}."


def _from_totals(before: Verdict, after: Verdict) -> Iterator[tuple[str, str]]:
    died = [verdict.ended == "out-of-memory" for verdict in (before, after)]
    if died[0] != died[1]:
        yield (WORSE, "It ran out of memory.") if died[1] else (BETTER, "It did not run out of memory.")
    elif not any(died) and "inconclusive" not in (before.verdict, after.verdict):
        for size in SIZES:
            if direction := next(
                (way for way, *runs in ((WORSE, after, before), (BETTER, before, after)) if is_larger(size, *runs)),
                None,
            ):
                name = f"{size.name} with full buffers" if "bounded" in (before.verdict, after.verdict) else size.name
                yield direction, f"{name} went from {units.size(size.of(before))} to {units.size(size.of(after))}."
                return


def is_larger(size: Size, high: Verdict, low: Verdict) -> bool:
    """Whether `high` needs clearly more memory than `low`.

    A leaking run's size depends on its length, so it is not compared with a shorter one.
    """
    lengths = (high.steps, low.steps) if high.steps and low.steps else (high.seconds, low.seconds)
    is_longer = lengths[0] > thresholds.SAME_LENGTH_RATIO * lengths[1]
    if low.verdict == "growing" or (high.verdict == "growing" and is_longer):
        return False
    grown = sum(finding.bytes for finding in high.findings if finding.accumulates and finding.severity == NOTE)
    larger = size.of(high) - (grown if high.verdict == "steady" and is_longer else 0)
    return larger >= size.least_ratio * size.of(low) and larger - size.of(low) >= size.least_change


def _differences(before: Verdict, after: Verdict) -> Iterator[Difference]:
    old, new = before.setup, after.setup
    if old.python and new.python and old.python != new.python:
        yield Difference("python", "Python", old.python, new.python)
    if old.packages and new.packages:
        imported = {*old.imported, *new.imported}
        for name, first, second in _unequal(dict(old.packages), dict(new.packages)):
            yield Difference("package", name, first, second, name in imported)
    if bool(old.packages) == bool(new.packages):
        yield from (Difference("setting", *entry) for entry in _unequal(dict(old.settings), dict(new.settings)))


def _unequal(old: dict[str, str], new: dict[str, str]) -> Iterator[tuple[str, str | None, str | None]]:
    return ((name, old.get(name), new.get(name)) for name in sorted({*old, *new}) if old.get(name) != new.get(name))
