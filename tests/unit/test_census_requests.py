"""The supervisor's bursts of censuses, on synthetic series of readings."""

import random

import pytest

from caulk.record.run import Process
from caulk.supervisor.census_requests import Bursts
from caulk.supervisor.member import Member

MB = 1e6


def asked(*sizes, seconds=100, cost=0.005, each=lambda member, now: None, answers=True):
    """For each process, the times of its censuses. Its memory is 100 MB plus `size(now)`, with noise."""
    members = [Member(Process(number, number, 0, "", 0, 0, "3.11"), None) for number in range(len(sizes))]
    bursts, times, noise, now = Bursts(), [[] for _ in sizes], random.Random(0), 0.0
    while now < seconds:
        for member, size in zip(members, sizes, strict=True):
            member.bytes = int(100 * MB + size(now) + noise.uniform(0, MB))
            member.counters.steps += 100
            each(member, now)
        bursts.ask(members, now)
        for member, own in zip(members, times, strict=True):
            if member.counters.census_wanted and (answers is True or now > answers):
                member.counters.census_wanted = 0
                member.counters.censuses += 1
                member.counters.census_nanoseconds += int(1e9 * cost)
                own.append(now)
        now += min(max(now / 100, 0.1), 1)
    return times


def flat(now):
    return 0


def leak_from(start, rate=20 * MB):
    return lambda now: rate * max(now - start, 0)


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(flat, id="flat"),
        pytest.param(leak_from(0), id="fills fast"),
        pytest.param(leak_from(0, MB / 4), id="fills slowly"),
        pytest.param(lambda now: 20 * MB * min(now, 40), id="fills and is full"),
        pytest.param(lambda now: 40 * MB * (now % 1), id="sawtooth"),
        pytest.param(lambda now: 500 * MB * (now % 7 < 0.1), id="temporaries"),
    ],
)
def test_a_steady_course_gets_no_burst(size):
    assert asked(size, seconds=1000) == [[]]


@pytest.mark.parametrize(
    ("size", "most"),
    [
        pytest.param(lambda now: 20 * MB * (now % 10), 60, id="long rollouts"),
        pytest.param(lambda now: 20 * MB * (now // 5), 30, id="fills by episodes"),
    ],
)
def test_a_slow_cycle_stops_getting_bursts(size, most):
    [times] = asked(size, seconds=3000)
    assert len(times) <= most and times[-1] < 150


@pytest.mark.parametrize("start", [10, 80, 3000])
@pytest.mark.parametrize("under", [flat, leak_from(0, MB / 10), lambda now: 20 * MB * (now % 0.93)])
def test_a_late_leak_gets_one_burst_soon(start, under):
    [times] = asked(lambda now: under(now) + leak_from(start)(now), seconds=3 * start)
    assert 10 <= len(times) <= 20 and start < times[0] < start + 5 and times[9] < start + min(start, 40)


def test_a_trial_that_stays_below_an_earlier_one_gets_a_burst():
    [times] = asked(lambda now: 50 * MB * now if now < 20 else leak_from(30, 10 * MB)(now), seconds=45)
    assert len(times) >= 10 and times[0] > 30


@pytest.mark.parametrize(("start", "count"), [(0, 0), (50, 10)])
def test_a_first_update_after_steps_gets_a_burst(start, count):
    [times] = asked(flat, each=lambda member, now: setattr(member.counters, "updates", int(max(now - start, 0) * 9)))
    assert len(times) == count and all(time > start for time in times)


def test_a_buffer_that_fills_among_large_temporaries_gets_few_bursts_and_a_faster_leak_gets_one():
    def filling(now):
        return 3 * MB * now + 30 * MB * random.Random(int(now * 2)).random()

    def promise(member, now):
        member.promised = int(1000 * MB - 3 * MB * int(now))

    [unaware], [aware] = asked(filling), asked(filling, each=promise)
    assert len(aware) <= len(unaware) / 2
    [leaking] = asked(lambda now: filling(now) + leak_from(60)(now), each=promise)
    assert any(60 < time < 66 for time in leaking)


def test_censuses_wait_during_first_compiles_but_not_for_recompiles_or_once_steps_go_on():
    def waited(steps_from):
        times = []

        def compile_(member, now):
            member.counters.steps = 0 if now < steps_from else int(1000 * (now - steps_from))
            member.compiles[int(min(now, 30))] = (int(now), 0.1)
            times.extend([now] if member.counters.is_compiling else [])

        assert all(time > 30 for time in asked(lambda now: 20 * MB * min(max(now - 18, 0), 12), each=compile_)[0])
        return times[-1]

    assert 34 < waited(steps_from=1000) < 36 and waited(steps_from=31) < 32


def test_a_burst_follows_the_last_of_a_group_of_first_compiles():
    def compile_(member, now):
        if 10 < now < 12:
            member.compiles[now] = (1, 0.1)
        member.compiles["again"] = (int(now), 0.1)

    [times] = asked(flat, each=compile_)
    assert len(times) == 10 and 12 < times[0] < 13


def test_costly_censuses_are_spread_out():
    [times] = asked(leak_from(50), seconds=300, cost=1)
    assert times[9] - times[2] >= 70


def test_a_burst_ends_if_no_census_is_taken():
    [times] = asked(lambda now: leak_from(20)(min(now, 25)), answers=60)
    assert len(times) == 1


def test_few_of_many_workers_get_a_burst_and_the_largest_process_always_does():
    learner, *workers = asked(lambda now: 5000 * MB + leak_from(52)(now), *[leak_from(50)] * 64)
    assert len(learner) == 10 and sum(map(len, workers)) == 30
