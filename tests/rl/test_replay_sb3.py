"""The adapter for Stable-Baselines3 and SBX, against their own buffers."""

# ruff: noqa: E402
import copy
import functools
import inspect
import io
import pickle
import threading

import numpy as np
import pytest
from paths import RELEASED_RL

pytestmark = pytest.mark.frameworks
sb3 = pytest.importorskip("stable_baselines3")

import ale_py  # noqa: F401
import torch
from gymnasium import spaces
from interrupts import interrupted_everywhere, with_handler
from replay_tools import GAMES, Play, assert_same_bits, stacked, tree_map
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from caulk.rl import BudgetError, SB3ReplayBuffer
from caulk.rl._adapters.sb3_stand_ins import stand_in_for

ACTIONS = spaces.Discrete(6)


def flat(obs):
    """Stable-Baselines3 takes no dict in a dict."""
    return {"pixels": obs["pixels"], "joints": obs["body"]["joints"]} if isinstance(obs, dict) else obs


def space_of(game):
    def box(array):
        return spaces.Box(0, 1, array.shape, array.dtype) if array.ndim else spaces.Discrete(10**6)

    space = tree_map(box, flat(GAMES[game](0, 0)))
    return spaces.Dict(space) if isinstance(space, dict) else space


def fill(play, steps, *targets):
    for _ in range(steps):
        step = stacked(play.step())
        infos = [{"TimeLimit.truncated": truncated} for truncated in step["truncated"]]
        done = step["terminated"] | step["truncated"]
        for buffer in targets:
            buffer.add(flat(step["obs"]), flat(step["next_obs"]), step["action"], step["reward"], done, infos)


def assert_same_samples(ours, stock, env=None):
    results = []
    for buffer in ours, stock:
        np.random.seed(stock.pos)
        sample = buffer.sample(24, env)
        tensors = {name: value for name, value in sample._asdict().items() if value is not None}
        layout = tree_map(lambda tensor: (tensor.stride(), tensor.data_ptr() % 64), tensors)
        results.append((tensors, type(sample), layout, np.random.random()))
    assert_same_bits(results[0][0], results[1][0])
    assert results[0][1:] == results[1][1:]
    assert (ours.pos, ours.full, ours.size()) == (stock.pos, stock.full, stock.size())


KINDS = {
    "plain": (buffers.ReplayBuffer, {}),
    "no timeouts": (buffers.ReplayBuffer, {"handle_timeout_termination": False}),
    "one copy": (buffers.ReplayBuffer, {"handle_timeout_termination": False, "optimize_memory_usage": True}),
    "n-step": (buffers.NStepReplayBuffer, {"n_steps": 4, "gamma": 0.9}),
    "long n-step": (buffers.NStepReplayBuffer, {"n_steps": 45, "gamma": 0.997, "handle_timeout_termination": False}),
    "dict": (buffers.DictReplayBuffer, {}),
}
CASES = [
    *((kind, game) for kind in list(KINDS)[:-1] for game in ("stack first", "vector", "tiny vector", "scalar")),
    ("plain", "centred doubles"),
    ("dict", "dict"),
]


def pair(kind, game, n_envs=3, size=100, stand_in=False):
    stock_class, options = KINDS[kind]
    stock, ours = (
        cls(size, space_of(game), ACTIONS, "cpu", n_envs, **options) for cls in (stock_class, SB3ReplayBuffer)
    )
    return stand_in_for(stock, size) if stand_in else ours, stock


@pytest.mark.parametrize(("kind", "game"), CASES)
@pytest.mark.parametrize("n_envs", [1, 3])
def test_it_samples_what_the_stock_buffer_does(kind, game, n_envs):
    ours, stock = pair(kind, game, n_envs)
    play = Play(game, n_envs)
    for steps in 1, 7, 25, 1, 66, 1, 30:
        fill(play, steps, ours, stock)
        assert_same_samples(ours, stock)
        assert_same_bits(tree_map(np.asarray, ours.observations), stock.observations)
        ours = pickle.loads(pickle.dumps(ours))
    for buffer in ours, stock:
        buffer.reset()
    fill(play, 5, ours, stock)
    assert_same_samples(ours, stock)


