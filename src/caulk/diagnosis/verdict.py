"""What a diagnosis concludes."""

from dataclasses import dataclass

LEAK, WASTE, NOTE = "leak", "waste", "note"


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str
    source: str
    stored_here: bool = False  # the line where the objects are kept, since the one that made them is not known


@dataclass(frozen=True)
class Link:
    """One step of a holder's path."""

    text: str
    remark: str = ""
    culprit: bool = False


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    pids: tuple[int, ...]
    bytes: int
    bytes_per_step: float | None
    bytes_per_update: float | None
    bytes_per_second: float
    site: Site | None
    path: tuple[Link, ...]
    evidence: tuple[str, ...]
    fix: str | None
    fingerprint: str
    bytes_to_come: int | None = None  # if the growth has a known end
    accumulates: bool = True  # false for garbage that the collector does clear now and then
    in_workers: bool = False
    accepted: bool = False  # the user has made a note of it

    @property
    def holder(self) -> str | None:
        return "".join(link.text for link in self.path) or None


@dataclass(frozen=True)
class Forecast:
    limit_bytes: int | None = None
    limit_source: str | None = None
    seconds_left: float | None = None
    steps_left: int | None = None
    plateau_bytes: int | None = None


@dataclass(frozen=True)
class Ledger:
    """Growth after warm-up = the parts + what is unexplained."""

    growth_bytes: int | None = None
    unexplained_bytes: int | None = None
    parts: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Verdict:
    verdict: str
    ended: str
    status: int | None
    interrupted: bool
    seconds: float
    steps: int | None
    episodes: int | None
    resets: int | None
    updates: int | None
    peak_bytes: int | None
    census_share: float | None  # of the run's time, in the process where it is highest
    findings: tuple[Finding, ...]
    forecast: Forecast
    ledger: Ledger
    reason: str | None  # why it is inconclusive
    seconds_needed: float | None  # how much longer to run, if that would help
    blind_spots: tuple[str, ...]
