"""The substitution that `caulk run --fix` makes, in real programs."""

import json
import textwrap

import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.integration]

START = """
import hashlib
import importlib
import json
import sys

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common import buffers

told = []

def fix():
    from caulk.rl._adapters import substitute

    for name in substitute.MODULES * 2:
        if name in sys.modules:
            substitute.attach(sys.modules[name], told.append)

def digest(arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()

def camera(shape, as_dict=False):
    env = gym.make("Pendulum-v1", max_episode_steps=30)
    box = gym.spaces.Box(0, 255, shape, np.uint8)

    def look(state):
        picture = np.resize((state * 10 + 100).astype(np.uint8), shape)
        return {"picture": picture, "state": state} if as_dict else picture

    space = gym.spaces.Dict(picture=box, state=env.observation_space) if as_dict else box
    return gym.wrappers.TransformObservation(env, look, space)
"""


def run(project, script):
    done = project.python(project.write(START + textwrap.dedent(script)))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_a_run_is_the_same_and_its_model_loads_without_caulk(project):
    script = """
        import copy
        import os
        import ale_py
        from stable_baselines3.common.env_util import make_atari_env
        from stable_baselines3.common.vec_env import VecFrameStack

        def atari(size, **options):
            env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
            return sb3.DQN("CnnPolicy", env, buffer_size=size, batch_size=8, seed=0, device="cpu", **options)

        def models():
            small = {"buffer_size": 5000, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
            one_copy = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
            yield sb3.SAC("MultiInputPolicy", camera((2000,), as_dict=True), **small)
            yield sb3.TD3("MlpPolicy", camera((2000,)), n_steps=3, **small | {"policy_kwargs": {"net_arch": [8]}})
            yield sb3.SAC("MlpPolicy", camera((1, 40, 40)), **small, **one_copy)
            yield atari(150)

        def train():
            for model in models():
                model.learn(170 if isinstance(model, sb3.DQN) else 125)
                yield model, [digest(model.policy.state_dict().values()), np.random.random()]

        stock, expected = zip(*train())
        stock[-1].save_replay_buffer("stock")
        fix()
        fixed, actual = zip(*train())
        assert actual == expected
        assert [model.replay_buffer_class for model in fixed] == [model.replay_buffer_class for model in stock]
        fixed[-1].save("model")
        fixed[-1].save_replay_buffer("compact")

        huge = atari(10_000_000)  # the stock buffer would ask for 565 GB
        huge.learn(20).save_replay_buffer("huge")
        assert huge.buffer_size == huge.replay_buffer.buffer_size == 10_000_000
        for name in "compact", "stock":
            huge.load_replay_buffer(name)
            held = copy.deepcopy(huge.replay_buffer).next_observations
            assert digest(held) == digest(stock[-1].replay_buffer.next_observations)
            huge.learn(110)
        fixed[-1].replay_buffer.observations[0] = 0
        sizes = [os.path.getsize(f"{name}.pkl") for name in ("stock", "compact", "huge")]
        print(json.dumps([told, sizes, actual[-1][0]]))
    """
    (told, sizes, weights), errors = run(project, script)
    assert [(facts["outcome"], facts["stock"]) for facts in told] == [
        ("replaced", "DictReplayBuffer"),
        ("replaced", "NStepReplayBuffer"),
        *[("replaced", "ReplayBuffer")] * 3,
        *[("restored", "ReplayBuffer")] * 2,
    ]
    assert told[4] == {
        "outcome": "replaced",
        "reason": None,
        "library": "stable_baselines3",
        "stock": "ReplayBuffer",
        "capacity": 10_000_000,
        "stock_bytes": 10_000_000 * (2 * 4 * 84 * 84 + 20),
    }
    assert told[5]["reason"] == "the program loaded a buffer that was saved without --fix"
    assert told[6]["reason"] == "the program reached for its observations"
    assert sizes[0] > 50 * max(sizes[1:])
    assert errors.count("Loading it needs caulk installed") == 1

    script = """
        import pickle
        sys.modules["caulk"] = None
        model = sb3.DQN.load("model")
        assert type(model.replay_buffer) is buffers.ReplayBuffer
        del sys.modules["caulk"]
        model.load_replay_buffer("compact")  # needs caulk, but no --fix
        print(json.dumps([digest(model.policy.state_dict().values()), len(model.replay_buffer.sample(5).rewards)]))
    """
    assert run(project, script) == ([weights, 5], "")


