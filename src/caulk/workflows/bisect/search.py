"""The search among a package's releases."""

from collections.abc import Callable
from dataclasses import dataclass, field

from packaging.version import Version

from caulk.diagnosis.compare import SIZES, WORSE, Comparison, compare, is_larger
from caulk.diagnosis.summary.severity import by_cost
from caulk.diagnosis.verdict import Finding, Verdict
from caulk.workflows.bisect.trial import Trial

_MOST_SKIPPED_AT_AN_END = 3  # then it is more likely the command that is broken


@dataclass
class Search:
    releases: list[Version]  # oldest first
    try_release: Callable[[Version], Trial]
    newer_is_bad: bool = True  # by the user's word, which decides if each end is worse in some way
    trials: dict[Version, Trial] = field(default_factory=dict)
    last: Trial | None = None  # the newest that is known to be like the oldest
    first: Trial | None = None  # the oldest that is known to be like the newest
    newer_is_worse: bool | None = None  # None if the two ends do not differ

    def run(self) -> None:
        self.last = self._first_that_works(self.releases[:-1][:_MOST_SKIPPED_AT_AN_END])
        if not self.last:
            return
        newer = [version for version in reversed(self.releases) if version > self.last.version]
        self.first = self._first_that_works(newer[:_MOST_SKIPPED_AT_AN_END])
        if not (self.first and (new := self.first.verdict) and (old := self.last.verdict)):
            return
        symptoms = {True: _symptom(old, new), False: _symptom(new, old)}
        self.newer_is_worse = next((way for way in (self.newer_is_bad, not self.newer_is_bad) if symptoms[way]), None)
        is_bad = symptoms[bool(self.newer_is_worse)]
        while is_bad and (trial := self._first_that_works(self._from_the_middle())) and trial.verdict:
            if is_bad(trial.verdict) == self.newer_is_worse:
                self.first = trial
            else:
                self.last = trial

    def _first_that_works(self, versions: list[Version]) -> Trial | None:
        for version in versions:
            trial = self.trials[version] = self.try_release(version)
            if not trial.skipped:
                return trial
        return None

    def _from_the_middle(self) -> list[Version]:
        untried = [version for version in self.suspects[:-1] if version not in self.trials]
        return sorted(untried, key=lambda version: abs(untried.index(version) - (len(untried) - 1) / 2))

    @property
    def suspects(self) -> list[Version]:
        """The releases that may have brought the change. In the end, all but the last were skipped."""
        last, first = self.last, self.first
        return [version for version in self.releases if last and first and last.version < version <= first.version]

    @property
    def comparison(self) -> Comparison | None:
        before, after = (trial.verdict if trial else None for trial in (self.last, self.first))
        return compare(before, after) if before and after else None


def _leaks(verdict: Verdict) -> bool:
    return verdict.verdict == "growing" or verdict.ended == "out-of-memory"


def _symptom(good: Verdict, bad: Verdict) -> Callable[[Verdict], bool] | None:
    """A test for the one thing that tells the bad end from the good, so that no other misleads the search."""
    if _leaks(good) != _leaks(bad):
        return _leaks if _leaks(bad) else None
    if bad.ended == "out-of-memory" != good.ended:
        return lambda verdict: verdict.ended == "out-of-memory"

    def worsened(verdict: Verdict) -> list[Finding]:
        return [pair.after for pair in compare(good, verdict).pairs if pair.after and pair.direction == WORSE]

    if found := by_cost(worsened(bad)):
        return lambda verdict: any(finding.kind == found[0].kind for finding in worsened(verdict))
    size = next((size for size in SIZES if is_larger(size, bad, good)), None)
    return size and (lambda verdict: size.of(verdict) > (size.of(good) + size.of(bad)) / 2)
