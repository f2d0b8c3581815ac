"""caulk.assert_flat."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace

from caulk.errors import UsageError
from caulk.text import for_stream, printable
from caulk.workflows.leak_test import open_tester
from caulk.workflows.leak_test.options import FAILED, UNJUDGED, Options, Result
from caulk.workflows.runs.load import ignored_fingerprints


def assert_flat(
    fn: Callable[[], object],
    /,
    *,
    per_step: float | str | None = None,
    peak: float | str | None = None,
    calls: int | None = None,
) -> None:
    """Calls `fn` again and again, and raises AssertionError, with the finding, if memory keeps growing.

    `per_step` limits the growth for each env step, or for each call if `fn` takes no steps, and `peak` what one call
    adds at its highest: in bytes, or as "2kB". `calls` fixes the number of calls. Where the evidence is too thin to
    judge, there is a RuntimeWarning.
    """
    __tracebackhide__ = True  # for pytest
    if not callable(fn):
        raise TypeError(f"assert_flat() takes a function, not a {type(fn).__name__}: write assert_flat(lambda: ...)")
    try:
        options = replace(Options.read(per_step, peak, calls), ignored=ignored_fingerprints())
    except UsageError as error:
        raise ValueError(str(error)) from None
    tester = open_tester("assert_flat", {"fn": fn}, options)
    if isinstance(tester, Result):
        _call(fn)
        result = tester
    else:
        with contextlib.closing(tester):
            result = tester.by_calls(lambda: _call(fn))
    if result.outcome == FAILED:
        # There is no record to ask again, and no flag to give, so this is the one place to find a fingerprint.
        raise AssertionError(for_stream(result.text(verbose=True), sys.stdout))
    if result.outcome == UNJUDGED:
        warnings.warn(printable(f"caulk.assert_flat() could not judge: {result.reason}"), RuntimeWarning, stacklevel=2)


def _call(fn: Callable[[], object]) -> None:
    __tracebackhide__ = True
    answer = fn()
    if inspect.iscoroutine(answer):
        answer.close()
        raise TypeError("assert_flat() does not await: write assert_flat(lambda: asyncio.run(fn()))")
    if inspect.isgenerator(answer) or inspect.isasyncgen(answer):
        raise TypeError("this function returns a generator, which nothing runs: write assert_flat(lambda: list(fn()))")
