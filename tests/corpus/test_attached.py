"""Verdicts on processes that caulk attached to, in which the blocks from before have no samples."""

import dataclasses

import pytest
from attach_tools import ENV_LOOP

import caulk
from caulk.workflows.attach.enough import least_seconds

RING = """
import collections, ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
ring = collections.deque(ctypes.memset(libc.malloc(6000), 1, 6000) for _ in range(20_000))

def turn():
    libc.free(ring.popleft())
    ring.append(ctypes.memset(libc.malloc(6000), 1, 6000))

def leak():
    ctypes.memset(libc.malloc(20_000), 1, 20_000)
"""
NET = """
import collections, torch
net = torch.nn.Sequential(torch.nn.Linear(4, 256), torch.nn.Tanh(), torch.nn.Linear(256, 256), torch.nn.Tanh())
"""


def leaks(report):
    return [finding for finding in report["findings"] if finding["severity"] == "leak"]


def test_full_native_buffer_that_turns_over_is_steady(project):
    assert project.attach(ENV_LOOP.format(start=RING, each="turn()"), "10s")["verdict"] == "steady"


def test_native_leak_is_told_from_the_buffer_beside_it(project):
    [leak] = leaks(project.attach(ENV_LOOP.format(start=RING, each="turn(); leak()"), "10s"))
    assert (leak["kind"], leak["site"]["function"]) == ("native", "leak")
    assert leak["bytes_per_step"] == pytest.approx(20_000, rel=0.1)


@pytest.mark.frameworks
@pytest.mark.parametrize("item", ["torch.ones(4), torch.ones(1)", "net(torch.ones(4)).sum(),"], ids=["plain", "graphs"])
def test_full_deque_of_tensors_is_no_leak(project, item):
    start = f"{NET}replay = collections.deque((({item}) for _ in range(15_000)), 15_000)"
    assert leaks(project.attach(ENV_LOOP.format(start=start, each=f"replay.append(({item}))"), "15s")) == []


@pytest.mark.frameworks
def test_kept_graphs_get_their_line_though_the_first_have_no_samples(project):
    start = f"{NET}def forward():\n    return net(torch.ones(4))\nlosses = [forward().sum() for _ in range(2000)]"
    [leak] = leaks(project.attach(ENV_LOOP.format(start=start, each="losses.append(forward().sum())"), "10s"))
    assert (leak["kind"], leak["holder"], leak["site"]["function"]) == ("autograd", "losses[*]", "forward")


def test_attach_that_was_too_short_says_to_attach_again(project):
    assert project.attach(ENV_LOOP.format(start="", each="pass"), "1s")["verdict"] == "inconclusive"
    assert "Attach again, for about" in " ".join(project.done.stdout.split())


def test_holder_that_is_small_for_the_runs_age_is_watched_for_longer(project):
    report = project.attach(ENV_LOOP.format(start="kept = []", each="kept.append(numpy.ones(2500))"), "6s")
    assert [leak["holder"] for leak in leaks(report)] == ["kept[*]"]
    young = caulk.open_run(next((project.folder / ".caulk").glob("[0-9]*"))).verdict
    assert least_seconds(young) < 15 < 100 < least_seconds(dataclasses.replace(young, age_seconds=9 * 3600))


def test_a_plan_says_that_it_counts_from_the_attach(project):
    project.attach(ENV_LOOP.format(start=RING, each="turn(); leak()"), "10s")
    done = project.caulk("plan", "--time", "1h", str(next(project.folder.glob(".caulk/*/"))))
    assert done.returncode == 0 and "counted from when it attached" in " ".join(done.stdout.split())