def test_dict_observations_have_n_step_returns():
    ours = SB3ReplayBuffer(100, space_of("dict"), ACTIONS, "cpu", 2, n_steps=4, gamma=0.9)
    stock = pair("n-step", "stack last", 2)[1]
    fill(Play("dict", 2), 80, ours)
    fill(Play("stack last", 2), 80, stock)
    np.random.seed(0)
    actual = ours.sample(200)
    np.random.seed(0)
    for one, other in zip(actual, stock.sample(200), strict=True):
        assert torch.equal(one["pixels"] if isinstance(one, dict) else one, other)


def test_it_converts_as_the_stock_buffer_does_and_refuses_what_does_not_fit():
    ours, stock = pair("plain", "vector", 2, size=2)
    for buffer in ours, stock:
        buffer.add(np.ones(17, "f4"), [[2] * 17] * 2, np.array([1.0, 2.0]), 0.1, [0, 1], [{}, {}])
    for wrong in {"obs": np.ones((2, 16))}, {"reward": np.ones(3)}, {"infos": [{}] * 3}:
        right = {"obs": 0, "next_obs": 0, "action": np.zeros(2), "reward": 5, "done": 0, "infos": [{}, {}]}
        with pytest.raises(ValueError, match="does not fit this buffer's"):
            ours.add(**right | wrong)
    assert_same_samples(ours, stock)


def weights_after(make_model, steps, **options):
    model = make_model(**options)
    before = copy.deepcopy(model.policy.state_dict())
    after = model.learn(steps).policy.state_dict()
    assert model.replay_buffer.full and model.replay_buffer.dones.any()
    assert any(not torch.equal(before[name], after[name]) for name in after)
    return {name: tensor.numpy() for name, tensor in after.items()}, model.replay_buffer


@pytest.mark.integration
def test_dqn_on_atari_ends_with_the_same_weights():
    def dqn(**options):
        env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=2, seed=0), 4)
        return sb3.DQN("CnnPolicy", env, buffer_size=200, batch_size=8, seed=0, device="cpu", **options)

    expected, stock = weights_after(dqn, 360)
    actual, ours = weights_after(dqn, 360, replay_buffer_class=SB3ReplayBuffer)
    assert_same_bits(actual, expected)
    assert ours.nbytes < stock.observations.nbytes / 10


@pytest.mark.filterwarnings("ignore:.*is ignored because a custom", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("n_steps", "normalized"), [(1, False), (3, True)])
def test_sac_on_a_vector_env_ends_with_the_same_weights(n_steps, normalized):
    def sac(**options):
        env = make_vec_env("Hopper-v5", 3, seed=0, env_kwargs={"max_episode_steps": 20})
        options |= {"n_steps": n_steps, "gamma": 0.95, "policy_kwargs": {"net_arch": [32]}, "device": "cpu"}
        return sb3.SAC("MlpPolicy", VecNormalize(env) if normalized else env, buffer_size=150, seed=0, **options)

    assert_same_bits(weights_after(sac, 270, replay_buffer_class=SB3ReplayBuffer)[0], weights_after(sac, 270)[0])


@pytest.mark.filterwarnings("ignore:.*is ignored because a custom")
def test_options_reach_it_and_survive_saving_the_model(tmp_path):
    options = {"n_steps": 5, "max_bytes": 10**6, "spill_dir": str(tmp_path)}
    make = functools.partial(sb3.DQN, "MlpPolicy", "CartPole-v1", gamma=0.9, replay_buffer_class=SB3ReplayBuffer)
    make(buffer_size=1000, n_steps=2, replay_buffer_kwargs=options).save(tmp_path / "model")
    buffer = sb3.DQN.load(tmp_path / "model").replay_buffer
    assert (type(buffer), buffer.n_steps, buffer.gamma) == (SB3ReplayBuffer, 5, 0.9)
    with pytest.raises(BudgetError):
        make(replay_buffer_kwargs=options)
    with pytest.raises(ValueError, match="Leave out optimize_memory_usage"):
        make(optimize_memory_usage=True)


