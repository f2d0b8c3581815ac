"""How often the supervisor asks a GPU's driver, which may be slow."""

import types

import pytest

from caulk.supervisor import gpus


class SlowDriver:
    """NVML with no card, on a clock of its own. Each look takes the next of `costs`, and then the last."""

    def __init__(self, costs):
        self.costs, self.now, self.looks = costs, 0.0, 0

    def nvmlDeviceGetCount(self):
        self.now += self.costs[min(self.looks, len(self.costs) - 1)]
        self.looks += 1
        return 0


def looks_within(seconds, costs, monkeypatch):
    driver, cards = SlowDriver(costs), gpus.Gpus()
    monkeypatch.setattr(gpus, "time", types.SimpleNamespace(monotonic=lambda: driver.now))
    cards._nvml = driver
    while driver.now < seconds:
        cards.read(driver.now, {1: "1"}, 0, 0)
        driver.now += 0.05
    return driver.looks


@pytest.mark.parametrize("costs", [[0.8, 0.001], [0.001, 0.8, 0.001], [0.05]])
def test_short_run_gets_enough_looks_for_a_trend(costs, monkeypatch):
    assert looks_within(10, costs, monkeypatch) >= 12


def test_slow_driver_takes_about_a_hundredth_of_a_long_run(monkeypatch):
    assert 0.2 * looks_within(3600, [0.2], monkeypatch) < 0.015 * 3600