def test_in_any_doubt_the_stock_buffer_stays(project):
    script = """
        from unittest import mock
        from stable_baselines3.common.envs import BitFlippingEnv
        from caulk.rl import SB3ReplayBuffer

        class Mine(buffers.ReplayBuffer):
            pass

        def make(env=None, policy="MlpPolicy", size=5000, **options):
            model = sb3.SAC(policy, env or camera((2000,)), buffer_size=size, **options)
            assert model.buffer_size == model.replay_buffer.buffer_size == size
            assert type(model.replay_buffer) is model.replay_buffer_class

        fix()
        make(replay_buffer_class=Mine)
        make(BitFlippingEnv(continuous=True), "MultiInputPolicy", replay_buffer_class=sb3.HerReplayBuffer)
        make(replay_buffer_class=SB3ReplayBuffer)
        make("Pendulum-v1", size=1_000_000)
        make(size=100)
        with mock.patch.object(buffers.ReplayBuffer, "add", lambda *arguments: None):
            make()
        with mock.patch.object(buffers.BaseBuffer, "_normalize_reward"), mock.patch.object(
            SB3ReplayBuffer, "_normalize_reward", staticmethod(lambda reward, env: reward), create=True
        ):
            buffers.BaseBuffer._normalize_reward.side_effect = lambda reward, env: reward + 1
            make()
        with mock.patch("caulk.rl._adapters.sb3.Store", side_effect=MemoryError):
            make()
        with mock.patch.dict(sys.modules, {"caulk.rl._adapters.sb3": None}):
            make()
        for options in {"optimize_memory_usage": True}, {"replay_buffer_kwargs": {"what": 1}}, {"size": 5000.0}:
            try:
                make(camera((40, 40)), **options)
            except (TypeError, ValueError) as error:
                told.append({"outcome": "left", "reason": type(error).__name__})
        print(json.dumps(told))
    """
    told, _ = run(project, script)
    assert {facts["outcome"] for facts in told} == {"left"}
    assert [facts["reason"] for facts in told] == [
        "it is not a stock class",
        "HER rewrites what it stores",
        "it is compact already",
        "it would save little",
        "it would save little",
        "the program has changed the stock class",
        "in a trial, this version of the library sampled differently",
        "the compact buffer could not be made (MemoryError)",
        "caulk.rl._adapters.sb3 cannot be imported",
        *("ValueError", "TypeError", "TypeError"),  # the library's own refusals
    ]


@pytest.mark.slow
def test_sbx_trains_the_same_on_the_adapter_and_when_fixed(project):
    script = """
        import jax
        import sbx
        from caulk.rl import SB3ReplayBuffer

        def train(**options):
            options |= {"batch_size": 8, "n_steps": 3, "gamma": 0.9, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
            model = sbx.CrossQ("MlpPolicy", camera((200,)), buffer_size=50_000, policy_delay=1, **options)
            before = digest(jax.tree.leaves(model.policy.qf_state.params))
            after = digest(jax.tree.leaves(model.learn(130).policy.qf_state.params))
            assert after != before
            return model, after

        weights = [train()[1], train(replay_buffer_class=SB3ReplayBuffer)[1]]
        fix()
        model, fixed = train()
        model.save("model")
        model.save_replay_buffer("buffer")
        model.load_replay_buffer("buffer")
        assert model.replay_buffer.pos == 130 and model.replay_buffer.sample(2).discounts.numpy().shape == (2, 1)
        print(json.dumps([told, [*weights, fixed]]))
    """
    (told, weights), _ = run(project, script)
    assert [(facts["outcome"], facts["library"], facts["stock"]) for facts in told] == [
        ("replaced", "sbx", "NStepReplayBuffer")
    ]
    assert len(set(weights)) == 1
    script = """
        sys.modules["caulk"] = None
        import jax
        import sbx
        print(json.dumps(digest(jax.tree.leaves(sbx.CrossQ.load("model").policy.qf_state.params))))
    """
    assert run(project, script)[0] == weights[0]


def test_caulk_run_fix_makes_the_substitution_and_says_so(project):
    project.write(
        START
        + """
model = sb3.SAC("CnnPolicy", camera((36, 36, 3)), buffer_size=20_000, learning_starts=60, batch_size=8, seed=0)
model.learn(70)
sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=1000)
print(digest(part.detach() for part in model.policy.parameters()), "caulk" in str(type(model.replay_buffer).__mro__))
"""
    )
    plain, fixed = project.python("train.py"), project.caulk("run", "--fix", "train.py")
    assert fixed.stdout == plain.stdout.replace("False", "True") != plain.stdout, fixed.stderr
    assert [buffer["outcome"] for buffer in project.report()["buffers"]] == ["replaced", "left"]
    assert "--fix put caulk's compact replay buffer in place of" in fixed.stderr
