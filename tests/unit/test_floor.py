"""The three answers of a trend: by the censuses' floor, and by the dense readings'."""

import random

import pytest

from caulk.diagnosis.trends import fit, floor, readings

MB = 1e6


def settled(size_at, lasting_at=None, seed=0, count=20):
    draws = random.Random(seed)
    xs = sorted(200 + 800 * (index + draws.uniform(0.1, 0.9)) / count for index in range(count))
    ys = [MB * size_at(x) for x in xs]
    lasting = lasting_at and [MB * lasting_at(before, x) for before, x in zip([190, *xs], xs, strict=False)]
    return floor.settle(xs, ys, fit.rise(xs, ys, MB), lasting, [])


@pytest.mark.parametrize(
    "size_at, state",
    [
        (lambda x: x / 10, "rising"),
        (lambda x: 100 * (x > 600), "flat"),
        (lambda x: min(x, 500) / 2, "flat"),
        (lambda x: 40 * ((x > 450) + (x > 850)), "undecided"),
        (lambda x: (x - 400) / 2 if 400 < x < 800 else 0, "undecided"),
    ],
    ids=["line", "one jump", "stopped", "two jumps", "one long tooth"],
)
def test_no_line_is_not_always_flat(size_at, state):
    assert {settled(size_at, seed=seed).state for seed in range(30)} == {state}


@pytest.mark.parametrize("period", [23, 97, 260])
@pytest.mark.parametrize("leak, state", [(0, "flat"), (0.06, "rising")])
def test_troughs_show_a_leak_a_tenth_as_high_as_the_teeth(period, leak, state):
    def size_at(x):
        return leak * (x - x % period) + 600 * (x % period) / period

    def lasting_at(before, x):
        return size_at(before) if x // period == before // period else leak * (before - before % period)

    assert {settled(size_at, lasting_at, seed).state for seed in range(30)} == {state}


def test_container_that_has_just_begun_to_evict_is_flat():
    def size_at(x):
        return min(x, 880) / 10

    assert settled(size_at).state == "rising"
    assert settled(size_at, lambda before, x: size_at(x) - (x - before) / 10).state == "flat"


def test_leak_that_paused_before_has_not_begun_to_evict():
    xs, ys = range(12), [MB * size for size in (0, 30, 60, 60, 90, 120, 150, 150, 180, 210, 240, 240)]
    lasting = [before - 20 * MB for before in (20 * MB, *ys[:-1])]
    assert floor.settle(xs, ys, fit.rise(xs, ys, MB), lasting, []).state == "rising"


def of_readings(size_at, **excuses):
    times = range(200, 1000, 4)
    return readings.trend_of(times, [MB * size_at(time) for time in times], readings.Excuses(**excuses)).state


@pytest.mark.parametrize(
    "size_at, state",
    [
        (lambda t: 300 * (t % 130) / 130, "flat"),
        (lambda t: 200 * ((t > 400) + (t > 900)), "flat"),
        (lambda t: 900 * (t > 994), "flat"),
        (lambda t: t / 10 + 50 * (t % 100) / 100, "rising"),
        (lambda t: max(t - 850, 0), "rising"),
        (lambda t: 30 * (t // 100), "rising"),
    ],
    ids=["sawtooth", "two jumps", "a last spike", "under a sawtooth", "late", "in chunks"],
)
def test_floor_of_the_readings(size_at, state):
    assert of_readings(size_at) == state


def test_readings_are_excused_what_the_censuses_explain():
    def size_at(time):
        return min(max(time - 700, 0), 100)

    assert of_readings(size_at) != "flat"
    assert of_readings(size_at, one_off=100 * MB) == of_readings(size_at, swing=100 * MB) == "flat"
