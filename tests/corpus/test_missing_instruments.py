"""A healthy run's record, less one instrument: the verdict names it, and is not healthy if it could hide a leak."""

from dataclasses import replace

import pytest
from harm_tools import record_of

from caulk.diagnosis.diagnose import diagnose


@pytest.fixture
def record(project):
    project.caulk("run", project.write("from pace import paced\nfor step in paced():\n    pass\n", "idle.py"))
    report = project.report()
    assert (report["verdict"], report["blind_spots"]) == ("steady", [])
    return record_of(project)


@pytest.mark.parametrize(
    "change, verdict, words",
    [
        ({"resident": 0}, "inconclusive", "a process's size"),
        ({"sees_pages": False}, "inconclusive", "which pages"),
        ({"sees_malloc": False}, "steady", "could not track malloc"),
        ({"malloc_free": -1}, "steady", "no statistics"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_one_that_the_probe_lacked(record, change, verdict, words):
    censuses = {number: [replace(census, **change) for census in own] for number, own in record.censuses.items()}
    found = diagnose(replace(record, censuses=censuses))
    [spot] = found.blind_spots
    assert found.verdict == verdict and words in spot and words in (found.reason or words)


def test_readings_of_nothing_are_not_level_ones(record):
    readings = [replace(reading, bytes=0, by_process={}) for reading in record.readings]
    found = diagnose(replace(record, readings=readings))
    assert found.verdict == "inconclusive" and "a process's size" in found.reason


def test_one_that_this_version_does_not_know(record):
    found = diagnose(replace(record, header=replace(record.header, missing=["huge pages"])))
    assert found.verdict == "inconclusive" and "huge pages" in found.reason and "huge pages" in found.blind_spots[0]
