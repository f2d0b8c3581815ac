import pickle
import tracemalloc
import weakref

import gymnasium as gym
import numpy as np
import pytest
from paths import RELEASED_RL

from caulk.rl import CheckpointError, ObservationNormalizer


@pytest.mark.parametrize("dtype, offset", [(np.float32, 1e4), (np.float64, 1e7), (np.uint8, 100)])
def test_figures_are_numpys_on_the_whole_data(dtype, offset):
    data = (offset + 20 * np.random.default_rng(0).standard_normal((300_000, 2, 3))).astype(dtype)
    normalizer = ObservationNormalizer((2, 3), clip=None)
    for part in (data[0], data[1:1], data[1:7].reshape(2, 3, 2, 3), data[7:]):
        normalizer.update(part)
    exact = data.astype(np.float64)
    assert normalizer.count == len(data)
    np.testing.assert_allclose(normalizer.mean, exact.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(normalizer.var, exact.var(axis=0), rtol=1e-8)
    normalized = normalizer(data[:50])
    assert normalized.dtype == np.float32
    np.testing.assert_allclose(normalized, (exact[:50] - exact.mean(axis=0)) / exact.std(axis=0), atol=1e-3)


def test_rollout_is_not_kept_and_memory_is_constant():
    seen = []

    def note(obs):
        assert sum(earlier() is not None for earlier in seen[-20:]) <= 2
        seen.append(weakref.ref(obs))
        return obs

    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), note, None)
    normalizer = ObservationNormalizer.from_rollout(env, 500, seed=0)
    assert normalizer.count == 500 and sum(obs() is not None for obs in seen) <= 1
    assert (normalizer.var == ObservationNormalizer.from_rollout(env, 500, seed=0).var).all()
    frames = np.zeros((40_000, 1000), np.uint8)
    tracemalloc.start()
    try:
        ObservationNormalizer([1000]).update(frames)
        assert tracemalloc.get_traced_memory()[1] < frames.nbytes / 3
    finally:
        tracemalloc.stop()


def test_freeze_save_and_load(tmp_path):
    normalizer = ObservationNormalizer((2,), clip=3)
    normalizer.update([[0, 10], [2, 30]])
    normalizer.freeze()
    normalizer.update([100, 100])
    normalizer.save(tmp_path / "saved")
    released = RELEASED_RL / "normalizer-1.npz"
    for copy in (
        *map(ObservationNormalizer.load, (tmp_path / "saved", released)),
        pickle.loads(pickle.dumps(normalizer)),
    ):
        assert copy.frozen and copy([2, 1000]).tolist() == [1, 3]
        copy.freeze(False)
        copy.update([4, 20])
        assert (copy.count, copy.mean.tolist()) == (3, [2, 20]) and copy([2, 20]).tolist() == [0, 0]


def test_bad_input_changes_nothing(tmp_path):
    normalizer = ObservationNormalizer((2,))
    for obs, words in (([1, 2, 3], "shape"), ([[1, 2], [np.nan, 0]], "NaN")):
        with pytest.raises(ValueError, match=words):
            normalizer.update(obs)
    assert normalizer.count == 0
    with pytest.raises(TypeError, match="each key"):
        ObservationNormalizer(None)
    normalizer.save(tmp_path / "whole")
    np.save(tmp_path / "array.npy", np.ones(3))
    for content in (b"", b"text", (tmp_path / "whole").read_bytes()[:-40], (tmp_path / "array.npy").read_bytes()):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(CheckpointError, match="not a whole saved normalizer"):
            ObservationNormalizer.load(tmp_path / "bad")


@pytest.mark.frameworks
def test_tensors_and_jax_arrays_stay_what_they_are(project):
    project.write("""
        import jax, torch, weakref
        from caulk.rl import ObservationNormalizer
        normalizer, obs = ObservationNormalizer((1,)), torch.tensor([[0.0], [4.0]], requires_grad=True)
        normalizer.update(rollout := obs * 1)
        alive = weakref.ref(rollout)
        del rollout
        with torch.inference_mode():
            normalizer(obs)
        normalizer(obs).sum().backward()
        values = jax.jit(normalizer)(jax.numpy.array([[0], [4]]))
        assert isinstance(values, jax.Array)
        print(alive(), obs.grad.tolist(), values.tolist(), normalizer(obs.to("meta")).device)
    """)
    assert project.python("train.py").stdout == "None [[0.5], [0.5]] [[-1.0], [1.0]] meta\n"
