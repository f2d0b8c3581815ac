"""The verdict states the cost to the whole tree, and a pool of workers is measured sparingly and rightly."""

import os
import subprocess
import sys
import time

import pytest

from caulk.supervisor import shares, sharing
from caulk.supervisor.tree import Tree

BRIEF_WORKERS = """
import multiprocessing, os

def work(number):
    return sum(range(3_000_000))

for _ in range(10):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(work, range(2))
print(sum(os.times()[:4]))
"""

POOL = """
import os, sys, time
inherited = bytearray(b"x" * 100_000_000)
for command in sys.stdin:
    if command == "fork\\n" and not os.fork():
        os.close(0)
        print(os.getpid(), flush=True)
        time.sleep(60)
        os._exit(0)
    if command == "write\\n":
        for index in range(0, len(inherited), 4096):
            inherited[index] = 0
    if command != "fork\\n":
        print(0, flush=True)
"""


def test_the_stated_cpu_times_add_up_to_what_the_kernel_charged(project):
    before = os.times()
    overhead = project.judge(BRIEF_WORKERS)["overhead"]
    charged = sum(os.times()[2:4]) - sum(before[2:4])  # with the last diagnosis, and perhaps a report
    own_count, stated = float(project.done.stdout), overhead["program_seconds"] + overhead["added_seconds"]
    assert 0 < overhead["program_seconds"] < own_count + 0.2 and own_count < stated < charged


def test_a_loop_that_does_nothing_but_allocate_is_still_mostly_the_programs_time(project):
    overhead = project.judge("import time; sum(range(40_000_000)); print(time.process_time())")["overhead"]
    assert overhead["program_seconds"] > 0.75 * float(project.done.stdout)


class Pool:
    def __init__(self):
        self.parent = subprocess.Popen([sys.executable, "-c", POOL], stdin=-1, stdout=-1, text=True, bufsize=1)
        self.workers, self.now = [], 0.0
        self.ask("wait")
        self.tree = Tree(self.parent.pid)

    def ask(self, command):
        print(command, file=self.parent.stdin)
        return int(self.parent.stdout.readline())

    def fork(self, count):
        for _ in range(count):
            self.workers.append(self.ask("fork"))
            self.tree.member(self.workers[-1], self.now)

    def megabytes(self, seconds_later):
        self.now += seconds_later
        return self.tree.measure(self.now) / 1e6


@pytest.fixture
def pool(monkeypatch):
    pool, real = Pool(), sharing.share_of
    pool.walked = []
    monkeypatch.setattr(sharing, "share_of", lambda pid: pool.walked.append(pid) or real(pid))
    yield pool
    for pid in pool.workers:
        os.kill(pid, 9)
    pool.parent.kill()
    pool.parent.communicate()


def test_page_tables_are_walked_again_only_once_a_process_may_have_copied(pool):
    alone = pool.megabytes(0)
    pool.fork(3)
    assert pool.megabytes(1) == pytest.approx(alone, abs=10)
    pool.walked.clear()
    assert pool.megabytes(1000) == pytest.approx(alone, abs=10) and not pool.walked
    pool.ask("write")  # the workers take no fault, and yet their shares rise
    assert pool.megabytes(1000) == pytest.approx(alone + 100, abs=10)


def test_a_large_pools_total_stays_right_as_workers_come_and_go_between_walks(pool, monkeypatch):
    alone = pool.megabytes(0)
    pool.fork(2)
    pool.megabytes(1)
    monkeypatch.setattr(shares, "_CHEAP", 0)
    pool.walked.clear()
    pool.fork(2)
    assert pool.megabytes(0.01) == pytest.approx(alone, abs=10) and pool.walked == pool.workers[2:]
    os.kill(pool.workers[0], 9)
    while pool.workers[0] in pool.tree.living:
        time.sleep(0.01)
        assert pool.megabytes(0) == pytest.approx(alone, abs=10)
    assert pool.megabytes(1000) == pytest.approx(alone, abs=10)
