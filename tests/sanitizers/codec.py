"""The replay codec on arrays of every cut, and its decoder on damaged records, for run.py."""

import random
import types

import lz4.block
import numpy as np
from fuzzing import scrambled
from replay_tools import GAMES, Play, Reference

from caulk.rl import ReplayBuffer, _c_codec


def frames(chance, rng, size, item_size):
    """Bytes that stay, change a little, change in runs, or change altogether; with few values or many."""
    palette = rng.integers(0, 256, (chance.choice([1, 3, 256, 257, 999]), item_size), np.uint8)
    frame = palette[rng.integers(0, len(palette), size // item_size)]
    while True:
        frame, start = frame.copy(), chance.randrange(len(frame))
        part = frame[start : start + chance.choice([0, 1, 7, 40, size])][:: chance.choice([1, 1, 2, 5])]
        part[:] = palette[rng.integers(0, len(palette), chance.choice([1, len(part)]))]
        yield frame.reshape(-1)


def decoded(data, addresses, parts, sizes):
    outputs = tuple(np.empty(len(addresses) // 8 * sizes[0], np.uint8) for _ in range(parts))
    exact = np.frombuffer(data, np.uint8).copy()  # so that the red zone begins where the data ends
    _c_codec.decode([types.SimpleNamespace(data=exact)], 0, addresses, outputs, *sizes)
    return outputs


def one_cut(seed):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    item_size, lead, trail = chance.choice([1, 1, 2, 3, 4, 8]), chance.choice([1, 2, 4]), chance.choice([1, 2, 3, 4])
    tail, envs, parts = trail * item_size * chance.choice([1, 3]), chance.choice([1, 3]), chance.choice([1, 2])
    sizes = lead * tail * chance.choice([1, 5, 63, 64, 257, 1500]), item_size, tail
    encoder, stream = _c_codec.Encoder(envs, parts, *sizes, lead, trail), frames(chance, rng, *sizes[:2])
    data, addresses, steps = b"", b"", []
    for _ in range(12):
        steps.append(tuple(np.concatenate([next(stream) for _ in range(envs)]) for _ in range(parts)))
        data += encoder.encode(steps[-1], len(data), row := bytearray(8 * envs))
        addresses += row
    for output, arrays in zip(decoded(data, addresses, parts, sizes), zip(*steps, strict=True), strict=True):
        assert output.tobytes() == np.concatenate(arrays).tobytes(), seed
    refusals = 0
    for _ in range(40):
        damaged = chance.choice([scrambled(data, chance)] * 5 + [data[: chance.randrange(len(data))]])
        try:
            decoded(damaged, scrambled(addresses, chance) if chance.random() < 0.1 else addresses, parts, sizes)
        except (ValueError, lz4.block.LZ4BlockError):
            refusals += 1
    return refusals


for game in GAMES:
    reference = Reference(60, 2)
    reference.check(Play(game, 2).fill(ReplayBuffer(60, n_envs=2), 70, reference).get())
assert sum(map(one_cut, range(600))) > 600
