"""A signal handler that saves, or raises, at any point of any call. The adapters' tests are beside their others."""

import copy
import functools
import hashlib
import pickle
import sys
import threading

import numpy as np
import pytest
from interrupts import interrupted_everywhere, with_handler
from replay_tools import Play, Reference, noise, stacked, tree_map

from caulk.rl import ReplayBuffer, _signals
from caulk.rl._buffer import spill, store
from caulk.rl._buffer.codec import numpy_codec


def state(buffer):
    """All that a program can see of it, now and in its next steps. That changes the buffer."""
    if not len(buffer):
        return "empty"
    digest = hashlib.sha256()
    for batch in buffer.get(), buffer.sample(16, n_step=3):
        tree_map(lambda array: digest.update(array.tobytes()), batch._asdict())
    return len(buffer), digest.hexdigest()


@functools.cache
def steps_of(game):
    play = Play(game, 2)
    return [stacked(play.step([("terminated", None, None)[step % 3], None])) for step in range(60)]


# The game, the steps before the call, and the options. A block has 16 steps.
BUFFERS = {
    "first step": ("dict", 0, {"alpha": 0.6}),
    "plain and full": ("tiny vector", 25, {}),
    "stacks": ("stack first", 25, {"alpha": 0.6}),
    "new block": ("dict", 32, {}),
    "dropped block": ("stack last", 35, {}),
    "spilling": ("noise stack", 33, {"max_bytes": 50_000}),
    "reset step": ("vector", 25, {"alpha": 0.6, "autoreset_mode": "NextStep"}),
}
CALLS = {
    "add": lambda buffer, step: buffer.add(**step),
    "update_priorities": lambda buffer, step: buffer.update_priorities(np.arange(20, 50), np.arange(30.0) * 9),
    "end_episodes": lambda buffer, step: buffer.end_episodes(),
    "clear": lambda buffer, step: buffer.clear(),
}
CASES = [
    *((name, "add") for name in BUFFERS),
    *(("reset step", call) for call in ("update_priorities", "end_episodes", "clear")),
]


class Case:
    def __init__(self, name, call, folder):
        game, self.count, options = BUFFERS[name]
        self.spill_dir = folder if "max_bytes" in options else None
        self.options = {"autoreset_mode": "Disabled", "spill_dir": self.spill_dir, **options}
        self.steps, self.method = steps_of(game), CALLS[call]

    def make(self):
        buffer = ReplayBuffer(40, n_envs=2, seed=0, **self.options)
        for step in self.steps[: self.count]:
            buffer.add(**step)
        return buffer

    def call(self, buffer):
        self.method(buffer, self.steps[self.count])
        return buffer

    def future(self, buffer):
        now = state(buffer)
        for step in self.steps[self.count + 1 : self.count + 4]:
            buffer.add(**step)
        return now, state(buffer)


pytestmark = pytest.mark.filterwarnings("ignore:This buffer has autoreset_mode")


@pytest.mark.parametrize(("name", "call"), CASES)
def test_a_checkpoint_from_inside_a_call_is_of_before_or_after_it(name, call, tmp_path):
    case, pickles = Case(name, call, tmp_path), set()
    before, after = case.future(case.make()), case.future(case.call(case.make()))
    buffer = case.make()
    with_handler(lambda: case.call(buffer), lambda place: pickles.add(pickle.dumps(buffer)))
    assert {case.future(pickle.loads(saved)) for saved in pickles} == {before, after}
    assert case.future(buffer) == after != before


def check_exceptions(case, every):
    expected = {case.future(case.make()), case.future(case.call(case.make()))}
    assert {case.future(buffer) for buffer in interrupted_everywhere(case.make, case.call, every=every)} == expected


@pytest.mark.integration
@pytest.mark.parametrize(("name", "call"), CASES)
def test_an_exception_at_any_line_leaves_it_as_before_or_after(name, call, tmp_path):
    check_exceptions(Case(name, call, tmp_path), "line")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "call"), CASES)
def test_an_exception_at_any_bytecode_leaves_it_as_before_or_after(name, call, tmp_path):
    check_exceptions(Case(name, call, tmp_path), "opcode")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain and full", "stacks", "new block"])
def test_an_exception_in_the_numpy_codec_leaves_it_as_before_or_after(name, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "codec", numpy_codec)
    check_exceptions(Case(name, "add", tmp_path), "line")


def test_the_spilling_case_spills_in_that_call(tmp_path):
    case = Case("spilling", "add", tmp_path)
    before, after = (
        [block.number for block in one._store.blocks.spilled] for one in (case.make(), case.call(case.make()))
    )
    assert before and after[-1] > before[-1]


