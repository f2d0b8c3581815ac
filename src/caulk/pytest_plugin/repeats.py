"""Makes each further call of a test's body start as the first did, and keeps its output out of the report.

pytest and unittest have no public way to do most of this, so each private name is looked up with a fallback.
"""

import contextlib
import inspect
import unittest
import warnings
from collections.abc import Callable, Iterator, Sized
from typing import Any

import pytest

from caulk.workflows.leak_test.runner_memory import log_handlers

_PATCHES = ("_setattr", "_setitem")  # a MonkeyPatch's lists


class Repeats:
    """Repeats a test's body. Make it before the first call."""

    def __init__(self, item: pytest.Item, case: unittest.TestCase | None) -> None:
        self._item, self._case = item, case
        self._fixtures: dict[str, Any] = getattr(item, "funcargs", {})
        stack = getattr(getattr(item.session, "_setupstate", None), "stack", {})
        self._finalizers = _Tail(stack[item][0] if item in stack else [])
        self._cleanups = _Tail(getattr(case, "_cleanups", []))
        self._patches = {name: _Tail(getattr(self._fixtures.get("monkeypatch"), name, [])) for name in _PATCHES}
        self._for_teardown = [(name, kept, len(kept)) for name, kept in _kept_for_teardown(item)]
        self._warnings: list[warnings.WarningMessage] = []

    @property
    def obstacle(self) -> str | None:
        if "subtests" in self._fixtures:
            return "it has subtests, which each call would report again"
        grown = (name for name, kept, size in self._for_teardown if len(kept) > size)
        return next((f"the fixture {name} keeps what each call makes until its teardown" for name in grown), None)

    @contextlib.contextmanager
    def of(self, body: Callable[[], object]) -> Iterator[Callable[[], None]]:
        capture = self._item.config.pluginmanager.get_plugin("capturemanager")
        capture = capture if capture and capture.is_globally_capturing() else None
        for name, text in zip(("stdout", "stderr"), capture.read_global_capture() if capture else (), strict=False):
            self._item.add_report_section("call", name, text)
        logged = [(handler, handler.stream.getvalue(), handler.records[:]) for handler in log_handlers()]
        properties = _Tail(self._item.user_properties)

        def tidy() -> None:
            self._undo()
            self._discard_output(capture)
            properties.cut()

        def call() -> None:
            body()
            tidy()

        with contextlib.ExitStack() as stack:
            if "recwarn" in self._fixtures:
                self._warnings = self._fixtures["recwarn"].list
            else:
                self._warnings = stack.enter_context(warnings.catch_warnings(record=True))
            if self._case:  # without it a subTest is a plain block
                stack.callback(setattr, self._case, "_outcome", getattr(self._case, "_outcome", None))
                vars(self._case)["_outcome"] = None
            try:
                tidy()
                yield call
            finally:
                self._discard_output(capture)
                for handler, text, records in logged:
                    handler.stream.write(text)
                    handler.records[:] = records

    def _undo(self) -> None:
        """Does now what a call left to be done at the end, such as closing its env."""
        while self._finalizers.has_grown:
            self._finalizers.items.pop()()
        while self._cleanups.has_grown:
            function, arguments, keywords = self._cleanups.items.pop()
            getattr(self._case, "_callCleanup")(function, *arguments, **keywords)  # noqa: B009
        if any(tail.has_grown for tail in self._patches.values()):
            with pytest.MonkeyPatch.context() as patch:
                vars(patch).update({name: tail.cut() for name, tail in self._patches.items()})

    def _discard_output(self, capture: Any) -> None:
        for fixture in self._fixtures.values():
            if type(fixture) is pytest.CaptureFixture:
                fixture.readouterr()
        if capture:
            capture.read_global_capture()
        for handler in log_handlers():
            handler.records.clear()
            handler.stream.seek(0)
            handler.stream.truncate()
        self._warnings.clear()
        with warnings.catch_warnings():  # it makes Python forget which warnings it has shown
            pass


class _Tail:
    """What is added to a list from now on."""

    def __init__(self, items: list[Any]) -> None:
        self.items, self._start = items, len(items)

    @property
    def has_grown(self) -> bool:
        return len(self.items) > self._start

    def cut(self) -> list[Any]:
        added, self.items[self._start :] = self.items[self._start :], []
        return added


def _kept_for_teardown(item: pytest.Item) -> Iterator[tuple[str, Sized]]:
    """Where a factory fixture or an ExitStack notes the things that it is to close."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    for name, value in getattr(item, "funcargs", {}).items():
        if type(value) is contextlib.ExitStack:
            yield name, getattr(value, "_exit_callbacks", ())
        elif inspect.isfunction(value) and definitions.get(name):
            definition = definitions[name][-1]
            yield name, getattr(definition, "_finalizers", ())
            for cell in (value.__closure__ or ()) if inspect.isgeneratorfunction(definition.func) else ():
                with contextlib.suppress(ValueError):  # an empty cell
                    if type(cell.cell_contents) in (list, dict, set):
                        yield name, cell.cell_contents
