"""What a caller asks of a leak test, and what it gets back."""

import math
from dataclasses import dataclass, replace

from caulk import units
from caulk.diagnosis.verdict import Finding, Verdict
from caulk.report import terminal

FLAT, FAILED, UNJUDGED = "flat", "failed", "not judged"
NOT_SEEN = "Not seen: "
FEWEST_CALLS = 16
FEWEST_STEPS = 500  # env steps and updates, to judge a single call by
_MOST_SHOWN = 4  # as many as a verdict prints


@dataclass(frozen=True)
class Options:
    """The limits that a leak test is held to."""

    per_step: float | None = None  # bytes
    peak: float | None = None
    calls: int | None = None
    ignored: frozenset[str] = frozenset()

    @classmethod
    def read(cls, per_step: object = None, peak: object = None, calls: object = None, once: bool = False) -> "Options":
        """Checks a user's arguments, and raises ValueError at a bad one. With `once`, calls=1 is allowed."""
        if calls is not None and not (type(calls) is int and (calls >= FEWEST_CALLS or (once and calls == 1))):
            raise ValueError(
                f"calls is {'1, or ' if once else ''}a whole number of {FEWEST_CALLS} or more, not {calls!r}"
            )
        limits = _size("per_step", per_step, "2kB"), _size("peak", peak, "500MB")
        if limits[1] is not None and limits[1] < units.MEGABYTE:
            raise ValueError(f'peak is a size of 1 MB or more, in bytes or as "500MB", not {peak!r}')
        return cls(*limits, calls)


def _size(name: str, size: object, example: str) -> float | None:
    """An argument in bytes, from a number or a text. Unlike a memory limit, it may be as small as 0."""
    if size is None:
        return None
    if isinstance(size, int | float) and not isinstance(size, bool) and 0 <= size < math.inf:
        return float(size)
    if isinstance(size, str) and (parsed := units.bytes_in(size)) is not None:
        return parsed
    raise ValueError(f'{name} is a size, in bytes or as "{example}", not {size!r}')


@dataclass(frozen=True)
class Result:
    outcome: str
    reason: str = ""  # a sentence; for UNJUDGED, what follows "not judged:"
    verdict: Verdict | None = None  # with only the findings that count
    calls: int = 0
    resets_a_step: float = 0.0
    is_lasting: bool = True  # false if it was asked, and the leaks went when the call returned
    blind_spots: tuple[str, ...] = ()  # a sentence for each instrument that was missing

    @property
    def leaks(self) -> tuple[Finding, ...]:
        return self.verdict.findings if self.verdict else ()

    def findings_text(self, verbose: bool) -> str:
        """The findings as a verdict prints them. Its forecast and ledger would say nothing about a test's loop."""
        if not self.verdict or not self.leaks:
            return ""
        shown = replace(self.verdict, findings=self.leaks[:_MOST_SHOWN])
        return terminal.render_findings(shown, verbose)

    def text(self, verbose: bool) -> str:
        """The reason, the findings and what was not seen. `verbose` adds the findings' fingerprints."""
        accept = terminal.HOW_TO_ACCEPT if verbose and self.leaks else ""
        not_seen = "\n".join(NOT_SEEN + spot for spot in self.blind_spots if self.outcome != UNJUDGED)
        return "\n\n".join(filter(None, (self.reason, self.findings_text(verbose), accept, not_seen)))


def rate_of(finding: Finding) -> float:
    return finding.bytes_per_step or finding.bytes_per_update or 0.0


def times(count: int, noun: str) -> str:
    return f"{units.count(count)} {noun}{'' if count == 1 else 's'}"
