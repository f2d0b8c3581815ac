"""The search of `caulk bisect`, over made-up releases."""

import dataclasses
from pathlib import Path

import pytest
from packaging.version import Version
from paths import RELEASED_RECORDS

from caulk.workflows.bisect.search import Search
from caulk.workflows.bisect.trial import Trial
from caulk.workflows.runs.merge import diagnose_run


@pytest.mark.parametrize(
    ("releases", "newer_is_worse", "suspects"),
    [
        ("gggggggggbbbbbbb", True, [9]),
        ("bbbggggggggggggg", False, [3]),
        ("bgLLLLLg", False, [1]),
        ("gggLLLL", True, [3]),
        ("bbbbBB", True, [4]),
        ("gb", True, [1]),
        ("ggg--bbb", True, [3, 4, 5]),
        ("--gg-gbb-", True, [6]),
        ("gggg", None, None),
        ("bbgb", None, None),
        ("---gb", None, None),
    ],
)
def test_the_search(releases, newer_is_worse, suspects):
    bad = diagnose_run(RELEASED_RECORDS / "format-1", frozenset())
    verdicts = {"b": bad, "g": dataclasses.replace(bad, verdict="steady", findings=())}
    verdicts["L"] = dataclasses.replace(verdicts["g"], usual_bytes=10**9)  # larger, with no leak
    verdicts["B"] = dataclasses.replace(bad, findings=(dataclasses.replace(bad.findings[0], bytes_per_step=1e5),))
    tried = []

    def try_release(version):
        tried.append(version)
        mark = releases[version.major]
        return Trial(version, Path(), verdicts.get(mark), "broken" if mark == "-" else None)

    search = Search([Version(str(number)) for number in range(len(releases))], try_release)
    search.run()
    assert search.newer_is_worse == newer_is_worse
    assert suspects is None or [version.major for version in search.suspects] == suspects
    assert len(tried) == len(set(tried)) <= 2 + len(releases).bit_length() + releases.count("-")
