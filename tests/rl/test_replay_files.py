"""Checkpoints, and a disk that fills."""

import json
import os
import pickle
import shutil
import struct
import sys
import zlib

import pytest
from paths import RELEASED_RL, SUPPORT
from replay_tools import Play, Reference, assert_same_batch

from caulk.rl import BudgetError, CheckpointError, ReplayBuffer
from caulk.rl._buffer import store
from caulk.rl._buffer.codec import numpy_codec

KEPT = RELEASED_RL
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or sets a limit")


@pytest.fixture
def saved(tmp_path):
    Play("dict").fill(ReplayBuffer(6, seed=0), 9).save(tmp_path / "buffer")
    return tmp_path / "buffer"


@pytest.fixture
def project(project):
    shutil.copy(SUPPORT / "replay_tools.py", project.folder)
    return project


class EveryRecord:
    """Plays games that between them make every kind of record. Format 1 was saved from 70 steps of it."""

    def __init__(self):
        self.plays = {
            game: Play(game, 2) for game in ("float bytes", "stacks on both axes", "large picture", "waves", "dict")
        }
        self.plays["vector"] = Play("vector", 2, extras=True)

    def step(self):
        steps = {game: play.step() for game, play in self.plays.items()}
        return [
            {**row, **{name: {game: steps[game][env][name] for game in steps} for name in ("obs", "next_obs")}}
            for env, row in enumerate(steps["vector"])
        ]

    fill = Play.fill


@pytest.mark.parametrize("codec", [store.codec, numpy_codec], ids=["c", "numpy"])
@pytest.mark.parametrize("name", ["format-1.caulk", "format-1.pickle"])
def test_a_checkpoint_of_format_1_opens_whole(name, codec, monkeypatch):
    monkeypatch.setattr(store, "codec", codec)
    buffer = ReplayBuffer.load(KEPT / name) if name.endswith("caulk") else pickle.loads((KEPT / name).read_bytes())
    play, reference = EveryRecord(), Reference(40, 2)
    for _ in range(70):
        reference.add(play.step())
    assert buffer.get().index.tolist() == list(range(100, 140))
    reference.check(buffer.get())
    assert set(buffer.sample(500).index) == set(range(100, 140, 2))  # the others were given priority 0
    reference.check(play.fill(buffer, 5, reference).get())


def test_a_loaded_buffer_goes_on_as_the_saved_one_does(tmp_path):
    plays = Play("stack last", 2), Play("stack last", 2)
    buffer = plays[0].fill(ReplayBuffer(100, n_envs=2, alpha=0.6), 70)
    plays[1].fill(ReplayBuffer(1, n_envs=2), 70)
    buffer.update_priorities(buffer.sample(20).index, range(20))
    buffer.save(tmp_path / "new" / "buffer")
    pair = buffer, ReplayBuffer.load(tmp_path / "new" / "buffer")
    assert_same_batch(*(play.fill(one, 9).sample(64, n_step=3) for play, one in zip(plays, pair, strict=True)))


def test_an_empty_buffer_can_be_saved(tmp_path):
    ReplayBuffer(7).save(tmp_path / "buffer")
    assert len(Play("vector").fill(ReplayBuffer.load(tmp_path / "buffer"), 9)) == 7


def test_a_file_that_is_cut_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for length in {*range(40), *range(0, len(whole), 17), len(whole) - 1}:
        saved.write_bytes(whole[:length])
        with pytest.raises(CheckpointError, match="buffer is cut short.*Load an earlier checkpoint"):
            ReplayBuffer.load(saved)


def test_a_file_that_is_changed_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for place in {*range(40), *range(0, len(whole), 17), len(whole) - 1}:
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(CheckpointError):
            ReplayBuffer.load(saved)
    saved.write_bytes(whole + b"\0")
    with pytest.raises(CheckpointError, match="has bytes after its end"):
        ReplayBuffer.load(saved)


@pytest.mark.parametrize("content", [b"hi", b"\x89PNG\r\n" * 50, pickle.dumps([1, 2])])
def test_a_foreign_file_is_refused(saved, content):
    saved.write_bytes(content)
    with pytest.raises(CheckpointError, match="is not a checkpoint of a caulk replay buffer"):
        ReplayBuffer.load(saved)


@pytest.mark.parametrize(
    ("version", "change", "message"),
    [
        (3, lambda header: None, "has format 3, and this caulk reads 2. Upgrade caulk"),
        (1, lambda header: header.update(kind="TorchRLStorage"), "saved by caulk.rl.TorchRLStorage"),
        (1, lambda header: header["fields"][-1].update(dtype="|O"), "is damaged"),
        (1, lambda header: header.pop("rows"), "is damaged"),
        (1, lambda header: header.update(rows=10**15, steps=10**15), "is cut short"),
    ],
)
def test_a_header_is_not_taken_on_trust(saved, version, change, message):
    whole = saved.read_bytes()
    end = 28 + struct.unpack_from("<I", whole, 20)[0]
    change(header := json.loads(whole[28:end]))
    text = json.dumps(header).encode()
    saved.write_bytes(whole[:16] + struct.pack("<III", version, len(text), zlib.crc32(text)) + text + whole[end:])
    with pytest.raises(CheckpointError, match=message):
        ReplayBuffer.load(saved)


