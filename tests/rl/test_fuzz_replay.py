"""Replay files that are damaged behind right checksums, as a faulty or a hostile writer would leave them."""

import json
import random
import struct
import zlib

import pytest
from fuzzing import mutated, scrambled
from paths import RELEASED_RL

from caulk.rl import BudgetError, CheckpointError, ReplayBuffer
from caulk.rl._buffer import store
from caulk.rl._buffer.codec import numpy_codec

CHECKPOINT = RELEASED_RL / "format-1.caulk"
WHOLE = CHECKPOINT.read_bytes()
END = 28 + struct.unpack_from("<I", WHOLE, 20)[0]
HEADER, BODY = json.loads(WHOLE[28:END]), WHOLE[END:-4]


def outcome_of(file, header, body=BODY):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    start = WHOLE[:16] + struct.pack("<III", 1, len(text), zlib.crc32(text))
    file.write_bytes(start + text + body + struct.pack("<I", zlib.crc32(body)))
    try:
        buffer = ReplayBuffer.load(file)
    except (CheckpointError, BudgetError, MemoryError):  # a capacity may be true, and too large for this machine
        return "refused"
    try:
        buffer.get(), buffer.sample(8)
    except ValueError as error:
        assert "is damaged" in str(error) or "Every priority is 0" in str(error) or not len(buffer)
        return "found damaged"
    return "read"


@pytest.mark.parametrize("trials", [150, pytest.param(6000, marks=pytest.mark.slow)])
def test_a_changed_header_is_refused_or_read(tmp_path, trials):
    outcomes, errors = set(), {}
    for seed in range(trials):
        try:
            outcomes.add(outcome_of(tmp_path / "buffer", mutated(HEADER, random.Random(seed))))
        except Exception as error:
            errors.setdefault(repr(error)[:70], seed)
    assert not errors and {"refused", "read"} <= outcomes, errors


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("codec", [store.codec, numpy_codec], ids=["c", "numpy"])
@pytest.mark.parametrize("trials", [15, pytest.param(400, marks=pytest.mark.slow)])
def test_changed_records_are_read_or_found_damaged(tmp_path, monkeypatch, codec, trials):
    monkeypatch.setattr(store, "codec", codec)
    outcomes, errors = set(), {}
    for seed in range(trials):
        chance, body = random.Random(seed), BODY
        for _ in range(1 + seed % 3):
            body = scrambled(body, chance)
        try:
            outcomes.add(outcome_of(tmp_path / "buffer", HEADER, body))
        except Exception as error:
            errors.setdefault(repr(error)[:70], seed)
    assert not errors and {"found damaged", "read"} <= outcomes, errors


def test_a_header_that_is_nested_without_end_is_refused(tmp_path):
    assert outcome_of(tmp_path / "buffer", b"[" * 100_000) == "refused"


@pytest.mark.parametrize("codec", [store.codec, numpy_codec], ids=["c", "numpy"])
def test_a_row_of_no_planes_is_found_damaged(monkeypatch, codec):
    monkeypatch.setattr(store, "codec", codec)
    buffer = ReplayBuffer.load(CHECKPOINT)
    for block in buffer._store.blocks.all():
        block.data[: block.size] = bytes(block.size)
    with pytest.raises(ValueError, match="is damaged"):
        buffer.get()
