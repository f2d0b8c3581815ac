"""What the replay buffer promises, one promise at a time. test_replay_properties.py compares it with a plain buffer."""

import copy
import gc
import os
import threading
import weakref

import numpy as np
import pytest
from replay_tools import GAMES, Play, Reference, assert_same_batch, assert_same_bits, noise, picture, stacked

import caulk.rl
from caulk.rl import BudgetError, ReplayBuffer
from caulk.rl._buffer import store
from caulk.rl._buffer.codec import numpy_codec


@pytest.fixture(params=["c", "numpy"])
def codec(request, monkeypatch):
    assert store.codec is not numpy_codec, "the C codec is not built"
    if request.param == "numpy":
        monkeypatch.setattr(store, "codec", numpy_codec)


def bytes_a_transition(buffer, play, steps=400):
    play.fill(buffer, 50)
    before = buffer.nbytes
    return (play.fill(buffer, steps).nbytes - before) / steps


def numbered(count, capacity=None, **options):
    buffer = ReplayBuffer(capacity or count, seed=0, **options)
    for step in range(count):
        buffer.add(step, 0, 1.0, step + 1, False)
    return buffer


def test_it_loads_no_framework_and_nothing_else_of_caulk(project):
    script = """
        import sys
        import caulk.rl
        assert "numpy" not in sys.modules
        sys.modules["caulk.rl._c_codec"] = None
        import numpy as np
        buffer = caulk.rl.ReplayBuffer(10, output="torch")
        buffer.add(np.arange(500), 0, 0.0, np.arange(500), False)
        buffer.save("buffer")
        assert (caulk.rl.ReplayBuffer.load("buffer").sample(1).obs == np.arange(500)).all()
        print([name for name in sys.modules if name.startswith(("caulk.", "torch", "jax")) and ".rl" not in name])
        sys.modules["stable_baselines3"] = None
        caulk.rl.SB3ReplayBuffer
    """
    done = project.python(project.write(script))
    assert done.stdout == "[]\n", done.stderr
    assert done.stderr.endswith("pip install stable-baselines3\n")
    assert dir(caulk.rl) == sorted(caulk.rl.__all__)


STACKS = {
    "first": lambda frames: np.stack(frames),
    "last": lambda frames: np.stack(frames, -1),
    "side by side": lambda frames: np.concatenate(frames, -1),
    "one above the other": lambda frames: np.concatenate(frames),
    "newest first": lambda frames: np.stack(frames[::-1]),
    "colour first": lambda frames: np.stack(frames).reshape(4, 32, 16, 3),
    "colour last": lambda frames: np.concatenate([frame.reshape(32, 16, 3) for frame in frames], -1),
    "flat": lambda frames: np.ravel(frames),
    "of stacks": lambda frames: np.stack([frames[:3], frames[1:]]),
    "on both axes": lambda frames: np.stack([np.stack(frames[:3], -1), np.stack(frames[1:], -1)]),
    "floats": lambda frames: np.stack(frames).astype(np.float32),
    "floats from 0 to 1": lambda frames: np.stack(frames, -1) / np.float32(255),
    "centred doubles": lambda frames: np.stack(frames) / 127.5 - 1,
    "none": lambda frames: frames[-1],
}


@pytest.mark.parametrize("stack", STACKS)
def test_a_frame_is_stored_once_however_it_is_stacked(stack, codec):
    """Noise does not compress, so only finding the repeats can bring a transition down to one frame."""
    frames = [noise(time, (32, 48)) for time in range(205)]
    observations = [STACKS[stack](frames[time : time + 4]) for time in range(201)]
    buffer = ReplayBuffer(100_000)
    for time in range(200):
        buffer.add(observations[time], 0, 0.0, observations[time + 1], False)
        if time == 19:
            before = buffer.nbytes
    assert (buffer.nbytes - before) / 180 < 1.1 * frames[0].size
    assert_same_bits(buffer.get().next_obs, np.stack(observations[1:]))


def test_frames_that_change_little_take_little(codec):
    assert bytes_a_transition(ReplayBuffer(100_000), Play("large picture")) < GAMES["large picture"](0, 0).nbytes / 50


