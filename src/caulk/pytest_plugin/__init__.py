"""`@pytest.mark.no_leak` and `pytest --caulk`. pytest loads this in every run, so the rest loads only if used."""

from __future__ import annotations

from typing import Any

import pytest

MARKER = "no_leak"
PROPERTY = "caulk"  # of a report, which is how a result gets from an xdist worker to the summary


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("caulk").addoption(
        "--caulk", action="store_true", help="check each test that takes env steps for leaks, without running it twice"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(per_step=None, peak=None, calls=None): fail if memory keeps growing. A short test is repeated.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    marker = item.get_closest_marker(MARKER)
    if marker or item.config.getoption("caulk"):
        from caulk.pytest_plugin.check import install

        install(item, marker)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    results = {
        report.nodeid: value
        for reports in terminalreporter.stats.values()
        for report in reports
        for name, value in getattr(report, "user_properties", ())
        if name == PROPERTY
    }
    if results or config.getoption("caulk") and not config.getoption("collectonly"):
        from caulk.pytest_plugin.summary import write

        write(terminalreporter, results)
