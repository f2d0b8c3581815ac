"""Judges a piece of code in this process, by censuses at fixed counts: for pytest, `assert_flat` and `caulk env`."""

from typing import TYPE_CHECKING

from caulk.remedy.holders import asking
from caulk.workflows.leak_test.options import UNJUDGED, Result, Terms

if TYPE_CHECKING:
    from caulk.workflows.leak_test.runner import Trial


def open_trial(name: str, variables: dict[str, object], terms: Terms) -> "Trial | Result":
    """A Result if there can be none here. A Trial must be closed."""
    try:
        asking()
        from caulk.workflows.leak_test.runner import Trial  # it needs the C

        return Trial(name, variables, terms)
    except (RuntimeError, OSError) as error:
        return Result(UNJUDGED, str(error))
