"""Whether a run ended for lack of memory, and what held the memory then."""

from dataclasses import replace

import pytest
from harm_tools import record_of

from caulk.diagnosis.diagnose import diagnose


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


@pytest.mark.parametrize("killed_together", [False, True])
def test_a_record_that_stops_near_the_limit_ended_for_memory_if_its_cgroup_dies_as_a_whole(project, killed_together):
    source = """
        import caulk, time
        kept = []
        while not caulk.near_limit():
            caulk.step()
            kept.append(b"x" * (100_000 + len(kept) % 2))
            time.sleep(0.002)
        time.sleep(1)
    """
    project.judge(source, "--limit", "200MB")
    record = record_of(project)
    header = replace(record.header, ended="lost", status=None, kills=None, killed_together=killed_together)
    post_mortem = diagnose(replace(record, header=header)).post_mortem
    assert post_mortem.for_memory is (True if killed_together else None)
    assert ("memory.oom.group" in post_mortem.evidence[0]) == killed_together
