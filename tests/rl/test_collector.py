"""caulk.rl.Collector, against envs whose every observation says where it came from."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from caulk.rl import Collector, ReplayBuffer


class Counting(gym.Env):
    """It shows (episode, step), in one array that it overwrites. Even episodes terminate, and odd ones are cut."""

    observation_space, action_space = gym.spaces.Box(0, 1e6, (2,), np.float32), gym.spaces.Discrete(1000)

    def __init__(self, length=3):
        self.length, self.obs, self.closed = length, np.array([-1, 0], np.float32), False

    def reset(self, *, seed=None, options=None):
        self.obs[:] = self.obs[0] + 1, 0
        return self.obs, {}

    def step(self, action):
        assert action == self.obs[1] < self.length
        self.obs[1] += 1
        ended, is_odd = bool(self.obs[1] == self.length), bool(self.obs[0] % 2)
        return self.obs, float(self.obs[1]), ended and not is_odd, ended and is_odd, {}

    def close(self):
        self.closed = True


def copying(length):
    return gym.wrappers.TransformObservation(Counting(length), np.copy, None)


def policy(obs):
    return obs[:, 1].astype(int) % 1000


def vector(kind, mode, **options):
    return kind([lambda: copying(3), lambda: copying(4)], autoreset_mode=mode, **options)


ENVS = {
    "plain": Counting,
    **{f"sync {mode.value}": lambda mode=mode: vector(SyncVectorEnv, mode, copy=False) for mode in AutoresetMode},
    **{f"async {mode.value}": lambda mode=mode: vector(AsyncVectorEnv, mode, context="fork") for mode in AutoresetMode},
    "unshared": lambda: vector(AsyncVectorEnv, AutoresetMode.NEXT_STEP, context="fork", shared_memory=False),
    "wrapped": lambda: gym.wrappers.vector.RecordEpisodeStatistics(vector(SyncVectorEnv, AutoresetMode.NEXT_STEP)),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize("name", ENVS)
def test_every_step_has_its_true_next_observation_and_state(name):
    env = ENVS[name]()
    count = getattr(env, "num_envs", 1)

    def recurrent(obs, state):
        return policy(obs), {"age": state["age"] + 1}, {"twice": 2 * obs[:, 1]}

    with Collector(env, recurrent, 5, state={"age": np.zeros(count)}) as collector:
        batches = [collector.collect() for _ in range(4)]
    for number, length in enumerate((3, 4)[:count]):
        valid = np.concatenate([batch.valid[:, number] for batch in batches])
        assert valid.all() == (name not in ("unshared", "wrapped"))

        def column(pick, number=number, valid=valid):
            return np.concatenate([pick(batch)[:, number] for batch in batches])[valid].tolist()

        places = [divmod(index, length) for index in range(valid.sum())]
        assert column(lambda batch: batch.obs) == [[episode, step] for episode, step in places]
        assert column(lambda batch: batch.next_obs) == [[episode, step + 1] for episode, step in places]
        assert column(lambda batch: batch.state["age"]) == column(lambda batch: batch.action) == [s for _, s in places]
        assert column(lambda batch: batch.extras["twice"] / 2 + 1) == column(lambda batch: batch.reward)
        assert column(lambda batch: batch.terminated) == [s == length - 1 and e % 2 == 0 for e, s in places]
        assert column(lambda batch: batch.truncated) == [s == length - 1 and e % 2 == 1 for e, s in places]
    assert {total for batch in batches for total in batch.returns} == ({6, 10} if count == 2 else {6})


@pytest.mark.parametrize("mode", AutoresetMode)
def test_dict_observations_go_into_a_replay_buffer(mode):
    space = gym.spaces.Dict(place=Counting.observation_space)
    env = SyncVectorEnv(
        [lambda: gym.wrappers.TransformObservation(Counting(), lambda obs: {"place": obs.copy()}, space)] * 2,
        autoreset_mode=mode,
    )
    buffer = ReplayBuffer(100, n_envs=2)
    with Collector(env, lambda obs: policy(obs["place"]), 4, reuse=True) as collector:
        for _ in range(3):
            collector.collect().add_to(buffer)
    held = buffer.get()
    assert len(buffer) == 24 and (held.next_obs["place"] - held.obs["place"] == [0, 1]).all()
    with Collector(ENVS["wrapped"](), policy, 8) as collector, pytest.raises(ValueError, match="unwrapped"):
        collector.collect().add_to(ReplayBuffer(100, n_envs=2))


def test_tuple_observations_keep_their_envs_apart_in_a_buffer():
    buffer = ReplayBuffer(99, n_envs=3)
    with Collector(
        gym.make_vec("Blackjack-v1", 3, "sync"), lambda obs: np.ones(3, int), 2, seed=np.int64(0)
    ) as collector:
        (batch := collector.collect()).add_to(buffer)
    assert buffer.get().obs["0"].tolist() == batch.obs[0].ravel().tolist()
    first = tuple(part[0] for part in batch.obs)
    with pytest.raises(TypeError, match="is a tuple"):
        ReplayBuffer(99, n_envs=3).add(first, np.ones(3), np.ones(3), first, np.zeros(3))


def test_native_vector_env_is_seeded():
    def collect():
        with Collector(gym.make_vec("CartPole-v1", 3), lambda obs: np.zeros(3, int), 40, seed=5) as collector:
            return collector.collect()

    first, second = collect(), collect()
    assert (first.obs == second.obs).all() and first.terminated.any()
    assert (np.abs(first.next_obs[first.terminated][:, 2]) > 0.2).all()  # the pole has fallen, and is not reset


def test_batches_are_the_callers_own_or_plainly_reused():
    with Collector(Counting(), policy, 2) as collector:
        first, second = next(collector), next(collector)
    assert not first.reused and first.obs[:, 0, 1].tolist() == [0, 1] and second.obs[:, 0, 1].tolist() == [2, 0]
    with Collector(Counting(), policy, 2, reuse=True) as collector:
        first = next(collector)
        storage = first.obs
        assert first.reused and next(collector).obs is storage
        with pytest.raises(RuntimeError, match="reuse=False"):
            print(first.obs)


def test_close_frees_the_storage_and_ends_the_workers_with_no_collection():
    gc.disable()
    try:
        env = ENVS["async SameStep"]()
        collector = Collector(env, policy, 4, reuse=True)
        for batch in collector:
            storage = weakref.ref(batch.obs)
            break
        collector.close()
        collector.close()
        assert storage() is None and not any(psutil.pid_exists(worker.pid) for worker in env.processes)
        with pytest.raises(RuntimeError, match="closed"):
            collector.collect()
        alive = weakref.ref(collector)
        del collector
        assert alive() is None
    finally:
        gc.enable()


class Dying(Counting):
    """Its own child keeps the worker's pipe open, until the test closes that child's stdin."""

    def __init__(self, lifeline):
        super().__init__(1000)
        self.lifeline = lifeline

    def step(self, action):
        if self.lifeline and not os.fork():
            os.close(self.lifeline[1])
            os.read(self.lifeline[0], 1)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("with_child", [False, True])
def test_worker_that_dies_gives_an_error(with_child):
    lifeline = os.pipe()
    env = AsyncVectorEnv([Counting, lambda: Dying(lifeline if with_child else None)], context="fork")
    try:
        with (
            pytest.raises(RuntimeError, match="worker 1 was ended by signal 9"),
            Collector(env, policy, 4) as collector,
        ):
            collector.collect()
        assert not any(worker.is_alive() for worker in env.processes)
    finally:
        for end in lifeline:
            os.close(end)


class Failing(Counting):
    def __init__(self, error, folder):
        super().__init__()
        self.error, self.folder = error, folder

    def step(self, action):
        raise self.error

    def close(self):
        (self.folder / "closed").touch()


@pytest.mark.filterwarnings("ignore:.*ERROR")
@pytest.mark.parametrize("error, words", [(OSError("sim"), "sim"), (OSError(threading.Lock()), "could not send")])
def test_worker_that_raises_gives_an_error(tmp_path, error, words):
    with Collector(AsyncVectorEnv([lambda: Failing(error, tmp_path)], context="fork"), policy, 4) as collector:
        with pytest.raises((OSError, RuntimeError), match=words):
            collector.collect()
        with pytest.raises(RuntimeError, match="make a new one"):
            collector.collect()


def test_idle_workers_close_their_envs_after_the_policys_error(tmp_path):
    env = AsyncVectorEnv([lambda: Failing(None, tmp_path)], context="fork")
    (tmp_path / "closed").unlink()  # by the env that the parent makes, to learn the spaces
    with pytest.raises(ZeroDivisionError), Collector(env, lambda obs: 1 / 0, 4) as collector:
        collector.collect()
    assert (tmp_path / "closed").exists()


def test_policys_error_comes_through_and_collecting_starts_afresh():
    errors = [None, KeyboardInterrupt]

    def failing(obs):
        if errors and (error := errors.pop(0)):
            raise error
        return policy(obs)

    with Collector(Counting(), failing, 3) as collector:
        with pytest.raises(KeyboardInterrupt):
            collector.collect()
        assert collector.collect().obs[0, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"env": "CartPole-v1"}, TypeError, "gym.make"),
        ({"steps": 0}, ValueError, "at least 1"),
        ({"policy": lambda obs: 0}, ValueError, "first axis"),
        ({"state": np.zeros(5)}, ValueError, "state has shape"),
        ({"state": np.zeros(1), "policy": lambda obs, state: policy(obs)}, TypeError, r"\(action, state\)"),
        ({"storing_device": "cuda"}, ValueError, "output='torch'"),
        ({"policy": lambda obs: (policy(obs), {"a": np.ones((1, 2 + int(obs[0, 1])))})}, ValueError, "same keys"),
        ({"policy": lambda obs: (policy(obs), {"late": obs} if obs[0, 1] else {})}, ValueError, "late"),
        ({"policy": lambda obs: policy(obs) * (1.0 if obs[0, 1] else 1)}, ValueError, "the first was int"),
        ({"policy": lambda obs: (policy(obs), None)}, TypeError, "returned a tuple"),
    ],
)
def test_bad_input(options, error, words):
    with pytest.raises(error, match=words):
        Collector(**{"env": Counting(), "policy": policy, "steps": 3, **options}).collect()


def check(source, **environment):
    header = f"import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})\nfrom test_collector import *\n"
    done = subprocess.run(
        [sys.executable, "-c", header + source], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.frameworks
def test_torch_policy_has_no_gradients_and_storage_is_made_once_where_it_stays():
    """The meta device stands in for a GPU."""
    check("""
