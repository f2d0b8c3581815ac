"""caulk.assert_flat, in processes of its own, since it leaves step counters on the env classes."""

import ctypes.util
import json
import sys
import textwrap

import pytest

import caulk

HEAD = """
import caulk, collections, itertools, json, os, subprocess, sys, threading, time, warnings
import numpy as np
kept, count, told = [], itertools.count(), {}

def check(name, fn, **limits):
    with warnings.catch_warnings(record=True) as caught:
        try:
            caulk.assert_flat(fn, **limits)
            told[name] = str(caught[0].message) if caught else "flat"
        except AssertionError as error:
            told[name] = str(error)
    kept.clear()
"""


def checks(project, source):
    done = project.python(project.write(HEAD + textwrap.dedent(source) + "print(json.dumps(told))"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_leaks_and_their_twins(project):
    told = checks(
        project,
        """
        def closure():
            frames = []
            return lambda: frames.append(np.ones(30))
        check("closure", closure())
        check("rare", lambda: next(count) % 70 or kept.append(np.ones(5000)))
        check("returns", lambda: kept.append(next(count) / 3))
        check("returns, limited", lambda: kept.append(next(count) / 3), per_step=10)
        check("allowed", lambda: kept.append(np.ones(1000)), per_step="10kB")
        check("env steps", lambda: (caulk.step(10), kept.append(np.ones(1000))), per_step="1kB")

        cache = {}
        def remember():  # a bound that caulk cannot read
            cache[next(count)] = np.ones(200)
            [cache.pop(next(iter(cache))) for _ in range(len(cache) // 1500)]
        check("cache", remember)
        check("rollouts", lambda: kept.clear() if len(kept) == 739 else kept.append(np.ones(1200)))
        data = [[float(n)] * 20 for n in range(200_000)]
        check("shrinks", lambda: [data.pop() for _ in range(500)], calls=300)

        class Node:
            def __init__(self, is_linked):
                self.data, self.link = np.ones(50_000), is_linked and self
        check("cycle", lambda: Node(True), calls=100)
        check("no cycle", lambda: Node(False), calls=100)
        check("descriptors", lambda: [kept.append(open(os.devnull)) for _ in range(3)])
        check("closed", lambda: open(os.devnull).close())
        check("thin", lambda: kept.append(np.ones(100)), calls=16)
        """,
    )
    assert "closure frames" in told["closure"] and "frames.append" in told["closure"]
    assert "LEAK  retained" in told["rare"]
    assert "The limit is 10 B a step" in told["returns, limited"]
    assert "LEAK  cycle" in told["cycle"] and "LEAK  handles" in told["descriptors"]
    assert told["thin"].startswith("caulk.assert_flat() could not judge")
    for name in ("returns", "allowed", "env steps", "cache", "rollouts", "shrinks", "no cycle", "closed"):
        assert told[name] == "flat", name
    assert not (project.folder / ".caulk").exists()


def test_large_leak_is_not_repeated_until_it_does_harm(project):
    told = checks(
        project, 'check("large", lambda: (next(count), kept.append(np.ones(1_500_000))))\ntold["calls"] = next(count)\n'
    )
    assert "+12 MB a step" in told["large"] and told["calls"] < 20


def test_errors_come_through_and_nothing_is_left_open(project):
    project.write("""
        import caulk, os, pytest
        async def later():
            pass
        before = os.listdir("/proc/self/fd")
        with pytest.raises(ZeroDivisionError):
            caulk.assert_flat(lambda: 1 / 0)
        with pytest.raises(TypeError, match="asyncio.run"):
            caulk.assert_flat(later)
        with pytest.raises(TypeError, match="generator"):
            caulk.assert_flat(lambda: (yield))
        assert os.listdir("/proc/self/fd") == before

        def take_over():  # its file's number now belongs to one of ours
            os.closerange(3, 100)
            os.write(os.open("mine", os.O_WRONLY | os.O_CREAT), b"mine")
        with pytest.warns(RuntimeWarning, match="could not judge"):
            caulk.assert_flat(take_over)
        assert open("mine").read() == "mine"

        with caulk.monitor(quiet=True) as run:
            caulk.assert_flat(caulk.step, calls=16)
        assert run.verdict.steps == 16
    """)
    done = project.python("train.py")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("limits", "advice"),
    [({"per_step": -1}, "2kB"), ({"per_step": True}, "2kB"), ({"peak": "much"}, "500MB"), ({"calls": 1}, "16 or more")],
)
def test_bad_limit_is_explained(limits, advice):
    with pytest.raises(ValueError, match=advice):
        caulk.assert_flat(print, **limits)


def test_result_in_place_of_the_function_is_explained():
    with pytest.raises(TypeError, match="lambda"):
        caulk.assert_flat(None)


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc_minimal"])
def test_an_allocator_with_no_statistics_passes_nothing_unless_the_sampler_sees_it(project, allocator):
    if not (library := ctypes.util.find_library(allocator)):
        pytest.skip(f"needs lib{allocator}")
    project.environment["LD_PRELOAD"] = library
    told = checks(
        project,
        """
        import ctypes
        check("in C", lambda: ctypes.pythonapi.malloc(2000), calls=200)
        check("list", lambda: kept.append(np.ones(10_000)), calls=200)
        """,
    )
    assert "could not judge: this allocator gives no statistics" in told["in C"]
    assert "LEAK  retained" in told["list"] and "Not seen: This allocator gives no statistics" in told["list"]
    project.write("import caulk\ncaulk.assert_flat(lambda: bytes(2000), calls=200)")
    done = project.caulk("run", "--", sys.executable, "-Werror::RuntimeWarning", "train.py")
    assert done.returncode == 0, done.stderr
