"""`caulk plan` on a record: the figures of jobs whose peak can be worked out by hand."""

import json

import pytest

HEADER = "import collections, multiprocessing\nimport numpy as np\nfrom pace import paced\n"
RING = f"{HEADER}replay = collections.deque(maxlen=100_000)\nfor step in paced():\n    replay.append(np.ones(2500))\n"
BASE, BASE_ERROR = 20e6, 5e6  # Python and NumPy


def plan(project, source, *options, status=0):
    project.judge(source)
    run = max((project.folder / ".caulk").glob("[0-9]*"))
    done = project.caulk("plan", *options, "--json", str(run))
    assert done.returncode == status, done.stderr
    project.text = " ".join(project.caulk("plan", str(run), *options).stdout.split())
    return json.loads(done.stdout)


def assert_needs(answer, size):
    assert answer["needs_bytes"] == pytest.approx(size, rel=0.05)
    assert answer["least_bytes"] - BASE_ERROR <= size <= answer["most_bytes"] + BASE_ERROR < answer["request_bytes"]
    assert sum(part["bytes"] for part in answer["parts"]) == answer["needs_bytes"]


@pytest.mark.parametrize("steps, items", [("10M", 100_000), ("50k", 50_000)])
def test_buffer_counts_as_far_as_the_job_fills_it(project, steps, items):
    answer = plan(project, RING, "--steps", steps)
    assert_needs(answer, BASE + items * 20_130)
    assert answer["fits"] is None
    assert (
        "replay, once it is full" if steps == "10M" else "replay, 50% full by then (2 GB when full)"
    ) in project.text
    assert project.text.endswith(f"{answer['slurm']} in Slurm, or memory: {answer['kubernetes']} in Kubernetes.")


def test_limit_is_named_as_it_was_typed_with_a_capacity_that_fits(project):
    answer = plan(project, RING, "--steps", "10M", "--limit", "1.5G", status=3)
    assert answer["fits"] is False and "It does not fit the 1.5G limit." in project.text
    smaller = RING.replace("100_000", str(answer["capacity_that_fits"]))
    again = plan(project, smaller, "--steps", "10M", "--limit", "1.5G")
    assert again["fits"] is True and again["needs_bytes"] > 1e9


def test_limit_inside_the_range_cannot_be_told(project):
    needs = plan(project, RING, "--steps", "10M")["needs_bytes"]
    assert plan(project, RING, "--steps", "10M", "--limit", str(needs), status=125)["fits"] is None


def test_leak_counts_over_the_whole_time(project):
    source = f"{HEADER}log = []\nfor step in paced():\n    log.append(np.ones(2500))\n"
    answer = plan(project, source, "--time", "1h", "--limit", "8G", status=3)
    assert answer["steps"] == pytest.approx(3600 * 2000 / 3.5, rel=0.1)
    assert_needs(answer, answer["steps"] * 20_130)
    assert "log, which grows without a bound" in project.text and "It would without its leaks." in project.text


def test_array_that_has_hardly_begun_to_fill(project):
    source = f"{HEADER}replay = np.zeros((10**7, 16))\nfor step in paced():\n    replay[step] = 1\n"
    assert_needs(plan(project, source, "--steps", "20M"), BASE + 1280e6)


def test_spike_comes_on_top_of_the_full_buffer(project):
    answer = plan(project, f"{RING}    if step % 300 == 299:\n        np.ones(50_000_000).sum()\n", "--steps", "10M")
    assert_needs(answer, BASE + 2013e6 + 400e6)


def test_peak_at_set_up_does_not(project):
    source = RING.replace("replay = ", "np.ones(50_000_000).sum()\nreplay = ")
    assert_needs(plan(project, source, "--steps", "10M"), BASE + 2013e6)
    assert_needs(plan(project, source, "--steps", "5000"), BASE + 400e6)


def test_each_worker_has_its_buffer(project):
    source = f"""{HEADER}def work():
    replay = collections.deque(maxlen=50_000)
    for step in paced():
        replay.append(np.ones(2500))
workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
[worker.start() for worker in workers], [worker.join() for worker in workers]
"""
    assert_needs(plan(project, source, "--steps", "10M"), BASE + 3 * 50_000 * 20_130)


@pytest.mark.frameworks
def test_learning_that_was_not_seen_is_said_and_nothing_is_promised(project):
    source = RING.replace("replay = ", "import torch\noptimizer = torch.optim.Adam([torch.zeros(1)])\nreplay = ")
    answer = plan(project, source, "--steps", "10M", "--limit", "64G", status=125)
    assert answer["fits"] is None and "Not seen: Learning" in project.text
    assert answer["most_bytes"] > answer["needs_bytes"] + 500e6


def test_steps_need_steps(project):
    source = "import time\nfor _ in range(200):\n    time.sleep(0.1)"
    answer = plan(project, source, "--steps", "10M", status=125)
    assert answer["needs_bytes"] is None and "--time" in answer["doubt"]


def test_verdict_names_its_limit_as_it_was_given(project):
    project.judge(f"{HEADER}log = []\nfor step in paced():\n    log.append(np.ones(2500))\n", "--limit", "64G")
    assert "The 64G limit (--limit)" in project.done.stderr