def test_its_own_checkpoint(tmp_path):
    (ours, stock), (other, _) = pair("plain", "stack first"), pair("plain", "stack first")
    fill(Play("stack first", 3), 50, ours, stock)
    ours.save(tmp_path / "buffer")
    other.load(tmp_path / "buffer")
    assert_same_samples(other, stock)
    with pytest.raises(ValueError, match=r"has 33 steps of 3 envs with .*\(4, 24, 24\), and this buffer 100 steps"):
        pair("plain", "stack first", 1)[0].load(tmp_path / "buffer")


READS = [
    *(
        lambda array, index=index: array[index]
        for index in [
            *(3, -1, np.s_[2:30:3], np.s_[::-1], np.s_[5, 1, 2, 3, 4], np.s_[..., 0], np.s_[None, 2], np.s_[9:2]),
            *([4, 4, -30], np.s_[[1, 7], [0, 2], :], np.s_[2, :, [1, 3]], np.s_[:, [1, 0], :, 5], [[1, 2], [3, 4]]),
            *(np.arange(33) % 2 == 0, np.arange(99).reshape(33, 3) % 5 == 0, (), [], np.int64(4)),
        ]
    ),
    lambda array: (len(array), array.shape, array.nbytes, array.ndim, array.size)[2:],
    lambda array: array.reshape(99, -1).mean(axis=0),
    lambda array: array / 255 + np.sqrt(array),
    lambda array: np.concatenate([array, array]).max(axis=0) + np.mean(array),
    lambda array: np.array(list(array)),
    lambda array: pickle.loads(pickle.dumps(array)),
    copy.deepcopy,
]


def test_reading_the_arrays_works():
    ours, stock = pair("plain", "stack first")
    fill(Play("stack first", 3), 20, ours, stock)
    for read in READS:
        assert_same_bits(read(ours.observations), read(stock.observations))
        assert_same_bits(read(ours.next_observations), read(stock.next_observations))
    with pytest.raises(IndexError):
        ours.observations[33]
    with pytest.raises(IndexError, match="Row 20 was never written"):
        ours._get_samples(np.array([20]))


def run(code, buffer):
    exec(code, {"buffer": buffer, "np": np, "copy": copy, "torch": torch})


SMALL_WRITES = """
buffer.rewards[3] = 7
buffer.rewards *= 2
buffer.dones.fill(1)
buffer.timeouts = np.ones_like(buffer.timeouts) * (buffer.rewards > 0)
buffer.actions[:, 1][::2] += 1
buffer.pos, buffer.full = buffer.pos, buffer.full
"""
LARGE_WRITES = [
    "buffer.observations[3] = 9",
    "buffer.next_observations[:10, 1] = buffer.observations[:10, 0]",
    "buffer.observations //= 2",
    "buffer.observations = buffer.observations[::-1].copy()",
    "buffer.observations.fill(3)",
    "np.copyto(buffer.observations, 4)",
    "np.add.at(buffer.observations, 1, 1)",
    "np.negative(buffer.next_observations, out=buffer.observations)",
    "held = buffer.observations; held[1] = 1; held[2] = held[1]",
    "buffer.rewards = buffer.rewards.astype(np.float64)",
    "buffer.pos = 5",
    "buffer.full = True",
    "copy.copy(buffer).rewards[:] = 3",
]
WRITES_THROUGH_VIEWS = [
    "buffer.observations[: buffer.pos] *= 2",
    "buffer.observations[2:][1].T[0] = 9",
    "torch.from_numpy(buffer.observations[: buffer.pos]).zero_()",
    "torch.from_numpy(buffer.observations)[3] = 1",
    "torch.as_tensor(buffer.next_observations).add_(1)",
    "torch.from_dlpack(buffer.observations).add_(1)",
    "memoryview(buffer.observations).cast('B')[5] = 77",
    "np.asarray(buffer.observations)[0] = 1",
    "np.copyto(buffer.observations[:4], 4)",
    "np.clip(buffer.observations, 0, 9, out=buffer.observations)",
    "np.random.default_rng(0).shuffle(buffer.observations)",
    "vars(buffer)['observations'][1] = 3",
    "buffer.__dict__.update(pos=4, observations=np.ones((33, 3, 4, 24, 24), 'u1'))",
    "buffer.__dict__ = dict(buffer.__getstate__(), pos=4)",
    "held = buffer.rewards; del buffer.rewards; buffer.rewards = held",
]


