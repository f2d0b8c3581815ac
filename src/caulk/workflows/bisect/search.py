"""The search among a package's releases."""

from collections.abc import Callable
from dataclasses import dataclass, field

from packaging.version import Version

from caulk.diagnosis.comparison import WORSE, Comparison, compare
from caulk.workflows.bisect.trial import Trial

_MOST_SKIPPED_AT_AN_END = 3  # then it is more likely the command that is broken


@dataclass
class Search:
    releases: list[Version]  # oldest first
    try_release: Callable[[Version], Trial]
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
        if not self.first or _is_worse(self.first, self.last) == _is_worse(self.last, self.first):
            return
        self.newer_is_worse = _is_worse(self.first, self.last)
        good = self.last if self.newer_is_worse else self.first
        while trial := self._first_that_works(self._from_the_middle()):
            if _is_worse(trial, good) == self.newer_is_worse:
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
        """The change came with one of these. In the end, all but the last were skipped."""
        last, first = self.last, self.first
        return [version for version in self.releases if last and first and last.version < version <= first.version]

    @property
    def comparison(self) -> Comparison | None:
        before, after = (trial.verdict if trial else None for trial in (self.last, self.first))
        return compare(before, after) if before and after else None


def _is_worse(trial: Trial, than: Trial) -> bool:
    """A leak outweighs what else differs: the release that cured one may well need more memory at its start."""
    assert trial.verdict and than.verdict
    leaks = [v.verdict == "growing" or v.ended == "out-of-memory" for v in (trial.verdict, than.verdict)]
    return leaks[0] if leaks[0] != leaks[1] else compare(than.verdict, trial.verdict).result == WORSE
