import signal

import pytest
from project import Project

pytest_plugins = ["gpu_tools", "known_answers"]

# A background job ignores Ctrl-C, and so would every program that a test starts.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
# Likewise a hang-up under nohup. A handler keeps pytest itself alive, and is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--live", action="store_true", help="run the scripts of tests/corpus, and use no stored record")
    parser.addoption("--record", action="store_true", help="store a run of each script of tests/corpus that has none")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def platform(request, project):
    """Where the project's Python runs, for a test that is marked with `platforms.on`."""
    project.platform = request.param
    return request.param
