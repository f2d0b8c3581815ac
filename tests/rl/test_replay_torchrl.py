"""The TorchRL storage, against LazyTensorStorage."""

# ruff: noqa: E402
import copy
import io
import multiprocessing
import os
import pickle
import re
from unittest import mock

import pytest
from paths import RELEASED_RL

pytestmark = pytest.mark.frameworks
with mock.patch.object(multiprocessing, "set_start_method"):  # the import would set it for every other test
    pytest.importorskip("torchrl")

import torch
import torchrl.data
from interrupts import OURS, interrupted_everywhere, with_handler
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

from caulk.rl import BudgetError, CheckpointError, TorchRLStorage
from caulk.rl._buffer import store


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
    with mock.patch.object(store, "codec", wraps=store.codec) as codec:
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
        (lambda: buffer[:]["observation"].view(-1)[3:].unsqueeze(0).zero_(), "cannot be changed in place"),
        (lambda: buffer[:]["observation"][:, 0].fill_(1), "cannot be changed in place"),
        (lambda: buffer[:]["observation"].unbind()[1].fill_(1), "cannot be changed in place"),
        (lambda: buffer[:]["action"].data.add_(1), "cannot be changed in place"),
        (lambda: buffer[:]["action"][2].add_(1), "cannot be changed in place"),
        (lambda: buffer[2]["observation"].zero_(), "cannot be changed in place"),
        (lambda: buffer[:].reshape(2, 3).zero_(), "cannot be changed in place"),
        (lambda: buffer[:]["observation"].numpy().fill(0), "read-only"),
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


def test_what_is_computed_from_a_slice_or_an_item_is_an_ordinary_tensor():
    data, buffer = rollout(Play("vector"), 6), ReplayBuffer(storage=TorchRLStorage(20))
    data["action"] = data["action"].float()
    buffer.extend(data)
    for actions in buffer[:]["action"].view(6, 1), buffer[2]["action"].reshape(1):
        layer = torch.nn.Linear(1, 1)
        layer(actions).sum().backward()
        assert layer.weight.grad == actions.sum() == sum(actions.flatten().tolist()) == actions.numpy().sum()
        for own in actions + 1, actions.clone(), actions.double(), copy.deepcopy(actions), torch.cat([actions] * 2):
            assert type(own.zero_()) is torch.Tensor
    buffer.add(buffer[2])
    assert_same(torch.stack([buffer[6], buffer[0]]), data[[2, 0]])


def test_a_batch_that_does_not_fit_adds_nothing_and_one_that_overwrites_needs_no_more_budget():
    data = rollout(Play("noise stack"), 900)
    buffer = ReplayBuffer(storage=TorchRLStorage(400, max_bytes=100_000))
    buffer.extend(data[:20])
    with pytest.raises(BudgetError):
        buffer.extend(data[20:400])
    buffer.extend(data[20:30])
    assert_same(buffer[:], data[:30])
    buffer = ReplayBuffer(storage=TorchRLStorage(400, max_bytes=400_000))
    for part in data[:400], data[:400], data:
        buffer.extend(part)
        assert buffer.storage.nbytes <= 400_000
    assert_same(buffer[:], torch.cat([data[800:], data[500:800]]))


def test_a_pickle_of_the_first_release_opens_whole():
    data = rollout(Play("stack first"), 12)
    state = pickle.loads((RELEASED_RL / "torchrl-1.pickle").read_bytes())
    assert_same(state[:], torch.cat([data[8:], data[4:8]]))


WRITERS = os.path.dirname(torchrl.data.replay_buffers.writers.__file__)


@pytest.mark.integration
@pytest.mark.parametrize(("count", "call"), [(0, "extend"), (14, "extend"), (14, "add"), (14, "empty")])
def test_a_signal_handler_finds_it_as_before_or_after_a_call(count, call, tmp_path):
    data = rollout(Play("stack first"), 21)

    def make(count=count):
        buffer = TensorDictReplayBuffer(storage=TorchRLStorage(8))
        for start in range(0, count, 7):
            buffer.extend(data[start : start + 7])
        return buffer

    def change(buffer):
        getattr(buffer, call)(*{"extend": [data[14:19]], "add": [data[14]], "empty": []}[call])
        return buffer

    def future(buffer):
        index = buffer.extend(data[19:])
        return *index.tolist(), *(tensor.numpy().tobytes() for tensor in buffer[:].values(True, True))

    def save(place):
        if place % 3:
            copies.append(pickle.loads(pickle.dumps(buffer)) if place % 3 == 1 else copy.deepcopy(buffer))
            return
        copies.append(loaded := make(0))
        if place % 30:
            loaded.load_state_dict(buffer.state_dict())
        else:
            buffer.dumps(tmp_path)
            loaded.loads(tmp_path)

    buffer, copies, expected = make(), [], {future(make()), future(change(make()))}
    with_handler(lambda: change(buffer), save, (*OURS, WRITERS), "line")
    assert set(map(future, copies)) == expected and future(buffer) == future(change(make()))
    assert set(map(future, interrupted_everywhere(make, change, (*OURS, WRITERS), "line"))) == expected
