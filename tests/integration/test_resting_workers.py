"""A pool of like workers takes few censuses, and a leak in any of them is found all the same."""

import pytest

from caulk.record import store

POOL = """
import multiprocessing
from pace import paced

def work(number):
    kept = []
    for step in paced(500, 5):
        if number in {leaking}:
            kept.append(b"x" * (20_000 + step % 2))

if __name__ == "__main__":
    workers = [multiprocessing.get_context("{method}").Process(target=work, args=(n,)) for n in range(7)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(*(worker.pid for worker in workers))
"""


def workers_of(project):
    record = store.read(next(project.folder.glob(".caulk/*/*.sqlite")))
    by_pid = {process.pid: process for process in record.processes if process.python}
    return record, [by_pid[int(pid)] for pid in project.done.stdout.split()]


def test_flat_workers_rest_and_the_run_is_steady(project):
    assert project.judge(POOL.format(leaking=(), method="fork"))["verdict"] == "steady"
    record, workers = workers_of(project)
    assert sum(worker.rests and worker.number not in record.censuses for worker in workers) >= 4
    assert sum(not worker.rests for worker in workers) >= 2


def test_a_leak_that_begins_late_in_every_worker_is_found_in_those_that_stood_in_too(project):
    late = POOL.format(leaking="range(7)", method="fork").replace("if number", "if step > 300 and number")
    leak = project.only_leak(late.replace("paced(500, 5)", "paced(500, 8)").replace("20_000", "60_000"))
    assert len(leak["pids"]) == 7 and leak["site"]["line"] == 8


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_those_that_grow_wake_and_have_their_line_and_rate(project, method):
    leak = project.only_leak(POOL.format(leaking=(4, 5, 6), method=method))
    _, workers = workers_of(project)
    assert sorted(leak["pids"]) == sorted(worker.pid for worker in workers[4:]) and leak["spared"] == 4
    assert leak["site"]["line"] == 8 and leak["bytes_per_step"] == pytest.approx(20_000 * 3 / 7, rel=0.2)
