"""The time to enter and leave a scope, beside contextlib.ExitStack, as the best of alternating repeats."""

import contextlib
import timeit

import numpy as np

import caulk

CALLS = 20_000
BLOCKS = {
    "ExitStack": "with contextlib.ExitStack(): pass",
    "scope": "with caulk.scope(): pass",
    "scope that owns one array": "with caulk.scope() as scope: scope.own(np.empty(3))",
}

names = {"caulk": caulk, "contextlib": contextlib, "np": np}
best = dict.fromkeys(BLOCKS, float("inf"))
with caulk.scope():  # a nested one has more to do
    for _ in range(9):
        for name, block in BLOCKS.items():
            best[name] = min(best[name], timeit.timeit(block, number=CALLS, globals=names) / CALLS)
for name, seconds in best.items():
    print(f"{name:26} {1e6 * seconds:5.1f} microseconds, {seconds / best['ExitStack']:.1f}x")
