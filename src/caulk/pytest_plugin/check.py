"""Runs one test as a leak test."""

import contextlib
import functools
import sys
import unittest
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest

from caulk.errors import UsageError
from caulk.pytest_plugin import MARKER, PROPERTY
from caulk.pytest_plugin.repeats import Repeats
from caulk.pytest_plugin.summary import PASSING, SHORT
from caulk.text import for_stream, printable
from caulk.workflows.leak_test import open_tester
from caulk.workflows.leak_test.options import FAILED, UNJUDGED, Options, Result
from caulk.workflows.runs.load import ignored_fingerprints

_ARGUMENTS = ("per_step", "peak", "calls")
_ADVICE = "Give the part that can be repeated to caulk.assert_flat()"
_HOW_TO_ACCEPT = "With -v, pytest also shows how to accept a finding."
_ignored = functools.cache(ignored_fingerprints)


def install(item: pytest.Item, marker: pytest.Mark | None) -> None:
    """Stands in for the one call that runs the test's body, so that fixtures and setUp() are made once."""
    options = _options(item, marker)
    instance = getattr(item, "instance", None)
    case = instance if isinstance(instance, unittest.TestCase) else None
    owner, name = (case, "_callTestMethod") if case else (item, "runtest")
    original = getattr(owner, name)

    def stand_in(*arguments: Any) -> None:
        __tracebackhide__ = True
        _check(item, case, functools.partial(original, *arguments), options, is_marked=marker is not None)

    setattr(owner, name, stand_in)
    item.addfinalizer(lambda: vars(owner).pop(name, None))


def _options(item: pytest.Item, marker: pytest.Mark | None) -> Options:
    try:
        if marker and (marker.args or set(marker.kwargs) - set(_ARGUMENTS)):
            raise ValueError(f'it takes {", ".join(_ARGUMENTS)} by name, as in {MARKER}(per_step="2kB")')
        options = Options.read(**marker.kwargs, once=True) if marker else Options(calls=1)
        return replace(options, ignored=_ignored(item.config.rootpath))
    except (ValueError, UsageError) as error:
        problem = f"{f'@pytest.mark.{MARKER}' if isinstance(error, ValueError) else 'caulk'}: {error}"
    pytest.fail(printable(problem), pytrace=False)


def _check(
    item: pytest.Item, case: unittest.TestCase | None, body: Callable[[], object], options: Options, is_marked: bool
) -> None:
    __tracebackhide__ = True
    variables = {"self": getattr(item, "instance", None), **getattr(item, "funcargs", {})}
    variables = {name: value for name, value in variables.items() if value is not None}
    tester = open_tester(getattr(item, "originalname", item.name), variables, options)
    if isinstance(tester, Result):
        body()
        return _report(item, tester, is_marked)
    with contextlib.closing(tester):
        repeats = Repeats(item, case) if options.calls != 1 else None
        tester.watch(body)
        if not getattr(getattr(case, "_outcome", None), "success", True):  # a subTest failed
            return
        if not is_marked and not tester.is_long:
            return item.user_properties.append((PROPERTY, f"{SHORT}: it was run once"))
        if repeats is None or (options.calls is None and tester.is_long):
            result = tester.by_steps(ask_if_lasting=not is_marked)
        elif repeats.obstacle:
            result = Result(UNJUDGED, f"{repeats.obstacle}. {_ADVICE}")
        else:
            try:
                with repeats.of(body) as call:
                    result = tester.by_calls(call, collect=True)
            except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
                first_line = f"{type(error).__name__}: {error}".partition("\n")[0]
                reason = f"it passed once, but call {tester.calls + 1} raised {first_line:.200}. {_ADVICE}"
                result = tester.so_far if tester.so_far and tester.so_far.leaks else Result(UNJUDGED, reason)
    _report(item, result, is_marked)


def _report(item: pytest.Item, result: Result, is_marked: bool) -> None:
    verbose = item.config.getoption("verbose", 0) > 0
    text = for_stream(result.text(verbose), sys.__stdout__)
    item.user_properties.append((PROPERTY, f"{result.outcome if result.is_lasting else PASSING}: {text}"))
    if result.outcome == FAILED and result.is_lasting:
        pytest.fail(text if verbose or not result.leaks else f"{text}\n\n{_HOW_TO_ACCEPT}", pytrace=False)
    if result.outcome == UNJUDGED and is_marked:
        raise pytest.skip.Exception(printable(f"caulk could not judge it: {text}"), _use_item_location=True)
