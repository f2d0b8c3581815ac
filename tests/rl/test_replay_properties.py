"""The buffer against a plain one, through wrap-around, episode ends, spill and reload, on both codecs."""

import pickle
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from replay_tools import GAMES, Play, Reference, assert_same_bits, noise, stacked

from caulk.rl import BudgetError, ReplayBuffer, _c_codec
from caulk.rl._buffer import store
from caulk.rl._buffer.blocks import Block
from caulk.rl._buffer.codec import numpy_codec

HOME = tempfile.TemporaryDirectory()
set_hypothesis_home_dir(HOME.name)
REPEATABLE = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

ENDINGS = st.lists(st.sampled_from([None, None, "terminated", "truncated", "jump"]), min_size=3, max_size=3)
MOVES = st.one_of(
    st.tuples(st.just("play"), st.integers(1, 40), ENDINGS),
    st.tuples(st.just("play"), st.integers(1, 4), ENDINGS),
    st.tuples(st.just("sample"), st.integers(1, 5), st.sampled_from([0.0, 0.9, 1.0])),
    st.tuples(st.just("sequences"), st.integers(1, 8), st.booleans()),
    st.tuples(st.sampled_from(["reload", "pickle"]), st.sampled_from([_c_codec, numpy_codec])),
    st.tuples(st.sampled_from(["end", "refused"])),
)
RUNS = {
    "capacity": st.integers(1, 120),
    "n_envs": st.integers(1, 3),
    "extras": st.booleans(),
    "alpha": st.sampled_from([None, 0.6]),
    "spills": st.booleans(),
    "codec": st.sampled_from([_c_codec, numpy_codec]),
    "moves": st.lists(MOVES, min_size=3, max_size=12),
}


def tight_budget(make, first_step):
    """Little more than the least that the buffer says it needs."""
    budget = 1
    while True:
        try:
            make(budget).add(**first_step)
            return budget + 16384
        except BudgetError as error:
            assert error.needed > budget
            budget = error.needed


def check_sequences(buffer, reference, length, cross_episodes):
    step = reference.n_envs
    allowed = {
        start
        for start in reference.indices
        if start + (length - 1) * step in reference.indices
        and (cross_episodes or not any(reference.ended(reference.row(start + k * step)) for k in range(length - 1)))
    }
    if not allowed:
        with pytest.raises(ValueError, match="too few|No episode"):
            buffer.sample_sequences(3, length, cross_episodes=cross_episodes)
        return
    batch = buffer.sample_sequences(3, length, cross_episodes=cross_episodes)
    assert batch.index.shape == (3, length) and set(batch.index[:, 0]) <= allowed
    assert (np.diff(batch.index) == step).all()
    reference.check(batch)


def run(game, capacity, n_envs, extras, alpha, spills, codec, moves):
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(store, "codec", codec):
        spill_dir, file = folder if spills else None, Path(folder, "buffer")

        def make(budget):
            return ReplayBuffer(capacity, n_envs=n_envs, alpha=alpha, max_bytes=budget, spill_dir=spill_dir, seed=0)

        budget = tight_budget(make, stacked(Play(game, n_envs, extras).step())) if spills else None
        buffer, reference, play = make(budget), Reference(capacity, n_envs), Play(game, n_envs, extras)
        for move, *arguments in [("play", 2, [None] * 3), *moves]:
            if move == "play":
                for endings in [[None] * 3] * (arguments[0] - 1) + [arguments[1]]:
                    rows = play.step(endings)
                    buffer.add(**stacked(rows))
                    reference.add(rows)
                    assert not spills or buffer.nbytes <= budget
            elif move == "sample":
                batch = buffer.sample(6, n_step=arguments[0], gamma=arguments[1])
                reference.check(batch, *arguments)
                if alpha:
                    buffer.update_priorities(batch.index, batch.index % 5 + 0.1)
            elif move == "sequences":
                check_sequences(buffer, reference, *arguments)
            elif move == "reload":
                buffer.save(file)
                store.codec = arguments[0]
                buffer = ReplayBuffer.load(file, spill_dir=spill_dir)
            elif move == "pickle":
                buffer = pickle.loads(pickle.dumps(buffer))
            elif move == "end":
                buffer.end_episodes()
                for row in reference.steps[-1]:
                    row["truncated"] |= not row["terminated"]
            else:
                with pytest.raises(TypeError, match="action is float32"):
                    buffer.add(**stacked(Play(game, n_envs, extras).step()) | {"action": np.zeros(n_envs, "f4")})
            assert len(buffer) == len(reference.indices)
        everything = buffer.get()
        assert everything.index.tolist() == list(reference.indices)
        reference.check(everything)


@pytest.mark.parametrize("game", GAMES)
@settings(REPEATABLE, max_examples=12)
@given(**RUNS)
def test_it_equals_a_plain_buffer(game, **choices):
    run(game, **choices)


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
@settings(REPEATABLE, max_examples=150)
@given(**RUNS)
def test_it_equals_a_plain_buffer_at_length(game, **choices):
    run(game, **choices)


EDITS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from([1, 2, 3, 5, 6, 30, 31, 32, 63, 400, 5000])), max_size=6)


@settings(REPEATABLE, max_examples=250)
@given(
    lead=st.sampled_from([1, 2, 4]),
    trail=st.sampled_from([1, 2, 3, 4]),
    lines=st.sampled_from([8, 64, 255, 256, 1026, 4200]),
    width=st.sampled_from([1, 3]),
    item_size=st.sampled_from([1, 2, 4, 8, 16]),
    colours=st.sampled_from([1, 3, 256]),
    steps=st.lists(EDITS, min_size=1, max_size=6),
)
def test_both_codecs_write_the_same_bytes_and_read_them_back(lead, trail, lines, width, item_size, colours, steps):
    tail = trail * width * item_size
    size = lead * lines * tail
    encoders = [codec.Encoder(1, 2, size, item_size, tail, lead, trail) for codec in (_c_codec, numpy_codec)]
    now = (noise(0, (1, size)) % np.uint16(colours)).astype(np.uint8)
    data, addresses, rows = b"", [], []
    for edits in steps:
        before, now = now, now.copy()
        for place, length in edits:
            now[0, int(place * size) :][:length] += 1
        written = np.zeros((2, 1), "<u8")
        records = [one.encode((before, now), 7 << 32 | len(data), written[k]) for k, one in enumerate(encoders)]
        assert records[0] == records[1] and written[0] == written[1]
        data += records[0]
        addresses.append(written[0, 0])
        rows.append([before[0], now[0]])
    for codec in _c_codec, numpy_codec:
        outputs = np.zeros((2, len(rows), size), np.uint8)
        codec.decode([Block(7, 0, len(data), data)], 7, np.array(addresses), tuple(outputs), size, item_size, tail)
        assert_same_bits(outputs.swapaxes(0, 1), np.array(rows))


@pytest.mark.parametrize("game", ["stack last", "float bytes", "waves", "vector"])
def test_the_c_decoder_survives_any_damaged_byte(game):
    """A checksum stops accidents first. This is for a file that has a good checksum and bad records."""
    buffer = Play(game).fill(ReplayBuffer(1000), 8)
    [block] = buffer._store.blocks.all()
    whole, refusals = buffer.get(), 0
    for offset in range(block.size):
        for change in 0x04, 0xFF:
            block.data[offset] ^= change
            try:
                buffer._store.read(4, np.arange(8))
            except (ValueError, numpy_codec.lz4.block.LZ4BlockError):
                refusals += 1
            block.data[offset] ^= change
    assert refusals > 20
    assert_same_bits(buffer.get().obs, whole.obs)