@pytest.mark.parametrize("has_pread", [True, False])
@pytest.mark.parametrize("call", ["add", "sample", "save", "deepcopy"])
def test_a_save_can_interrupt_any_use_of_the_spill_file(call, has_pread, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    if not has_pread:
        monkeypatch.setattr(spill, "_read_at", spill._seeking(spill.os.read))
        monkeypatch.setattr(spill, "_write_at", spill._seeking(spill.os.write))
    case, file, files = Case("spilling", "add", tmp_path), tmp_path / "buffer", set()

    def load():
        return ReplayBuffer.load(file, spill_dir=tmp_path)

    def use(buffer):
        if call == "sample":
            return buffer.sample(8).obs.tobytes()
        if call == "save":
            buffer.save(file)
        return state(load() if call == "save" else case.call(buffer) if call == "add" else copy.deepcopy(buffer))

    def save(place):
        buffer.save(file)
        files.add(file.read_bytes())

    buffer = case.make()
    assert with_handler(lambda: use(buffer), save, every="line") == use(case.make())
    expected = {one.get().obs.tobytes() for one in (case.make(), buffer)}
    for content in files:
        file.write_bytes(content)
        assert load().get().obs.tobytes() in expected


def test_a_handler_can_end_the_episodes_and_sample_before_it_saves(tmp_path):
    case = Case("stacks", "add", tmp_path)
    buffer, twin = case.make(), case.call(case.make())

    def handler(place):
        buffer.end_episodes()
        batch = buffer.sample(4)
        assert (batch.next_obs == twin.get(batch.index.clip(12)).next_obs)[batch.index >= 12].all()
        assert pickle.loads(pickle.dumps(buffer)).get().truncated[-1]

    with_handler(lambda: case.call(buffer), handler, every="line")
    assert (buffer.get().obs == twin.get().obs).all()


@pytest.mark.parametrize("codec", [store.codec, numpy_codec], ids=["c", "numpy"])
def test_a_handler_that_adds_inside_add_succeeds_or_is_refused(codec, monkeypatch):
    monkeypatch.setattr(store, "codec", codec)
    buffer, added, refused = ReplayBuffer(10_000), [], []

    def add(number):
        buffer.add(noise(number, (400,)), number, 0.0, noise(number + 1, (400,)), False)
        added.append(number)

    def handler(place):
        try:
            add(place + 2)
        except RuntimeError as error:
            refused.append(str(error))

    add(0)
    with_handler(lambda: add(1), handler)
    held = buffer.get()
    assert sorted(held.action) == sorted(added) and all("It can save the buffer" in error for error in refused)
    assert refused or codec is not numpy_codec  # the C adds a routine step in one call, which nothing interrupts
    assert all((obs == noise(int(number), (400,))).all() for obs, number in zip(held.obs, held.action, strict=True))


def test_a_pickle_is_of_one_moment_whatever_happens_while_it_is_written(tmp_path):
    buffer = ReplayBuffer(400, alpha=0.6, max_bytes=100_000, spill_dir=tmp_path, seed=0)
    play, pieces = Play("noise stack"), []
    expected = state(copy.deepcopy(play.fill(buffer, 500)))

    class File:
        def write(self, data):
            pieces.append(bytes(data))
            trainer = threading.Thread(target=train)
            trainer.start()
            trainer.join()

    def train():
        buffer.update_priorities(play.fill(buffer, 450).sample(9).index, np.arange(9.0))

    pickle.dump(buffer, File())
    assert len(pieces) > 2 and state(pickle.loads(b"".join(pieces))) == expected


@pytest.mark.parametrize("patience", [0, 60])
def test_a_thread_can_save_and_copy_while_another_adds(patience, tmp_path, monkeypatch):
    monkeypatch.setattr(_signals, "_PATIENCE", patience)
    buffer, play, reference = ReplayBuffer(64, n_envs=2), Play("large picture", 2), Reference(2000, 2)
    steps = [play.step() for _ in range(400)]
    for rows in steps:
        reference.add(rows)
    buffer.add(**stacked(steps[0]))
    adding = threading.Thread(target=lambda: [buffer.add(**stacked(rows)) for rows in steps[1:]])
    adding.start()
    for _ in range(10):
        buffer.save(tmp_path / "buffer")
        reference.check(ReplayBuffer.load(tmp_path / "buffer").get())
        reference.check(copy.deepcopy(buffer).get())
    adding.join()


@pytest.mark.parametrize("name", ["spilling", "reset step"])
def test_a_handler_can_wait_for_a_thread_that_saves(name, tmp_path, monkeypatch):
    monkeypatch.setattr(_signals, "_PATIENCE", 0)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    case, copies = Case(name, "add", tmp_path), []

    def save():
        buffer.save(tmp_path / "buffer")
        copies.extend([ReplayBuffer.load(tmp_path / "buffer", spill_dir=case.spill_dir), copy.deepcopy(buffer)])

    def handler(place):
        if place % 4 == 0:
            (saver := threading.Thread(target=save, daemon=True)).start()
            saver.join(60)
            assert not saver.is_alive()

    buffer = case.make()
    with_handler(lambda: case.call(buffer), handler, every="line")
    assert copies and set(map(state, copies)) <= {state(case.make()), state(buffer)}


def test_an_alarms_timeout_error_is_not_taken_for_a_full_disk(tmp_path, monkeypatch):
    def alarm(*arguments):
        raise TimeoutError("too slow")

    for name in "os.fsync", "shutil.copymode":
        with monkeypatch.context() as patch, pytest.raises(TimeoutError, match="^too slow$"):
            patch.setattr(name, alarm)
            ReplayBuffer(3).save(tmp_path / "buffer")


@pytest.mark.skipif(sys.platform == "win32", reason="has no interval timer")
def test_real_signals_that_save_and_raise(project):
    script = """
        import pickle
        import signal
        import numpy as np
        from caulk.rl import ReplayBuffer

        def check(buffer):
            held = buffer.get()
            for column in held.obs[:, 0], held.next_obs[:, -1] - 1, held.reward, held.index:
                assert (column == held.action).all()

        def handler(number, frame):
            saved.append(pickle.dumps(buffer))
            raise KeyboardInterrupt

        def add(step):
            buffer.add(np.full(17, float(step)), step, step, np.full(17, step + 1.0), False)

        buffer, saved = ReplayBuffer(16), []
        add(0)
        signal.signal(signal.SIGALRM, handler)
        while len(saved) < 500:
            step = int(buffer.get().index[-1])
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005)
                while True:
                    add(step := step + 1)
            except KeyboardInterrupt:
                check(buffer)
                check(pickle.loads(saved[-1]))
    """
    done = project.python(project.write(script))
    assert done.returncode == 0, done.stderr
