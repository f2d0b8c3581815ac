"""Judges a piece of code in this process, by censuses at fixed counts: for pytest, `assert_flat` and `caulk env`."""

from typing import TYPE_CHECKING

from caulk.remedy.holders import asking
from caulk.workflows.leak_test.options import UNJUDGED, Options, Result

if TYPE_CHECKING:
    from caulk.workflows.leak_test.runner import LeakTester


def open_tester(name: str, variables: dict[str, object], options: Options) -> "LeakTester | Result":
    """Starts a leak test, which must be closed. If there can be none here, returns a Result that says why."""
    try:
        asking()
        from caulk.workflows.leak_test.runner import LeakTester  # it needs the C

        return LeakTester(name, variables, options)
    except (RuntimeError, OSError) as error:
        return Result(UNJUDGED, str(error))
