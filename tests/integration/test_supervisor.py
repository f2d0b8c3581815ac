"""Runs that are still going, are killed, or near their limit."""

import os
import signal
import sys

import pytest

from caulk.record import downsample, store
from caulk.record.run import Header
from caulk.record.writer import Writer

ENDLESS_LEAK = """
    import os, time, caulk
    kept = []
    print(os.getpid(), flush=True)
    while not caulk.near_limit():
        caulk.step()
        kept.append(b"x" * (20_000 + len(kept) % 2))
        time.sleep(0.002)
    print("checkpoint", len(kept), flush=True)
"""


def start_leaking(project):
    process = project.start("run", project.write(ENDLESS_LEAK))
    pid = int(process.stdout.readline())
    assert project.wait_for(lambda report: report["verdict"] == "growing")["ended"] == "running"
    return process, pid


def test_killed_program_gets_its_verdict(project):
    process, pid = start_leaking(project)
    os.kill(pid, signal.SIGKILL)
    assert "LEAK  retained" in process.communicate()[1]
    assert process.returncode == -signal.SIGKILL
    assert project.report()["ended"] == "signalled"


def test_record_is_whole_when_the_supervisor_is_killed_too(project):
    process, _ = start_leaking(project)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    report = project.report()
    assert (report["ended"], report["findings"][0]["holder"]) == ("lost", "kept[*]")


def test_one_warning_then_near_limit_then_a_kill_is_out_of_memory(project):
    project.write(ENDLESS_LEAK + "    time.sleep(0.5); os.kill(os.getpid(), 9)\n")
    done = project.caulk("run", "--limit", "150MB", "train.py")
    assert 100e6 < 20_000 * int(done.stdout.split()[-1]) < 150e6
    [warning] = [line for line in done.stderr.splitlines() if line.startswith("caulk: ")]
    assert "150 MB limit" in warning and "train.py:6" in warning
    assert project.report()["ended"] == "out-of-memory"


def test_forecast_follows_from_the_rate_and_the_limit(project):
    source = "from pace import paced\nkept = []\nfor step in paced(): kept.append(b'x' * (50_000 + step % 2))"
    report = project.judge(source, "--limit", "1GB")
    forecast, left = report["forecast"], 1e9 - report["peak_bytes"]
    assert (forecast["limit_bytes"], forecast["plateau_bytes"]) == (10**9, None)
    assert forecast["steps_left"] == pytest.approx(left / 50_000, rel=0.1)
    assert forecast["seconds_left"] == pytest.approx(left / report["findings"][0]["bytes_per_second"], rel=0.1)


def test_pages_shared_with_forked_workers_count_once(project):
    report = project.judge("""
        import multiprocessing, time
        data = b"x" * 200_000_000
        workers = [multiprocessing.get_context("fork").Process(target=time.sleep, args=[2]) for _ in range(4)]
        for worker in workers: worker.start()
        for worker in workers: worker.join()
    """)
    assert 200e6 < report["peak_bytes"] < 330e6


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_one_leak_in_two_workers_is_one_finding(project, method):
    leak = project.only_leak(f"""
        import multiprocessing
        from pace import paced
        def actor():
            kept = []
            for step in paced():
                kept.append(b"x" * (10_000 + step % 2))
        if __name__ == "__main__":
            actors = [multiprocessing.get_context("{method}").Process(target=actor) for _ in "ab"]
            for process in actors: process.start()
            for process in actors: process.join()
    """)
    assert (leak["holder"], leak["site"]["line"], len(leak["pids"])) == ("actor() local kept[*]", 6, 2)
    assert leak["bytes_per_step"] == pytest.approx(10_000, rel=0.15)


def test_growth_in_a_process_without_a_probe_is_not_called_steady(project):
    project.write("import time\nkept = [time.sleep(0.01) or b'x' * (500_000 + n) for n in range(700)]", "child.py")
    report = project.judge("""
        import subprocess, sys
        from pace import paced
        with subprocess.Popen([sys.executable, "-I", "child.py"]):
            list(paced(2000, 7))
    """)
    assert (report["verdict"], report["findings"][0]["kind"]) == ("growing", "unattributed")
    assert "from outside only" in report["blind_spots"][0]


def test_full_disk_ends_the_record_and_not_the_run(project):
    many_holders = "globals().update({f'name{n}': bytes(5000 + n) for n in range(300)})\n"
    project.write(many_holders + "from pace import paced\nprint(sum(paced(500, 3)))\nexit(5)")
    command = f"trap '' XFSZ; ulimit -f 100; exec '{sys.executable}' -m caulk run train.py"
    done = project.execute("sh", "-c", command)
    assert (done.stdout, done.returncode) == ("124750\n", 5)
    assert "the record stops early" in done.stderr


def test_record_of_a_long_run_stays_small_and_keeps_both_ends(tmp_path):
    header = Header("train.py", "/", "host", 0, 0, "", "0")
    census = dict.fromkeys(["steps", "episodes", "updates", "resident", "malloc_free", "arena_free", "minor_bytes"], 0)
    census |= {"trigger": "step", "sees_malloc": 1, "nodes": [], "samples": [], "closers": [], "stacks": {}}
    census["aliases"] = []
    writer = Writer(tmp_path, header)
    for time in range(1000):
        writer.add_census(1, census | {"time": time})
    writer.commit(header, [])
    times = [census.time for census in store.read(writer.path).censuses[1]]
    assert (len(times), times[0], times[-1]) == (downsample.MOST_CENSUSES, 0, 999)
    assert max(later - earlier for earlier, later in zip(times, times[1:], strict=False)) < 50
