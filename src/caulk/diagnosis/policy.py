"""What the caller of a diagnosis counts as a leak."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LeakTest:
    """The stricter rules of pytest, `assert_flat` and `caulk env`, which know the exact counts of a short loop."""

    per_step: float | None = None  # the bytes that a step may keep, if the caller named a limit
    counts_small_growth: bool = False  # in the program's own holders, however little it has come to so far


@dataclass(frozen=True)
class Policy:
    ignored: frozenset[str] = frozenset()  # fingerprints of findings that the user has accepted
    leak_test: LeakTest | None = None


DEFAULT = Policy()
