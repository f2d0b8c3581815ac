"""Arguments of every kind for a replay buffer's `add`, and ways to compare what became of them."""

import warnings

import numpy as np

from caulk.rl._buffer.snapshot import Snapshot


def _odd_values():
    numbers = [0, 1, -3, 2**24 + 1, 2**53 + 2**29 + 1, 2**63, 10**30, 0.1, -0.0, 1e-42, 1e300, float("nan"), True]
    values = [*numbers, False, None, "1", b"12345678", 1j, [1], [1.0, 0.0], (True, False), [[1, 2], [3, 4]], {}]
    values += [np.datetime64(1, "s"), np.timedelta64(1, "s"), np.void(b"1234"), np.str_("1"), np.bytes_(b"1")]
    values += [np.ma.ones(2, np.float32), np.ones(4, np.float32)[::2], np.ones((2, 2), np.float32).cumsum(0).T]
    values += [np.frombuffer(b"\0" + np.ones(2, "f4").tobytes(), "f4", offset=1), np.array([2, 0], "u1").view(bool)]
    values += [np.array([1e300, 1]), np.array([2**53 + 2**29 + 1, 1]), np.array([np.inf, 0.1])]
    for dtype in "?", "u1", "i4", "l", "q", "u8", "f2", "f4", ">f4", "f8", "g", "c8", "m8[s]", "O":
        values.append(np.ones((), dtype)[()])
        values += [np.ones(shape, dtype) for shape in [(), (0,), (1,), (2,), (1, 1), (1, 2), (2, 1), (2, 2)]]
    return values


ODD_VALUES = _odd_values()


def outcome(function, *arguments, **options):
    """The call's error, if it has one, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function(*arguments, **options)
            error = ""
        except Exception as raised:
            error = repr(raised)
    return error, [str(warning.message) for warning in caught]


def contents(store):
    """All that a store has committed, and its gauge. `store.snapshot()` would make the next step no routine one."""
    blocks = [(block.number, block.start, size) for block, size in store.blocks.committed()]
    return store.steps, blocks, store.blocks._gauge_reading, b"".join(Snapshot(store, {}).chunks())