@pytest.mark.parametrize("game", ["stack first", "tiny vector"])
def test_writing_to_the_small_arrays_works(game):
    ours, stock = pair("plain", game)
    fill(play := Play(game, 3), 20, ours, stock)
    for buffer in ours, stock:
        run(SMALL_WRITES + "buffer.observations[2][1] = 5" * (game == "tiny vector"), buffer)
    fill(play, 3, ours, stock)
    assert_same_samples(ours, stock)


@pytest.mark.parametrize(
    "code",
    [
        *LARGE_WRITES,
        "buffer.observations[3][0] = 9",
        "buffer.observations[:5] += 1",
        "np.asarray(buffer.observations)[0] = 1",
        "buffer.observations.reshape(-1)[0] = 1",
    ],
)
def test_any_other_write_raises_and_changes_nothing(code):
    ours, stock = pair("plain", "stack first")
    fill(Play("stack first", 3), 20, ours, stock)
    with pytest.raises((TypeError, ValueError), match="Put transitions in with add|read-only|shallow copy"):
        run(code, ours)
    assert_same_samples(ours, stock)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        *(("plain", code) for code in LARGE_WRITES + WRITES_THROUGH_VIEWS),
        ("one copy", "buffer.observations[3] = 9"),
        ("n-step", "buffer.observations[3] = 9"),
        ("dict", "buffer.observations['pixels'][3] = 9"),
        ("dict", "buffer.observations['pixels'] //= 2"),
        ("dict", "torch.from_numpy(buffer.observations['pixels'][:9]).zero_()"),
        ("dict", "buffer.next_observations['joints'] = np.ones((33, 3, 9), 'f4')"),
    ],
)
def test_a_stand_in_turns_back_into_the_stock_buffer_for_such_a_write(kind, code):
    game = "dict" if kind == "dict" else "stack first"
    ours, stock = pair(kind, game, stand_in=True)
    assert isinstance(ours, type(stock))
    fill(play := Play(game, 3), 20, ours, stock)
    rewards = ours.rewards
    for buffer in ours, stock:
        run(code, buffer)
    assert type(ours) is type(stock) and vars(ours).keys() == vars(stock).keys()
    assert ours.rewards is rewards or "float64" in code
    assert_same_bits(ours.observations, stock.observations)
    fill(play, 3, ours, stock)
    assert_same_samples(ours, stock)


def saved_arrays(buffer):
    np.savez(file := io.BytesIO(), observations=buffer.observations, rewards=buffer.rewards)
    return np.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "export",
    [
        vars,
        saved_arrays,
        lambda buffer: buffer.__dict__,
        lambda buffer: {name: getattr(buffer, name) for name in dir(buffer)},
        lambda buffer: dict(inspect.getmembers(buffer)),
    ],
)
def test_an_export_of_a_stand_in_has_the_stock_arrays(export):
    pairs, reasons = pair("plain", "stack first", stand_in=True), []
    pairs[0]._on_restore = reasons.append
    fill(Play("stack first", 3), 40, *pairs)
    ours, stock = ({name: one for name, one in export(each).items() if type(one) is np.ndarray} for each in pairs)
    assert_same_bits(ours, stock)
    assert "observations" in ours and len(reasons) == 1


def test_a_stand_in_stays_compact_for_its_description_its_small_arrays_and_its_copies():
    ours, stock = pair("plain", "stack first", stand_in=True)
    fill(Play("stack first", 3), 40, ours, stock)

    def describe(buffer):
        return buffer.observations.shape, buffer.next_observations.nbytes, buffer.observations.dtype.name

    for buffer in ours, stock:
        run(SMALL_WRITES, buffer)
    for buffer in ours, copy.deepcopy(ours), *(pickle.loads(pickle.dumps(ours, protocol)) for protocol in (0, 5)):
        assert all(describe(buffer) == describe(stock) for _ in range(100))  # the interpreter specializes the code
        assert_same_samples(buffer, stock)
        assert isinstance(buffer, SB3ReplayBuffer)


