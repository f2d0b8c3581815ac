"""Leak tests, signals and the governor under gVisor and on an old glibc. Verdicts there are in tests/corpus."""

import json

import pytest
from platforms import GLIBC_2_17, GLIBC_2_28, GVISOR, on

pytestmark = [pytest.mark.slow, pytest.mark.platforms]

CHECKS = """
    import caulk, ctypes, itertools, json, multiprocessing, warnings
    import numpy as np

    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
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
    done = project.python(project.write(f"{CHECKS}\n{source}\n    print(json.dumps(told))"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@on(GVISOR, GLIBC_2_28, GLIBC_2_17)
def test_assert_flat_tells_leaks_from_their_twins(project, platform):
    source = """
    check("in C", lambda: libc.malloc(2000))
    check("freed", lambda: libc.free(ctypes.c_void_p(libc.malloc(2000))))
    check("list", lambda: kept.append(np.ones(1000)))
    replay = np.zeros((50_000, 20_000), np.uint8)
    check("filling", lambda: replay[next(count)].fill(1))
    """
    told = checks(project, source)
    assert "LEAK  unattributed  +2 kB a step" in told["in C"]
    assert "LEAK  retained  +8.2 kB a step" in told["list"]
    assert (told["freed"], told["filling"]) == ("flat", "flat")


@on(GLIBC_2_28)
def test_a_leak_in_c_is_seen_while_the_old_statistics_wrap(project, platform):
    source = """
    reserved = [libc.malloc(2**30 - 10**6) for _ in range(4)]
    check("in C", lambda: libc.malloc(2000))
    """
    assert "LEAK  unattributed  +2 kB a step" in checks(project, source)["in C"]


@on(GVISOR)
def test_growth_in_a_child_and_a_peak_are_not_passed(project, platform):
    source = """
    ours, theirs = multiprocessing.Pipe()
    def work():
        while theirs.recv():
            theirs.send(kept.append(np.ones(200_000, np.uint8)))
    multiprocessing.get_context("fork").Process(target=work, daemon=True).start()
    check("child", lambda: (ours.send(True), ours.recv()), calls=400)
    check("peak", lambda: np.ones(50_000_000, np.uint8), peak="10MB", calls=20)
    """
    told = checks(project, source)
    assert "could not judge" in told["child"] and "in child processes" in told["child"]
    assert told["peak"].endswith("could not judge: this kernel does not report a process's peak memory")


@on(GVISOR)
@pytest.mark.parametrize("send", ["killpg", "kill"])
def test_a_signal_to_the_group_or_to_caulk_arrives_once(project, platform, send):
    counter = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        print("ready", flush=True)
        while (number := signal.sigwait([signal.SIGINT, signal.SIGTERM])) == signal.SIGINT:
            print(number.name, flush=True)
    """
    # SIGTERM goes through caulk, so it comes after any second copy of SIGINT.
    driver = f"""
        import os, signal, subprocess, sys
        command = [sys.executable, "-m", "caulk", "run", "counter.py"]
        job = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        job.stdout.readline()
        os.{send}(job.pid, signal.SIGINT)
        first = job.stdout.readline()
        job.terminate()
        print(first + job.stdout.read(), job.wait(), sep="")
    """
    project.write(counter, "counter.py")
    done = project.python(project.write(driver))
    assert done.stdout.split() == ["SIGINT", "0"], done.stderr


@on(GVISOR)
def test_a_census_leaves_the_mappings_as_they_were(project, platform):
    source = """
        import numpy as np
        from pace import paced

        def around(array):
            spans = ([int(end, 16) for end in line.split()[0].split("-")] for line in open("/proc/self/maps"))
            return next(end - start for start, end in spans if start <= array.ctypes.data < end)

        arrays = [np.zeros(2**26 - 64, np.uint8) for _ in range(8)]
        for step in paced(500, 2):
            arrays[4][step * 50_000] = 1
        print(around(arrays[4]) >= 4 * 2**26)
    """
    project.judge(source)
    assert project.done.stdout == "True\n"


@on(GLIBC_2_28)
def test_the_governor_reads_the_old_statistics(project, platform):
    source = """
        import ctypes
        from caulk.remedy.gauges import Levels

        for _ in range(6):
            before = Levels().read_all().in_malloc
            ctypes.CDLL(None).malloc(10**9)
            print(round((Levels().read_all().in_malloc - before) / 1e6))
    """
    assert project.python(project.write(source)).stdout.split() == ["1000"] * 6