def test_a_vector_is_stored_once():
    assert bytes_a_transition(ReplayBuffer(100_000), Play("vector")) < 1.5 * 17 * 8


def test_data_with_no_repeats_is_returned_exactly(codec):
    buffer, arrays = ReplayBuffer(30), noise(0, (50, 2, 4, 16, 16), np.float32)
    for obs, next_obs in arrays:
        buffer.add(obs, 0, 0.0, next_obs, False)
    assert_same_bits(np.stack([buffer.get().obs, buffer.get().next_obs], 1), arrays[20:])


def test_values_that_are_equal_but_not_the_same_are_kept_apart(codec):
    nans = np.array([0x7FC00000, 0x7FC00001, 0xFFC00000], np.uint32).view(np.float32)
    arrays = np.repeat(np.array([0.0, -0.0, *nans, 1, np.nextafter(np.float32(1), 2)], np.float32)[:, None], 600, 1)
    buffer = ReplayBuffer(100)
    for obs, next_obs in zip(arrays, arrays[1:], strict=False):
        buffer.add(obs, 0, 0.0, next_obs, False)
    assert_same_bits(buffer.get().next_obs, arrays[1:])


DTYPES = [
    "?",
    "i1",
    "u2",
    ">i4",
    "u8",
    "f2",
    "g",
    "c16",
    "M8[s]",
    "S3",
    "U2",
    [("x", "f4", (2,)), ("y", [("z", "u1")])],
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (2,), (4, 90)], ids=str)
def test_any_dtype_and_shape(dtype, shape, codec, tmp_path):
    arrays = (noise(0, (9, *shape)) % 100).astype(dtype)
    buffer = ReplayBuffer(8)
    for time in range(8):
        buffer.add(arrays[time, ...], arrays[time, ...], 0, arrays[time + 1, ...], False)
    buffer.save(tmp_path / "buffer")
    batch = ReplayBuffer.load(tmp_path / "buffer").get()
    assert batch.next_obs.dtype == arrays.dtype
    assert np.array_equal(batch.action, arrays[:-1]) and np.array_equal(batch.next_obs, arrays[1:])


def test_rewards_have_the_dtype_that_is_asked_for():
    buffer = ReplayBuffer(5, reward_dtype=np.float64)
    for reward in 1, 0.1, np.float32(2):
        buffer.add(0, 0, reward, 0, False)
    assert buffer.get().reward.tolist() == [1, 0.1, 2]


def test_it_copies_what_it_is_given_and_what_it_gives(codec):
    base = noise(0, (100, 24, 24))
    alive, original = weakref.ref(base), base.copy()
    buffer = ReplayBuffer(10)
    buffer.add(base[:4], base[5, 0, :2], 0.0, base[1:5], False)
    base[:] = 0
    del base
    assert alive() is None
    batch = buffer.get()
    batch.obs[:] = batch.action[:] = 0
    assert_same_bits(buffer.get().obs[0], original[:4])
    assert_same_bits(buffer.get().action[0], original[5, 0, :2])


def test_it_makes_few_objects_and_no_cycles(tmp_path):
    frames = [np.stack([picture(time + k) for k in range(4)]) for time in range(101)]
    gc.collect()
    gc.disable()
    try:
        buffer = ReplayBuffer(20_000, alpha=0.5, max_bytes=10**8, spill_dir=tmp_path)
        objects = len(gc.get_objects())
        for time in range(30_000):
            buffer.add(frames[time % 100], 0, 0.0, frames[time % 100 + 1], False)
        assert len(gc.get_objects()) - objects < 200
        buffer.save(tmp_path / "buffer")
        stores = [weakref.ref(one._store) for one in (buffer, ReplayBuffer.load(tmp_path / "buffer"))]
        del buffer
        assert [reference() for reference in stores] == [None, None]
    finally:
        gc.enable()


