"""Which workers of a pool rest, and when others take over from those that stood in for them."""

import os
import time

import pytest

from caulk.record.run import Process
from caulk.supervisor.member import Member
from caulk.supervisor.resting import Resting
from caulk.supervisor.tree import Tree


def pool_of(size):
    tree = Tree(os.getpid())
    tree.root.process.python = "3.11.7"
    resting = Resting(tree)
    for number in range(2, 2 + size):
        worker = tree.living[-number] = Member(Process(number, -number, os.getpid(), "python", 0, 0), None)
        worker.process.python = "3.11.7"
        resting.admit(worker)
    return tree, resting


def resting_in(tree):
    return [member.process.number for member in tree.living.values() if member.process.rests]


def test_two_of_a_pool_stay_awake():
    tree, resting = pool_of(6)
    resting.review(set(), 1.0)
    assert resting_in(tree) == [4, 5, 6, 7]


def test_none_wakes_while_a_pool_ends_one_worker_after_another():
    tree, resting = pool_of(6)
    for number in range(2, 7):
        del tree.living[-number]
        resting.review(set(), 5 + number / 10)
        assert resting_in(tree) == list(range(max(number + 1, 4), 8))


def test_two_take_over_if_the_pool_goes_on_without_those_that_were_awake():
    tree, resting = pool_of(6)
    del tree.living[-2], tree.living[-3]
    for now in (5.0, 6.0, 7.0):
        resting.review(set(), now)
    assert resting_in(tree) == [6, 7]


@pytest.mark.parametrize(("seconds_ago", "steps", "wakes"), [(0, 0, False), (60, 0, True), (0, 5, True)])
def test_growth_wakes_a_worker_unless_it_is_importing_before_its_first_step(seconds_ago, steps, wakes):
    tree, resting = pool_of(6)
    worker = tree.living[-5]
    worker.counters.steps = steps
    for now in (1.0, 2.0):
        worker.bytes += 10_000_000
        worker.counters.import_nanoseconds = time.monotonic_ns() - seconds_ago * 10**9
        resting.review(set(), now)
    assert worker.process.rests != wakes
