"""What the record says of a run's phases: trials, evaluations, learning, a late rise, a failure and new kernels."""

import platform
import textwrap

import pytest

from caulk.record import store

ENV = """
import time
import gymnasium as gym

class Idle(gym.Env):
    def reset(self, **options):
        return 0, {}
    def step(self, action):
        return 0, 0.0, False, False, {}

def play(env, steps=100):
    env.reset()
    for _ in range(steps):
        env.step(0)
        time.sleep(0.004)
"""


def record_of(project, source, status=0):
    project.write(ENV, "idle.py")
    done = project.caulk("run", "--out", "run", project.write(source))
    assert done.returncode == status, done.stderr
    record = store.read(store.find_all(project.folder / "run")[0])
    assert not record.header.problems
    return record


def events(record, kind):
    """The facts of each event of that kind, and the user's innermost line."""
    told = (event for event in record.events if event.kind == kind)
    return [(event.facts, next(place.line for place in event.stack if place.user)) for event in told]


def censuses_of(project, source):
    """With a census at every step, of which the record keeps some dozens."""
    forced = "from caulk.native import _core\nfrom idle import *\ntime.sleep = float\n_core.force_censuses(1e9)\n"
    [censuses] = record_of(project, forced + textwrap.dedent(source)).censuses.values()
    return [census for census in censuses if census.trigger == "step"]


def counts_of(project, source):
    return [(each.own_steps, each.evaluation_steps, each.envs_since) for each in censuses_of(project, source)]


@pytest.mark.parametrize("make", ["Idle()", "gym.wrappers.OrderEnforcing(Idle())"])
def test_each_trials_env_is_new_though_it_has_the_address_of_the_last(project, make):
    counts = counts_of(project, f"for trial in range(3):\n    play({make}, 2)")
    assert counts == [(steps, 0, since) for steps, since in enumerate([0, 0, 0, 2, 2, 4])]


def test_evaluation_steps_are_counted_and_begin_no_trial(project):
    source = """
        def evaluate():
            play(Idle(), 2)
        env = Idle()
        play(env, 2), evaluate(), env.close(), play(env, 2)
    """
    assert counts_of(project, source) == [(0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 1, 0), (4, 2, 0), (5, 2, 0)]


def test_manual_steps_have_no_trials(project):
    source = "import caulk\nfor trial in range(3):\n    caulk.step(10)\n    play(Idle(), 2)"
    assert counts_of(project, source) == [(0, 0, 0), (10, 0, 0), (20, 0, 0)]


def test_partial_censuses_have_the_counts_too(project):
    [censuses] = record_of(project, "from idle import *\nplay(Idle(), 50)\nplay(Idle(), 200)").censuses.values()
    assert all(census.own_steps == census.steps for census in censuses) and censuses[-1].envs_since == 50


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("then", "is_counted"),
    [
        pytest.param("torch.compile(lambda: weights + 1, backend='eager')(), optimizer.step()", True, id="plain"),
        pytest.param("torch.compile(lambda: optimizer.step(), backend='eager')()", False, id="compiled"),
        pytest.param(
            "type('Own', (torch.optim.SGD,), {'step': id, '_patch_step_function': int})([weights])", False, id="no hook"
        ),
    ],
)
def test_the_first_optimizer(project, then, is_counted):
    source = f"""
        import torch
        weights = torch.ones(3, requires_grad=True)
        for _ in range(2):
            optimizer = torch.optim.SGD([weights], lr=1)
        {then}
    """
    record = record_of(project, source)
    assert events(record, "optimizer") == [({}, 4), *([] if is_counted else [({"uncounted": True}, 5)])]
    assert not is_counted or record.processes[0].updates == 1


def test_a_late_rise_gets_a_burst_of_censuses(project):
    source = """
        import time, caulk
        kept, began = [], time.monotonic()
        while (age := time.monotonic() - began) < 5:
            caulk.step(1 if age > 3.2 else 1000)
            kept += [b"x" * 200_000 + bytes(1)] if age > 3.2 else []
            time.sleep(0.005)
    """
    [censuses] = record_of(project, source).censuses.values()
    assert sum(census.resident > censuses[0].resident + 4e6 for census in censuses) >= 5  # unasked, three at most


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("raise KeyError('canary')", {"type": "KeyError"}),
        ("import json; json.loads('canary')", {"type": "JSONDecodeError"}),
        ("raise type('canary 12345', (Exception,), {})", {"type": "<name 1>"}),
        ("import numpy; numpy.zeros((2**40, 2**10), 'f4')", {"type": "MemoryError", "rows": 2**40, "bytes": 2**52}),
        pytest.param(
            "import torch; torch.empty(2**50)", {"type": "RuntimeError", "bytes": 2**52}, marks=pytest.mark.frameworks
        ),
        pytest.param(
            "import jax; jax.numpy.zeros((2**25, 2**25)).block_until_ready()",
            {"type": "JaxRuntimeError", "bytes": 2**52},
            marks=pytest.mark.frameworks,
        ),
    ],
)
def test_an_uncaught_exception(project, line, facts):
    assert events(record_of(project, f"def fail():\n    {line}\nfail()", status=1), "failed") == [(facts, 2)]


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(4)", 4),
        ("class Stop(KeyboardInterrupt): pass\nraise Stop", 1),
        ("import sys\ndef test():\n try: 1 / 0\n except Exception as error: sys.last_value = error\ntest()", 0),
    ],
)
def test_other_endings_are_no_failure(project, source, status):
    assert not events(record_of(project, source, status), "failed")


@pytest.mark.frameworks
@pytest.mark.skipif(platform.machine() != "x86_64", reason="measured only there")
def test_onednns_kernels_are_counted_up_to_the_capacity_of_its_cache(project):
    project.environment["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "100"
    source = """
        import torch
        from caulk.native import _core
        lstm = torch.nn.LSTM(4, 64)
        for lengths in (range(10, 30), range(30, 130)):
            for length in lengths:
                lstm(torch.ones(length, 8, 4))[0].sum().backward()
            _core.one_off_census("end")
    """
    record = record_of(project, source)
    filling, full = (sum(census.kernels.values()) for census in record.censuses[1] if census.trigger == "end")
    assert 20 <= filling < full and 80 <= full <= 150
    assert record.header.settings["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == "100"
