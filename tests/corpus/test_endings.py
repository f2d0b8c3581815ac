"""A run that failed, hung or had not begun to learn is not healthy, however flat its memory was."""

import pytest

LOOP = "import os, signal, threading\nfrom pace import paced\nfor step in paced(): pass\n"


def verdict_of(project, source, *options):
    project.done = project.caulk("run", *options, project.write(source))
    return project.report()


@pytest.mark.parametrize(
    "ending, words",
    [
        ("1 / 0", "failed with ZeroDivisionError at train.py:4"),
        ("exit(3)", "failed"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed"),
    ],
)
def test_failure_is_inconclusive_and_running_longer_is_not_advised(project, ending, words):
    report = verdict_of(project, LOOP + ending)
    assert (report["verdict"], report["seconds_needed"]) == ("inconclusive", None) and words in report["reason"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_run_that_is_stopped_at_work_can_be_steady(project, name):
    assert verdict_of(project, f"{LOOP}os.kill(os.getpid(), signal.{name})")["verdict"] == "steady"


@pytest.mark.parametrize("ending", ["threading.Event().wait()", "while True: pass"])
def test_hang_is_inconclusive(project, ending):
    report = verdict_of(project, LOOP + ending, "--for", "9s")
    assert report["verdict"] == "inconclusive" and "after step 2,000. It may have hung" in report["reason"]


def test_leak_before_a_failure_is_still_a_leak(project):
    report = verdict_of(project, "from pace import paced\nkept = [b'x' * (20_000 + step) for step in paced()]\n1 / 0")
    assert report["verdict"] == "growing"


def test_refused_buffer_leads_with_its_size_its_line_and_a_capacity_that_fits(project):
    source = """
        import resource
        import numpy as np
        resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
        screens = np.zeros(({}, 4, 84, 84), np.uint8)
    """
    report = verdict_of(project, source.format(1_000_000))
    assert report["reason"].startswith("train.py:4 asked for 28 GB") and "longer" not in project.done.stderr
    rows = report["reason"].partition("rows to ")[2].split()[0].replace(",", "")
    assert 70_000 < int(rows) <= 120_000
    assert verdict_of(project, source.format(70_000))["ended"] == "exited"


def test_buffer_that_ran_out_of_memory_is_not_called_bounded(project):
    report = verdict_of(
        project,
        """
        import collections, resource
        from pace import paced
        resource.setrlimit(resource.RLIMIT_AS, (500 * 10**6, 500 * 10**6))
        replay = collections.deque(maxlen=10_000)
        for step in paced(10_000, 10):
            replay.append(b"x" * (100_000 + step % 2))
        """,
    )
    [finding] = report["findings"]
    assert (report["ended"], report["verdict"], finding["severity"]) == ("out-of-memory", "inconclusive", "waste")
    assert 2500 < finding["capacity_that_fits"] < 4800 and "The run did not fit" in project.done.stderr


@pytest.mark.frameworks
def test_optimizer_that_never_stepped_is_inconclusive(project):
    report = verdict_of(project, f"import torch; optimizer = torch.optim.SGD([torch.zeros(1)])\n{LOOP}")
    assert report["verdict"] == "inconclusive" and report["reason"].startswith("Learning had not begun")
    assert report["phases"][-1]["name"] == "collecting"