def test_a_stand_ins_methods_outlast_it_in_a_variable_and_in_another_thread():
    ours, stock = pair("plain", "stack first", stand_in=True)
    kept = type("Kept", (), {"add": staticmethod(ours.add)})
    adding = threading.Thread(target=fill, args=(Play("stack first", 3), 200, kept, stock))
    adding.start()
    observations = ours.observations
    adding.join()
    assert_same_bits(observations, stock.observations)
    assert_same_samples(ours, stock)


@pytest.mark.parametrize("kind", ["plain", "n-step", "dict"])
def test_the_pickles_of_the_first_release_open_whole(kind):
    game = "dict" if kind == "dict" else "stack first"
    kept = pickle.loads((RELEASED_RL / "sb3-1.pickle").read_bytes())[kind]
    stock, play = pair(kind, game, 2, size=12)[1], Play(game, 2)
    fill(play, 9, stock)
    fill(play, 2, stock, *kept)
    for buffer in kept:
        assert isinstance(buffer, SB3ReplayBuffer)
        assert_same_samples(buffer, stock)
        assert_same_bits(tree_map(np.asarray, buffer.observations), stock.observations)


def content(buffer):
    if not buffer.size():
        return None
    np.random.seed(0)
    arrays = []
    tensors = {name: value for name, value in buffer.sample(300)._asdict().items() if value is not None}
    tree_map(lambda tensor: arrays.append(tensor.numpy().tobytes()), tensors)
    return buffer.pos, buffer.full, hash(tuple(arrays))


@pytest.mark.parametrize(
    ("kind", "stand_in", "call"),
    [("n-step", False, "add"), ("dict", True, "add"), ("plain", True, "reset"), ("one copy", True, "restore")],
)
def test_a_signal_handler_finds_it_as_before_or_after_a_call(kind, stand_in, call):
    game = "dict" if kind == "dict" else "stack first"
    steps = []
    fill(Play(game, 2), 19, type("Log", (), {"add": staticmethod(lambda *step: steps.append(step))}))

    def make():
        buffer = pair(kind, game, 2, size=12, stand_in=stand_in)[0]
        for step in steps[:16]:
            buffer.add(*step)
        return buffer

    def change(buffer):
        {"add": lambda: buffer.add(*steps[16]), "reset": buffer.reset, "restore": lambda: vars(buffer)}[call]()
        return buffer

    def future(buffer):
        now = content(buffer)
        for step in steps[17:]:
            buffer.add(*step)
        return now, content(buffer)

    buffer, pickles, expected = make(), set(), {future(make()), future(change(make()))}
    with_handler(lambda: change(buffer), lambda place: pickles.add(pickle.dumps(buffer)))
    assert {future(pickle.loads(saved)) for saved in pickles} == expected
    assert {future(one) for one in interrupted_everywhere(make, change, every="line")} == expected


@pytest.mark.parametrize("call", ["add", "sample"])
def test_a_signal_handler_can_export_the_stand_in_that_it_interrupted(call):
    (ours, stock), play, exports = pair("plain", "stack first", size=12, stand_in=True), Play("stack first", 3), set()

    def export(buffer):
        return tuple(np.asarray(vars(buffer)[name]).tobytes() for name in ("observations", "rewards", "pos"))

    def handler(place):
        exports.add(export(ours))
        with pytest.raises(RuntimeError, match="Set a flag"):
            ours.pos = 3
        assert not ours.observations.flags.writeable

    fill(play, 5, ours, stock)
    before = export(stock)
    with_handler(lambda: fill(play, 1, ours, stock) if call == "add" else ours.sample(2), handler, every="line")
    assert exports == {before, export(stock)}
    assert_same_samples(ours, stock)