def test_saving_keeps_a_link_and_the_files_mode_and_refuses_a_folder(saved):
    link = saved.with_name("link")
    link.symlink_to(saved)
    saved.chmod(0o600)
    buffer = Play("vector").fill(ReplayBuffer(3), 2)
    buffer.save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600 and len(ReplayBuffer.load(saved)) == 2
    with pytest.raises(OSError, match="is not a regular file"):
        buffer.save(saved.parent)
    assert sorted(os.listdir(saved.parent)) == ["buffer", "link"]


def test_the_budget_comes_with_the_checkpoint_and_can_be_changed(tmp_path):
    reference, file = Reference(400), tmp_path / "buffer"
    Play("noise stack").fill(ReplayBuffer(400, max_bytes=100_000, spill_dir=tmp_path), 500, reference).save(file)
    with pytest.raises(BudgetError, match="for what it holds already, and max_bytes is 100,000") as refusal:
        ReplayBuffer.load(file)
    reference.check(ReplayBuffer.load(file, max_bytes=refusal.value.needed).get())
    small = ReplayBuffer.load(file, max_bytes=40_000, spill_dir=tmp_path)
    reference.check(small.get())
    assert small.nbytes <= 40_000


@linux
def test_a_full_disk_loses_nothing(project):
    script = """
        import os
        import resource
        from replay_tools import Play, Reference
        from caulk.rl import ReplayBuffer

        def allow(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))

        play, reference = Play("noise stack"), Reference(1000)
        buffer = play.fill(ReplayBuffer(1000, max_bytes=120_000, spill_dir="out"), 10, reference)
        buffer.save("out/buffer")
        allow(50_000)
        for attempt in lambda: play.fill(buffer, 900, reference), lambda: buffer.save("out/buffer"):
            try:
                attempt()
            except OSError as error:
                print(error)
        reference.check(buffer.get())
        allow(10_000_000)
        reference.check(play.fill(buffer, 300, reference).get())
        print(len(ReplayBuffer.load("out/buffer")), os.listdir("out"))
    """
    done = project.python(project.write(script))
    assert done.returncode == 0, done.stderr
    spill, save, left = done.stdout.splitlines()
    assert "cannot spill to" in spill and "Nothing stored was lost" in spill
    assert "was not saved to" in save and "Any earlier checkpoint is as it was" in save
    assert left == "10 ['buffer']"


@linux
def test_a_kill_while_saving_leaves_the_earlier_checkpoint(project):
    script = """
        import resource
        import signal
        from replay_tools import Play
        from caulk.rl import ReplayBuffer

        play = Play("noise stack")
        buffer = play.fill(ReplayBuffer(1000), 10)
        buffer.save("buffer")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        play.fill(buffer, 500).save("buffer")
    """
    assert project.python(project.write(script)).returncode < 0
    assert len(ReplayBuffer.load(project.folder / "buffer")) == 10


MEASURED = """
import pickle
import sys
import numpy as np
from caulk.rl import ReplayBuffer

def status(name):
    return 1024 * int(next(line for line in open("/proc/self/status") if line.startswith(name)).split()[1])

random = np.random.default_rng(0)
frames = random.integers(0, 256, (101, 100, 200), np.uint8)
budget = {"max_bytes": 30_000_000, "spill_dir": "."} if "spill" in sys.argv else {}
start = status("VmRSS")
if "save" in sys.argv:
    buffer = ReplayBuffer(4000, **budget)
    for time in range(5000):
        buffer.add(frames[time % 100], 0, 0.0, frames[time % 100 + 1], False)
    buffer.save("buffer")
    with open("pickled", "wb") as file:
        pickle.dump(buffer, file, pickle.HIGHEST_PROTOCOL)
else:
    buffer = pickle.load(open("pickled", "rb")) if "unpickle" in sys.argv else ReplayBuffer.load("buffer", **budget)
for index in range(1000, 5000, 3):
    assert (buffer.get(index).obs == frames[index % 100]).all()
print(status("VmHWM") - start, buffer.nbytes)
"""


@linux
@pytest.mark.parametrize("spill", ["", "spill"])
def test_the_kernel_sees_no_second_copy_in_saving_or_loading(project, spill):
    for job in "save", "load", "unpickle":
        done = project.python(project.write(MEASURED), job, spill)
        assert done.returncode == 0, done.stderr
        peak, nbytes = map(int, done.stdout.split())
        assert nbytes <= 30e6 if spill else nbytes > 80e6
        assert 0.9 * nbytes < peak < (33e6 if spill else 1.1 * nbytes), job
