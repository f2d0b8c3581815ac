"""The TorchRL storage, against LazyTensorStorage."""

# ruff: noqa: E402
import copy
import io
import multiprocessing
import pickle
import re
from unittest import mock

import pytest

pytestmark = pytest.mark.frameworks
with mock.patch.object(multiprocessing, "set_start_method"):  # the import would set it for every other test
    pytest.importorskip("torchrl")

import torch
from replay_tools import Play, assert_same_bits, stacked
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    RandomSampler,
    ReplayBuffer,
    SamplerWithoutReplacement,
    SliceSampler,
    TensorDictReplayBuffer,
)

from caulk.rl import BudgetError, CheckpointError, TorchRLStorage, _store


def rollout(play, steps):
    data = stacked([play.step()[0] for _ in range(steps)])
    done = (data["terminated"] | data["truncated"])[:, None]
    following = {"observation": data["next_obs"], "reward": data["reward"][:, None], "done": done}
    return TensorDict({"observation": data["obs"], "action": data["action"], "next": following}, [steps])


def assert_same(actual, expected):
    assert actual.batch_size == expected.batch_size
    assert_same_bits(actual.clone().to_dict(), expected.to_dict())


SAMPLERS = {
    "random": RandomSampler,
    "without replacement": SamplerWithoutReplacement,
    "slices": lambda: SliceSampler(slice_len=4, end_key=("next", "done")),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_it_samples_what_a_tensor_storage_does(sampler):
    pair = [
        TensorDictReplayBuffer(storage=cls(60), sampler=SAMPLERS[sampler]())
        for cls in (TorchRLStorage, LazyTensorStorage)
    ]
    play = Play("dict")
    for steps in 20, 1, 45, 59, 7:
        data, samples = rollout(play, steps), []
        for buffer in pair:
            buffer.extend(data.clone()) if steps > 1 else buffer.add(data[0].clone())
            buffer.set_rng(torch.Generator().manual_seed(steps))
            samples.append(buffer.sample(16))
        assert_same(*samples)
    for index in 3, -1, [5, 5, 2], slice(None), slice(5, 40, 3), torch.tensor([[1, 2], [3, 4]]), torch.arange(60) > 50:
        assert_same(*(buffer.storage[index] for buffer in pair))
    assert_same(pair[0][:][7:][[1, 2]], pair[1][:][7:][[1, 2]])
    assert_same(pair[0][:][7], pair[1][7])


def test_it_takes_a_collectors_batches_and_finds_the_repeats():
    from torchrl.collectors import Collector
    from torchrl.envs import CatFrames, GymEnv, ToTensorImage

    env = (
        GymEnv("ALE/Pong-v5", from_pixels=True).append_transform(ToTensorImage()).append_transform(CatFrames(2, dim=-3))
    )
    buffer = ReplayBuffer(storage=TorchRLStorage(10_000))
    collector = Collector(env, None, frames_per_batch=20, total_frames=60)
    for data in collector:
        before = buffer.storage.nbytes
        index = buffer.extend(data)
        assert_same(buffer[index], data)
    collector.shutdown()
    assert buffer.storage.nbytes - before < data["pixels"].nbytes / 100


def test_slices_are_sampled_without_decoding_the_whole_storage():
    buffer = ReplayBuffer(storage=TorchRLStorage(300), sampler=SliceSampler(slice_len=4))
    buffer.extend(rollout(Play("stack first"), 300))
    with mock.patch.object(_store, "codec", wraps=_store.codec) as codec:
        assert buffer.sample(8)["observation"].shape == (8, 4, 24, 24)
    assert 8 <= sum(len(call.args[2]) for call in codec.decode.call_args_list) <= 16


def test_items_may_be_whole_trajectories_or_plain_tensors():
    data = rollout(Play("vector"), 24).reshape(6, 4)
    buffer = ReplayBuffer(storage=TorchRLStorage(10))
    buffer.extend(data[:3])
    buffer.extend(list(data[3:]))
    assert_same(buffer[[0, 5]], data[[0, 5]])
    tensors = torch.randn(5, 400).bfloat16()
    buffer.empty()
    buffer.extend(tensors)
    assert torch.equal(buffer[:], tensors) and buffer.sample(3).shape == (3, 400)
    assert 4 in buffer.storage and 5 not in buffer.storage


def test_a_refused_write_changes_nothing_and_the_next_one_works():
    data = rollout(Play("stack first"), 12)
    buffer = ReplayBuffer(storage=TorchRLStorage(20))
    buffer.extend(data[:6])
    for write, message in [
        (lambda: buffer.extend(data.exclude("action")), r"data\['action'\] is missing"),
        (lambda: buffer.extend(data.clone().set("action", torch.zeros(12))), "is float32, and this buffer takes int64"),
        (lambda: buffer.add(data[0].clone().set("note", "text")), "is not a tensor"),
        (lambda: buffer.add({"a": 1}), "takes TensorDicts or tensors"),
        (lambda: buffer.__setitem__(2, data[0]), "written in order"),
        (lambda: buffer.set_("action", torch.zeros(6, dtype=torch.int64)), "cannot be changed in place"),
        (lambda: buffer.set_at_("action", torch.tensor(0), 1), "cannot be changed in place"),
        (lambda: buffer[:]["observation"][1:].zero_(), "cannot be changed in place"),
        (lambda: buffer[[6]], "out of range"),
    ]:
        with pytest.raises(Exception) as refusal:
            write()
        errors = [refusal.value, refusal.value.__cause__, refusal.value.__context__]
        assert any(re.search(message, str(error)) for error in errors), errors
    buffer.extend(data[6:])
    assert_same(buffer[:], data)


def test_the_budget(tmp_path):
    data = rollout(Play("noise stack"), 400)
    with pytest.raises(BudgetError):
        ReplayBuffer(storage=TorchRLStorage(400, max_bytes=100_000)).extend(data)
    buffer = ReplayBuffer(storage=TorchRLStorage(400, max_bytes=100_000, spill_dir=tmp_path))
    buffer.extend(data)
    assert_same(buffer[:], data)
    assert buffer.storage.nbytes <= 100_000


def test_every_way_to_save_it(tmp_path):
    def new(size=30):
        return ReplayBuffer(storage=TorchRLStorage(size))

    data, buffer, loaded, restored = rollout(Play("stack last"), 50), new(), new(), new()
    buffer.extend(data[:25])
    buffer.extend(data[25:40])
    buffer.dumps(tmp_path)
    loaded.loads(tmp_path)
    torch.save(buffer.storage.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    restored.load_state_dict(buffer.state_dict() | {"_storage": state})
    for other in loaded, restored, pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer):
        other.extend(data[40:])
        assert_same(other[:], torch.cat([data[30:], data[20:30]]))
    with pytest.raises(ValueError, match="max_size=30"):
        new(31).loads(tmp_path)
    with pytest.raises(CheckpointError, match="cut short"):
        loaded.storage.load_state_dict({"checkpoint": state["checkpoint"][:-9]})
    assert len(loaded) == 30
