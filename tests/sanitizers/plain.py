"""RecycledEnv's plain messages, on values of every kind, in memory of every size and on damaged bytes, for run.py."""

import contextlib
import pickle
import random

import numpy as np
from fuzzing import scrambled
from routine_tools import ODD_VALUES

from caulk.rl import _c_plain

LEAVES = [*ODD_VALUES, "", "é" * 40, "\ud800", -(2**63), np.ones((1,) * 16), np.ones((1,) * 17), np.arange(300.0)]


def value_of(chance, depth):
    kind = chance.randrange(4) if depth else None
    if kind == 0:
        return tuple(value_of(chance, depth - 1) for _ in range(chance.choice([0, 1, 1, 3])))
    if kind == 1:
        return {chance.choice(["a", "b", 1, None, (1, 2)]): value_of(chance, depth - 1) for _ in range(2)}
    return chance.choice(LEAVES)


def described(value):
    if isinstance(value, tuple | dict):
        return type(value), [described(part) for part in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return pickle.dumps(value)


def memory_of(data):
    return np.frombuffer(data, np.uint8).copy()  # so that the red zone begins where the data ends


def one_message(seed):
    """Says whether the value was taken."""
    chance, memory = random.Random(seed), memory_of(bytes(1 << 15))
    value = value_of(chance, 4)
    for _ in range(chance.choice([0, 0, 0, 7, 9])):
        value = (value,)
    if not _c_plain.write(memory, value):
        return False
    message = memory[: int(memory[:8].view(np.uintp)[0])].tobytes()
    assert _c_plain.write(exact := memory_of(bytes(len(message))), value) and exact.tobytes() == message, seed
    assert described(_c_plain.read(exact)) == described(value), seed
    for size in len(message) - 1, chance.randrange(len(message)):
        assert not _c_plain.write(memory_of(bytes(size)), value), seed
        with contextlib.suppress(BufferError):
            _c_plain.read(memory_of(message[:size]))
            raise AssertionError(seed)
    for _ in range(20):
        with contextlib.suppress(BufferError, IndexError, TypeError, ValueError):
            _c_plain.read(memory_of(scrambled(message, chance)))
    return True


assert 1000 < sum(map(one_message, range(6000))) < 5000