import torch
from torch.utils._python_dispatch import TorchDispatchMode
cell = torch.nn.GRUCell(2, 7)
def act(obs, state):
    state = cell(obs, state)
    return obs[:, 1].long(), state, {"value": state.sum(1), "half": state.bfloat16()}
options = dict(output="torch", state=torch.zeros(1, 7))
with Collector(Counting(), act, 50, **options) as collector:
    batch = collector.collect()
assert not batch.extras["value"].requires_grad and batch.extras["half"].dtype == torch.bfloat16
assert (batch.state[::3] == 0).all() and torch.equal(batch.state[1].sum(1), batch.extras["value"][0])
made = []
class Watch(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and result.shape == (50, 1, 2):
            made.append(result.device.type)
        return result
with Watch(), Collector(Counting(), act, 50, storing_device="meta", reuse=True, **options) as collector:
    for _ in range(3):
        batch = collector.collect()
        assert batch.obs.is_meta and batch.reward.is_meta and batch.state.is_meta
assert made == ["meta"] * 2, made  # obs and next_obs

class InTorch(gym.Wrapper):
    def step(self, action):
        assert isinstance(action, torch.Tensor)
        obs, *rest, info = self.env.step(int(action))
        return torch.tensor(obs), *map(torch.tensor, rest), info
with Collector(InTorch(Counting()), act, 6, env_device="cpu", **options) as collector:
    assert collector.collect().returns == [6, 6]
""")


@pytest.mark.frameworks
def test_jax_policy_and_storage_on_devices_of_their_own():
    check(
        """
import jax
def act(obs, state):
    assert obs.devices() == state.devices() == {jax.devices()[1]}
    return obs[:, 1].astype(int), state + 1
for place, number in ((None, 0), ("cpu:2", 2)):
    options = dict(output="jax", policy_device="cpu:1", storing_device=place, state=np.zeros(2, np.float32))
    with Collector(ENVS["sync SameStep"](), act, 5, **options) as collector:
        first, second = collector.collect(), collector.collect()
    assert first.obs.devices() == first.reward.devices() == {jax.devices()[number]}
    assert first.state[:, 0].tolist() == first.obs[:, 0, 1].tolist() == [0, 1, 2, 0, 1]
    assert second.next_obs[:, 1, 1].tolist() == [2, 3, 4, 1, 2]
""",
        XLA_FLAGS="--xla_force_host_platform_device_count=3",
        JAX_PLATFORMS="cpu",
    )