def test_memory_is_flat_once_it_is_full():
    buffer, play = ReplayBuffer(300), Play("noise stack")
    sizes = [play.fill(buffer, 300).nbytes for _ in range(5)]
    assert max(sizes) < 1.15 * sizes[0]
    buffer.clear()
    assert len(buffer) == buffer.nbytes == 0
    assert len(Play("vector").fill(buffer, 3)) == 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"obs": {"pixels": np.zeros((24, 24, 4), "u1")}}, ValueError, r"next_obs\['body'\]\['joints'\] is new"),
        ({"next_obs": np.zeros(3)}, ValueError, r"next_obs\['pixels'\] is missing"),
        ({"action": np.zeros(2, "i8")}, ValueError, r"action has shape \(2,\), and this buffer takes \(\)"),
        ({"action": np.int32(1)}, TypeError, "action is int32, and this buffer takes int64"),
        ({"action": 0.5}, TypeError, "action is float64"),
        ({"action": None}, TypeError, "action is object"),
        ({"action": [1, [2]]}, TypeError, "action is not an array"),
        ({"reward": [1.0, 2.0]}, ValueError, "give the buffer n_envs"),
        ({"reward": "1"}, TypeError, "reward must be a real number"),
        ({"terminated": 0.3}, ValueError, "check the order of the arguments"),
        ({"truncated": {}}, TypeError, "truncated must be a real number"),
        ({"extras": None}, ValueError, r"extras\['state'\] is missing"),
        ({"extras": [1]}, TypeError, "extras must be a dict"),
        ({"extras": {1: 1}}, TypeError, "use strings as keys"),
    ],
)
def test_a_wrong_transition_is_refused_and_changes_nothing(change, error, message):
    play, reference = Play("dict", extras=True), Reference(5)
    buffer = play.fill(ReplayBuffer(5), 7, reference)
    with pytest.raises(error, match=message):
        buffer.add(**Play("dict", extras=True).step()[0] | change)
    reference.check(buffer.get())
    reference.check(play.fill(buffer, 2, reference).get())


def test_a_refused_first_transition_sets_nothing():
    buffer = ReplayBuffer(4, n_envs=2)
    with pytest.raises(ValueError, match="with n_envs=2, that axis comes first"):
        buffer.add(np.zeros(3), [0, 0], [0, 0], np.zeros(3), False)
    with pytest.raises(TypeError, match="next_obs is float32"):
        buffer.add(np.zeros(2), [0, 0], [0, 0], np.zeros(2, "f4"), False)
    with pytest.raises(TypeError, match="holds Python objects"):
        buffer.add([None, None], [0, 0], [0, 0], [None, None], False)
    assert len(Play("vector", 2).fill(buffer, 1)) == 2


