"""Runs a program's scenarios and prints what each returned and warned. Under caulk it forces censuses meanwhile.

The arguments are the growth of the gaps between the censuses at allocations, and then the scenarios (default: all).
"""

import faulthandler
import sys
import warnings

import gymnasium as gym

_scenarios = {}


class Passthrough(gym.Env):
    """A step is where caulk takes a census, so a scenario calls one at each place that it wants to try."""

    def step(self, action):
        return action, 0.0, False, False, {}


_env = Passthrough()


def step(value=None):
    return _env.step(value)[0]


def scenario(function):
    _scenarios[function.__name__] = function
    return function


def force_censuses(growth):
    if core := sys.modules.get("caulk.native._core"):
        core.force_censuses(growth)


def main():
    faulthandler.enable()
    for name in sys.argv[2:] or _scenarios:
        faulthandler.dump_traceback_later(120, exit=True)  # only so that a hang ends, and shows where
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            force_censuses(float(sys.argv[1]))
            result = _scenarios[name]()
            force_censuses(0)
        print(name, result, [(w.category.__name__, w.lineno, str(w.message)[:80]) for w in warned], flush=True)
