"""How a run ended, and the warning that comes before a buffer overflows."""

import os
import time

import pytest

from caulk.diagnosis.diagnose import diagnose
from caulk.limits import Limits
from caulk.record import store
from caulk.record.writer import Writer
from caulk.supervisor.child import Child
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.recorder import Recorder
from caulk.supervisor.tree import Tree
from caulk.supervisor.watch import Budget, watch
from caulk.workflows.recording import new_header


def test_memory_error_names_the_request_and_the_locals_that_held_the_rest(project):
    project.write("""
        import resource
        import numpy as np
        def main():
            frames = np.ones(150_000_000, np.uint8)
            resource.setrlimit(resource.RLIMIT_AS, (50 * 10**9, 50 * 10**9))
            return frames, np.ones(80 * 10**9, np.uint8)
        main()
    """)
    done = project.caulk("run", "train.py")
    report = project.report()
    assert (done.returncode, report["ended"], report["post_mortem"]["for_memory"]) == (1, "out-of-memory", True)
    assert "train.py:6" in report["post_mortem"]["evidence"][-1] and "80 GB" in report["post_mortem"]["evidence"][-1]
    [held] = report["post_mortem"]["held"]
    assert (held["holder"], held["site"]["line"]) == ("main() local frames", 4)
    assert held["bytes"] == pytest.approx(150e6, rel=0.02) and "main() local frames" in done.stderr


@pytest.mark.frameworks
def test_torchs_own_error_is_one_for_memory(project):
    project.caulk("run", project.write("import torch\ntorch.ones(2**45)"))
    assert project.report()["ended"] == "out-of-memory"


def test_leak_is_forecast_against_the_address_space_limit(project):
    source = """
        import resource
        from pace import paced
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        kept = [b"x" * (50_000 + step % 2) for step in paced()]
    """
    forecast = project.judge(source)["forecast"]
    assert (forecast["limit_source"], forecast["limit_bytes"]) == ("ulimit -v", 10**9)
    assert forecast["steps_left"] == pytest.approx(850e6 / 50_000, rel=0.15)


def test_memory_error_that_is_caught_is_no_ending(project):
    project.caulk("run", project.write("try: bytearray(2**50)\nexcept MemoryError: exit(4)"))
    report = project.report()
    assert (report["ended"], report["post_mortem"]) == ("exited", None)


def test_kill_near_the_limit_names_the_worker_and_its_holder(project):
    project.write("""
        import multiprocessing, os, time, caulk
        def actor():
            episodes = []
            while not caulk.near_limit():
                caulk.step()
                episodes.append(b"x" * (100_000 + len(episodes) % 2))
                time.sleep(0.002)
            for _ in range(50): caulk.step(), time.sleep(0.02)
            print(os.getpid(), flush=True)
            os.kill(os.getppid(), 9), os.kill(os.getpid(), 9)
        multiprocessing.get_context("fork").Process(target=actor).start()
    """)
    done = project.caulk("run", "--limit", "200MB", "train.py")
    post_mortem = project.report()["post_mortem"]
    held = post_mortem["held"][0]
    assert post_mortem["for_memory"] and "200 MB limit" in " ".join(post_mortem["evidence"])
    assert (held["pid"], held["holder"]) == (int(done.stdout), "actor() local episodes[*]")
    assert held["bytes"] == pytest.approx(180e6, rel=0.15)


@pytest.mark.parametrize("kills", [0, 1])
def test_the_cgroups_counter_tells_whether_a_kill_was_for_memory(tmp_path, kills):
    files = {
        "proc/self/cgroup": "0::/job\n",
        "proc/self/mountinfo": "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
        "sys/fs/cgroup/job/memory.max": "8000000000\n",
        "sys/fs/cgroup/job/memory.events": "oom_kill 3\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    header, limits, inbox = new_header("sleep"), Limits(None, tmp_path, {}), Inbox()
    writer, child = Writer(tmp_path, header), Child(["sleep", "60"], os.environ)

    def kill(sample):
        (tmp_path / "sys/fs/cgroup/job/memory.events").write_text(f"oom_kill {3 + kills}\n")
        child.send(9)

    try:
        watch(child, inbox, Recorder(writer, header, Tree(child.pid), limits, time.monotonic()), limits, Budget(), kill)
    finally:
        child.close(), inbox.close(), writer.close()
    verdict = diagnose(store.read(writer.path))
    assert (verdict.ended, verdict.post_mortem.for_memory) == (["signalled", "out-of-memory"][kills], bool(kills))
    assert f"counted {kills or 'no'} out-of-memory kill in its cgroup" in verdict.post_mortem.evidence[0]


@pytest.mark.parametrize(
    "make, add",
    [
        ("np.zeros((2_000_000, 1000), np.uint8)", "replay[step] = 1"),
        ("np.zeros((2_000_000, 1000), np.uint8)", "pass"),  # learning has not started
        ("collections.deque(maxlen=40_000)", "replay.append(np.ones(50_000, np.uint8))"),
    ],
)
def test_buffer_that_cannot_fit_is_announced_early_with_its_end_size(project, make, add):
    source = f"""
        import collections, itertools, time, caulk
        import numpy as np
        replay = {make}
        for step in itertools.count():
            caulk.step()
            {add}
            time.sleep(0.005)
    """
    process = project.start("run", "--limit", "1GB", "--for", "60s", project.write(source))
    warning = process.stderr.readline()
    assert warning.startswith("caulk: A buffer at train.py:") and "1 GB limit" in warning and "ends at 2 GB" in warning
    assert project.report()["ended"] == "running"