def test_python_numbers_are_taken_if_they_fit_exactly():
    buffer = ReplayBuffer(4)
    buffer.add(np.float32(0), np.uint8(0), 0, np.float32(0), False)
    buffer.add(0.5, 255, 0, float("nan"), 1)
    for obs, action in (0.1, 0), (0.5, 256), (0.5, -1):
        with pytest.raises(TypeError, match="convert one of the two"):
            buffer.add(obs, action, 0, obs, False)
    assert buffer.get().action.tolist() == [0, 255]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ReplayBuffer(0), "capacity must be at least 1"),
        (lambda: ReplayBuffer(2.5), "capacity must be a whole number"),
        (lambda: ReplayBuffer(9, n_envs=0), "n_envs must be at least 1"),
        (lambda: ReplayBuffer(9, alpha=-1), "alpha must be 0 or more"),
        (lambda: ReplayBuffer(9, max_bytes="lots"), "max_bytes must be a number of bytes, or a size"),
        (lambda: ReplayBuffer(9, spill_dir="."), "give max_bytes too"),
        (lambda: ReplayBuffer(9, output="tensorflow"), "output must be"),
        (lambda: ReplayBuffer(9, device="cuda"), "give output='torch'"),
        (lambda: ReplayBuffer(9, reward_dtype=int), "must be a float type"),
        (lambda: ReplayBuffer(1e6).sample(1), "is empty"),
        (lambda: ReplayBuffer(9).get(), "is empty"),
        (lambda: numbered(3).sample(0), "batch_size must be at least 1"),
        (lambda: numbered(3).sample(1, n_step=0), "n_step must be at least 1"),
        (lambda: numbered(3).sample(1, gamma=1.5), "gamma must be from 0 to 1"),
        (lambda: numbered(3).sample(1, beta=2), "beta must be from 0 to 1"),
        (lambda: numbered(3).sample_sequences(1, 4), "too few for a sequence of 4"),
        (lambda: numbered(5, 3).get([1]), "holds the indices from 2 to 4"),
        (lambda: numbered(3).get([0.5]), "must be whole numbers"),
        (lambda: numbered(3).update_priorities([0], [1]), "make it with alpha"),
        (lambda: numbered(3, alpha=1).update_priorities([0, 1], [1]), "pass one for each"),
        (lambda: numbered(3, alpha=1).update_priorities([0], [-1]), r"pass abs\(td_error\)"),
        (lambda: numbered(3, alpha=0).update_priorities([0], [np.nan]), "must be finite"),
        (lambda: numbered(3, alpha=1).update_priorities([3], [1]), "never had"),
        (lambda: copy.copy(numbered(3)), "use copy.deepcopy"),
    ],
)
def test_a_mistake_is_told_with_its_remedy(call, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call()


def test_uniform_sampling_is_uniform_and_leaves_the_global_generator_alone():
    state = np.random.get_state()[1].copy()
    counts = np.bincount(numbered(25, 10).sample(20_000).obs)
    assert not counts[:15].any() and np.abs(counts[15:] - 2000).max() < 200
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize("capacity", [1, 31, 33, 1100, 9000])
def test_priorities_set_the_chances_and_the_weights(capacity):
    buffer = numbered(capacity + 7, capacity, alpha=0.5)
    index = buffer.get().index
    priorities = (index % 4) ** 2 if capacity > 1 else np.array([4])
    buffer.update_priorities(index, priorities)
    batch = buffer.sample(30_000, beta=0.7)
    assert (batch.obs == batch.index).all()
    powers = np.sqrt(priorities)
    for group in np.array_split(np.arange(capacity), 3) + [np.flatnonzero(powers == power) for power in range(4)]:
        assert np.isin(batch.index, index[group]).mean() == pytest.approx(powers[group].sum() / powers.sum(), abs=0.01)
    weights = powers[batch.index - index[0]] ** -0.7
    np.testing.assert_allclose(batch.weight, weights / weights.max(), rtol=1e-6)


def test_a_new_transition_has_the_highest_priority_and_a_late_update_does_not_reach_it():
    buffer = numbered(4, alpha=1)
    buffer.update_priorities([0, 1, 2, 3], [0, 0, 0, 9])
    assert set(buffer.sample(100).index) == {3}
    buffer.add(4, 0, 0.0, 5, False)
    buffer.update_priorities([0], [0])
    assert (buffer.sample(10_000).index == 4).mean() == pytest.approx(0.5, abs=0.02)
    buffer.update_priorities([3, 4], [0, 0])
    with pytest.raises(ValueError, match="Every priority is 0"):
        buffer.sample(1)


def test_the_one_episode_that_is_long_enough_is_found():
    buffer = ReplayBuffer(5000, seed=0)
    for step in range(5000):
        buffer.add(step, 0, 0.0, step + 1, not 3000 <= step < 3009)
    assert set(buffer.sample_sequences(50, 9, cross_episodes=False).obs[:, 0]) == {3000, 3001}


def test_a_budget_that_cannot_hold_the_small_columns_is_refused_at_once():
    with pytest.raises(BudgetError, match="1,000,000 transitions needs 7,000,000 bytes for actions, rewards"):
        ReplayBuffer(1_000_000, max_bytes=1_000_000)


def test_a_budget_that_will_not_do_raises_early_with_one_that_will():
    play, reference, buffer = Play("noise stack"), Reference(5000), ReplayBuffer(5000, max_bytes=1_200_000)
    with pytest.raises(BudgetError, match="Raise max_bytes, give spill_dir a folder or lower") as refusal:
        play.fill(buffer, 5000, reference)
    assert len(buffer) < 600 and buffer.capacity == 5000
    reference.check(buffer.get())
    needed = refusal.value.needed
    assert f"{needed:,}" in str(refusal.value)
    assert 0.75 * needed < Play("noise stack").fill(ReplayBuffer(5000, max_bytes=needed), 6000).nbytes <= needed


def test_the_budget_holds_when_frames_get_harder_later(codec):
    buffer, blank = ReplayBuffer(200, max_bytes=150_000), np.zeros((40, 40), np.uint8)
    for _ in range(250):
        buffer.add(blank, 0, 0.0, blank, False)
    with pytest.raises(BudgetError):
        for added in range(200):
            buffer.add(noise(added, (40, 40)), 0, 0.0, noise(added + 1, (40, 40)), False)
            assert buffer.nbytes <= 150_000
    assert len(buffer) == 200 and buffer.nbytes > 140_000
    assert_same_bits(buffer.get().next_obs[-1], noise(added, (40, 40)))


def test_old_blocks_spill_and_the_file_stops_growing(codec, tmp_path):
    buffer = ReplayBuffer(400, n_envs=2, max_bytes=100_000, spill_dir=tmp_path / "new")
    play, reference, sizes = Play("noise stack", 2), Reference(400, 2), []
    for _ in range(900):
        assert play.fill(buffer, 1, reference).nbytes <= 100_000
        sizes.append(os.fstat(buffer._store.blocks.file._file.fileno()).st_size)
    reference.check(buffer.get())
    assert 200_000 < sizes[-1] < 1.3 * sizes[250]
    assert not list((tmp_path / "new").iterdir())


def test_a_spill_folder_that_cannot_be_used_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot spill to .*choose another spill_dir"):
        ReplayBuffer(10, max_bytes=10**6, spill_dir=tmp_path / "file")


def test_a_forked_child_cannot_harm_its_parents_buffer(project):
    script = """
        import os
        import numpy as np
        from caulk.rl import ReplayBuffer

        frames = np.random.default_rng(0).integers(0, 256, (202, 40, 40), np.uint8)
        plain, spilling = ReplayBuffer(1000), ReplayBuffer(1000, max_bytes=100_000, spill_dir=".")
        for time in range(200):
            for buffer in plain, spilling:
                buffer.add(frames[time], 0, 0.0, frames[time + 1], False)
        wait, go = os.pipe()
        if not os.fork():
            os.read(wait, 1)
            plain.add(frames[0], 0, 0.0, frames[1], False)
            try:
                spilling.get()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        plain.add(frames[200], 0, 0.0, frames[201], False)
        os.write(go, b"!")
        os.wait()
        print((plain.get().next_obs == frames[1:]).all(), (spilling.get().obs == frames[:200]).all())
    """
    done = project.python(project.write(script))
    assert "the parent process is still using" in done.stdout and done.stdout.endswith("True True\n"), done.stderr


def test_ctrl_c_while_a_row_is_written_leaves_it_whole():
    class Interrupted(np.ndarray):
        times = 1

        def __setitem__(self, index, value):
            if Interrupted.times:
                Interrupted.times = 0
                raise KeyboardInterrupt
            super().__setitem__(index, value)

    play, reference = Play("stack first"), Reference(4)
    buffer = play.fill(ReplayBuffer(4), 6, reference)
    columns = buffer._store.columns[-1]
    columns[0] = columns[0].view(Interrupted)
    reference.add(rows := play.step())
    with pytest.raises(KeyboardInterrupt):
        buffer.add(**rows[0])
    reference.check(buffer.get())


def test_one_thread_can_sample_while_another_adds():
    buffer, play = ReplayBuffer(64, n_envs=2), Play("large picture", 2)
    steps, reference = [play.step() for _ in range(300)], Reference(600, 2)
    for rows in steps:
        reference.add(rows)
    buffer.add(**stacked(steps[0]))
    adding = threading.Thread(target=lambda: [buffer.add(**stacked(rows)) for rows in steps[1:]])
    adding.start()
    for _ in range(100):
        reference.check(buffer.sample(4))
    adding.join()
    assert buffer.get().index[-1] == 599


def test_a_deep_copy_goes_its_own_way():
    buffer = Play("dict").fill(ReplayBuffer(20, seed=1), 30)
    other, before = copy.deepcopy(buffer), buffer.get()
    assert_same_batch(other.sample(8), buffer.sample(8))
    Play("dict").fill(other, 30)
    assert_same_batch(buffer.get(), before)


@pytest.mark.frameworks
def test_torch_tensors_go_in_without_their_graphs_and_come_out_on_the_device():
    import torch

    hidden = torch.randn(2, 300, requires_grad=True).tanh()
    alive, expected = weakref.ref(hidden), hidden.detach().clone()
    buffers = [ReplayBuffer(4, alpha=1, output="torch", device=device) for device in ("cpu", "meta")]
    for buffer in buffers:
        buffer.add(
            hidden[0], torch.tensor(1), hidden.sum(), hidden[1], torch.tensor(False), extras={"h": hidden.bfloat16()}
        )
    del hidden
    assert alive() is None
    batch = buffers[0].sample(1)
    assert torch.equal(batch.next_obs[0], expected[1]) and not batch.obs.requires_grad
    assert torch.equal(batch.extras["h"][0], expected.bfloat16()) and batch.terminated.dtype == torch.bool
    buffers[0].update_priorities(batch.index, torch.ones(1, 1, requires_grad=True))
    elsewhere = buffers[1].sample_sequences(3, 1)
    assert elsewhere.obs.is_meta and elsewhere.weight.is_meta and elsewhere.obs.shape == (3, 1, 300)


@pytest.mark.frameworks
def test_jax_arrays_go_in_and_come_out_on_the_device(project):
    script = """
        import jax
        import jax.numpy as jnp
        from caulk.rl import ReplayBuffer

        jax.config.update("jax_num_cpu_devices", 2)
        obs = jnp.arange(200, dtype=jnp.bfloat16)
        buffer = ReplayBuffer(4)
        buffer.add({"x": obs}, jnp.int32(3), jnp.bfloat16(2), {"x": obs + 1}, jnp.bool_(True))
        buffer.save("buffer")
        for device in "cpu:1", jax.devices()[1], "cpu:2":
            batch = ReplayBuffer.load("buffer", output="jax", device=device).sample(2)
            assert batch.obs["x"].dtype == jnp.bfloat16 and (batch.next_obs["x"] == obs + 1).all()
            print(batch.reward.device.id, jax.jit(lambda batch: batch.reward + batch.discount)(batch))
    """
    done = project.python(project.write(script))
    assert done.stdout == "1 [2. 2.]\n" * 2, done.stderr
    assert done.stderr.endswith("JAX has no device 'cpu:2': choose from cpu:0 to cpu:1\n")


@pytest.mark.gpu
def test_batches_on_a_card():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    frames = torch.randint(0, 256, (2, 4, 24, 24), dtype=torch.uint8, device="cuda:0")
    buffer = ReplayBuffer(4, output="torch", device="cuda:0")
    buffer.add(frames[0], 0, 0.0, frames[1], False)
    assert torch.equal(buffer.sample(1).next_obs[0], frames[1])


def _crossing(time):
    """A wide figure crosses a busy background, and leaves it bare for a while."""
    frame = np.pad(np.tile(noise("town", (16, 64)), (2, 1)), ((16, 16), (0, 0)))
    place = time * 3 % 120
    frame[8:56, place : place + 8] = noise("figure", (48, 8))[:, : max(64 - place, 0)]
    frame[0, 0] = time % 256
    return frame


def _painting(time):
    """Each step adds a stroke that stays."""
    frame = np.zeros(64 * 64, np.uint8)
    frame[:600], frame[1000 : 1000 + 8 * time] = noise("frame", (600,)), np.resize(noise("strokes", (999,)), 8 * time)
    return frame.reshape(64, 64)


@pytest.mark.parametrize(("frame", "most"), [(_crossing, 360), (_painting, 200)])
def test_a_key_stays_behind_what_moves_and_follows_what_stays(codec, frame, most):
    buffer = ReplayBuffer(100_000)
    for time in range(300):
        buffer.add(frame(time), 0, 0.0, frame(time + 1), False)
    assert sum(block.size for block in buffer._store.blocks.all()) / 300 < most
    assert_same_bits(buffer.get().obs, np.array([frame(time) for time in range(300)]))
