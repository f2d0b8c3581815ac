import math
import random

import pytest

from caulk.diagnosis.trends import fit


def moments(seed, count):
    rng = random.Random(seed)
    return sorted(200 + 800 * (index + rng.uniform(0.1, 0.9)) / count for index in range(count))


RISING = {
    "line": lambda x: 10 * x,
    "staircase": lambda x: 1000 * (x // 100),
    "under a sawtooth": lambda x: 10 * x + 10 * (x % 37),
    "with a spike": lambda x: 10 * x + (1e6 if 560 < x < 610 else 0),
    "from mid-run": lambda x: 10 * max(x - 450, 0),
}
LEVEL = {
    "flat": lambda x: 5000,
    "sawtooth": lambda x: 100 * (x % 173),
    "slow sawtooth": lambda x: 100 * (x % 420),
    "one jump": lambda x: 1e6 * (x > 600) + x / 10,
    "two jumps": lambda x: 1e6 * ((x > 450) + (x > 800)),
    "a spike at the end": lambda x: 1e6 * (x > 940) + x / 10,
    "full half-way": lambda x: 10 * min(x, 600),
}


@pytest.mark.parametrize("shape", RISING)
def test_rising_series_has_its_slope(shape):
    for seed in range(50):
        xs = moments(seed, 14)
        assert fit.rise(xs, [RISING[shape](x) for x in xs], 1000).slope == pytest.approx(10, rel=0.25)


@pytest.mark.parametrize("shape", LEVEL)
@pytest.mark.parametrize("count", [8, 14, 50])
def test_level_series_has_no_trend(shape, count):
    for seed in range(50):
        xs = moments(seed, count)
        assert fit.rise(xs, [LEVEL[shape](x) for x in xs], 1000, [LEVEL[shape](x) for x in (50, 100, 150)]) is None


# For each rule, a series that no other rule rejects: the values, then their places or the warm-up's values if need be.
ONLY_REJECTED_BY = {
    "_is_noise": {"ys": [20, 80, 40, 90, 100, 90, 110, 120]},
    "_is_overstated": {"ys": [0, 10, 20, 20, 80, 80, 90, 100], "xs": [0, 1, 2, 5, 9, 10, 11, 30]},
    "_has_few_rises": {"ys": [0, 0, 10, 10, 20, 20]},
    "_is_mostly_one_jump": {"ys": [0, 100, 100, 110, 120, 120]},
    "_has_stopped": {"ys": [0, 20, 30, 80, 80, 80, 80]},
    "_falls_often": {"ys": [10, 60, 40, 40, 50, 100]},
    "_was_as_high_before": {"ys": [0, 10, 20, 30, 40, 50], "earlier": [40, 50]},
}


@pytest.mark.parametrize("name", sorted({*ONLY_REJECTED_BY, *(rule.__name__ for rule in fit.REJECTIONS)}))
def test_each_rejection_rule_is_needed(name, monkeypatch):
    series = {"xs": range(len(ONLY_REJECTED_BY[name]["ys"])), "least": 1} | ONLY_REJECTED_BY[name]
    assert fit.rise(**series) is None
    monkeypatch.setattr(fit, "REJECTIONS", [rule for rule in fit.REJECTIONS if rule.__name__ != name])
    assert fit.rise(**series) is not None


def test_slowdown_tells_saturation_from_a_line():
    xs = moments(0, 12)
    assert fit.slowdown(xs, xs) == pytest.approx(1)
    assert fit.slowdown(xs, [1 - math.exp(-x / 300) for x in xs]) < 0.4
