"""Here `project` gives stored runs, unless pytest has --live."""

import pytest
from paths import CORPUS_RECORDS
from project import Project
from stored_runs import StoredProject


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("--live") and item.get_closest_marker("slow_when_live"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    if request.config.getoption("--live"):
        return Project(tmp_path)
    monkeypatch.chdir(tmp_path)
    archives = CORPUS_RECORDS / request.path.stem.removeprefix("test_")
    test_name = request.node.originalname.removeprefix("test_")[:60]
    return StoredProject(tmp_path, archives, test_name, request.config.getoption("--record"))
