"""Makes each further call of a test's body look like the first, and keeps its output out of the report.

pytest and unittest have no public way to do most of this, so each private name is looked up with a fallback.
"""

import contextlib
import unittest
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from caulk.workflows.trial.harness import log_handlers


class Repeats:
    """Make it before the first call."""

    def __init__(self, item: pytest.Item, case: unittest.TestCase | None) -> None:
        self._item, self._case = item, case
        self._fixtures: dict[str, Any] = getattr(item, "funcargs", {})
        stack = getattr(getattr(item.session, "_setupstate", None), "stack", {})
        self._finalizers: list[Callable[[], object]] = stack[item][0] if item in stack else []
        self._cleanups: list[Any] = getattr(case, "_cleanups", [])
        self._warnings: list[warnings.WarningMessage] = []
        self._kept = len(self._finalizers), len(self._cleanups)

    @property
    def has_failed(self) -> bool:
        """Without raising, in a subtest."""
        return not getattr(getattr(self._case, "_outcome", None), "success", True)

    @property
    def obstacle(self) -> str | None:
        if "subtests" in self._fixtures:
            return "it has subtests, which each call would report again. Use caulk.assert_flat() inside it"
        return None

    @contextlib.contextmanager
    def of(self, body: Callable[[], object]) -> Iterator[Callable[[], None]]:
        capture = self._item.config.pluginmanager.get_plugin("capturemanager")
        if capture and capture.is_globally_capturing():
            for name, text in zip(("stdout", "stderr"), capture.read_global_capture(), strict=True):
                self._item.add_report_section("call", name, text)
        logged = [(handler, handler.stream.getvalue(), handler.records[:]) for handler in log_handlers()]

        def call() -> None:
            self._tidy(capture)
            body()

        with contextlib.ExitStack() as stack:
            self._warnings = (
                self._fixtures["recwarn"].list
                if "recwarn" in self._fixtures
                else stack.enter_context(warnings.catch_warnings(record=True))
            )
            if self._case:  # without it a subTest is a plain block
                stack.callback(setattr, self._case, "_outcome", getattr(self._case, "_outcome", None))
                vars(self._case)["_outcome"] = None
            try:
                yield call
            finally:
                self._discard_output(capture)
                for handler, text, records in logged:
                    handler.stream.write(text)
                    handler.records[:] = records

    def _tidy(self, capture: Any) -> None:
        """What the last call left to be done at the end, such as closing its env, is done now."""
        while len(self._finalizers) > self._kept[0]:
            self._finalizers.pop()()
        while len(self._cleanups) > self._kept[1]:
            function, arguments, keywords = self._cleanups.pop()
            getattr(self._case, "_callCleanup")(function, *arguments, **keywords)  # noqa: B009
        self._discard_output(capture)

    def _discard_output(self, capture: Any) -> None:
        for fixture in self._fixtures.values():
            if isinstance(fixture, pytest.CaptureFixture):
                fixture.readouterr()
        if capture and capture.is_globally_capturing():
            capture.read_global_capture()
        for handler in log_handlers():
            handler.records.clear()
            handler.stream.seek(0)
            handler.stream.truncate()
        self._warnings.clear()
        with warnings.catch_warnings():  # it makes Python forget which warnings it has shown
            pass
