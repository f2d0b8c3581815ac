"""The replay codec on arrays of every cut, on damaged records and on any argument of `add`, for run.py."""

import random
import struct
import types

import lz4.block
import numpy as np
from fuzzing import scrambled
from replay_tools import GAMES, Play, Reference
from routine_tools import ODD_VALUES, outcome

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
        except ValueError:
            refusals += 1
    return refusals


def one_lz4_block(seed):
    """Matches of any distance and length. What is read of a damaged block is what the library reads."""
    chance, content = random.Random(seed), bytearray(b"x")
    for _ in range(chance.choice([1, 5, 60])):
        content += chance.randbytes(chance.choice([0, 1, 14, 15, 31, 32, 33, 270, 600]))
        distance = min(chance.choice([1, 2, 3, 15, 16, 17, 31, 32, 33, 84, 999]), len(content))
        length = chance.choice([4, 18, 19, 31, 32, 33, 65, 274, 2000])
        content += (content[-distance:] * (length // distance + 1))[:length]
    whole = lz4.block.compress(content + bytes(64), mode=chance.choice(["default", "high_compression"]))
    size = len(content) + 64
    for block in whole, *(scrambled(whole, chance) for _ in range(15)), whole[: chance.randrange(len(whole))]:
        data = struct.pack("<BBII", 1, 1, 6, len(block) << 3 | 1) + block
        try:
            [output] = decoded(data, bytes(8), 1, (size, 1, size))
            assert output.tobytes() == lz4.block.decompress(block), seed
        except (ValueError, lz4.block.LZ4BlockError):
            assert block is not whole or len(whole) > size, seed


def any_arguments(n_envs, width):
    envs = (n_envs,) if n_envs else ()
    step = dict.fromkeys(["obs", "next_obs"], np.ones((*envs, width), np.float32))
    step |= {"action": np.ones(envs, np.int64), "reward": np.ones(envs), "terminated": np.zeros(envs, bool)}
    buffer = ReplayBuffer(500, n_envs=n_envs, alpha=0.6, autoreset_mode="Disabled")
    for name in *step, "truncated":
        for value in ODD_VALUES:
            buffer.add(**step)
            outcome(buffer.add, **step | {name: value})
    assert buffer.get().obs.shape[1:] == (width,)


for n_envs in None, 1, 2:
    for width in 0, 2, 100:
        any_arguments(n_envs, width)
for seed in range(2000):
    one_lz4_block(seed)
for game in GAMES:
    reference = Reference(60, 2)
    reference.check(Play(game, 2).fill(ReplayBuffer(60, n_envs=2), 70, reference).get())
    reference = Reference(4000)
    reference.check(Play(game).fill(ReplayBuffer(4000), 260, reference).get())  # long enough for routine steps
assert sum(map(one_cut, range(600))) > 600
