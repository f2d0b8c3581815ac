"""Steps, episodes and updates on real releases of each library: its oldest common one, and its newest.

Each script prints the truth on its last line, counted by the library or inside the env.
"""

import json
import os
import shlex

import pytest
from harm_tools import censuses_taken
from isolation import isolated
from project import CAULK
from releases import installed

pytestmark = [pytest.mark.slow, pytest.mark.libraries]

NUMPY_1 = "numpy==1.26.4"
GYM = f"gym-notices==0.0.8 {NUMPY_1}"


def first(releases):
    return releases.split()[0]


def run(project, releases, source):
    """The report on a script that runs with these releases and no network, and the numbers that it printed last."""
    project.environment |= {"PYTHONPATH": os.pathsep.join(map(installed, releases.split())), "HF_HUB_OFFLINE": "1"}
    done = project.execute(*isolated(shlex.join([*CAULK, "run", project.write(source)])))
    assert done.returncode == 0, done.stderr
    return project.report(), json.loads(done.stdout.splitlines()[-1])


def check(project, releases, source, keys=("steps", "episodes")):
    report, truth = run(project, releases, source)
    assert all(truth) and [report[key] for key in keys] == truth
    assert report["blind_spots"] == []


# Counts inside the innermost env, in memory that forked workers share.
TALLY = """
    import multiprocessing
    tally = multiprocessing.Array("q", 2)
    def count(steps, episodes):
        with tally.get_lock():
            tally[0] += int(steps)
            tally[1] += int(episodes)
    def tallied(gym):
        class Tallied(gym.Wrapper):
            def step(self, action):
                result = self.env.step(action)
                count(1, any(result[2:-1]))
                return result
        return lambda: Tallied(gym.make("CartPole-v1"))
"""


@pytest.fixture(autouse=True)
def tally(project):
    project.write(TALLY, "tally.py")


@pytest.mark.parametrize(
    "releases",
    [
        f"gym==0.21.0 {NUMPY_1}",
        f"gym==0.22.0 {GYM}",
        f"gym==0.26.2 {GYM}",
        f"gymnasium==0.26.3 gymnasium-notices==0.0.1 {NUMPY_1}",
        "gymnasium==0.29.1",
        "gymnasium==1.0.0",
        "gymnasium==1.4.0",
    ],
    ids=first,
)
def test_gym(project, releases):
    source = f"""
        import {releases.partition("==")[0]} as gym
        from tally import tally, tallied
        make = tallied(gym)
        env = make()
        env.reset()
        for _ in range(100):
            if any(env.step(0)[2:-1]): env.reset()

        wrappers = gym.wrappers.vector if gym.__version__ >= "1" else gym.wrappers
        batches = [
            gym.vector.SyncVectorEnv([make] * 3),
            gym.vector.AsyncVectorEnv([make] * 2),
            gym.vector.AsyncVectorEnv([make] * 2, shared_memory=False),
            wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([make] * 5))),
            wrappers.NormalizeReward(gym.vector.AsyncVectorEnv([make] * 2)),
        ]
        if gym.__version__.startswith("0.29"):
            import gymnasium.experimental.vector as vector
            batches += [vector.VectorWrapper(vector.SyncVectorEnv([make] * 3)), vector.AsyncVectorEnv([make] * 2)]
        for envs in batches:
            envs.reset()
            for _ in range(100): envs.step(envs.action_space.sample())
        for _ in range(50):
            batches[1].step_async(batches[1].action_space.sample())
            batches[1].step_wait()
        for envs in batches: envs.close()
        print(list(tally))
    """
    check(project, releases, source)


PETTINGZOO = ["pettingzoo==1.22.3 gymnasium==0.29.1", "pettingzoo==1.28.0"]


@pytest.mark.parametrize("releases", PETTINGZOO, ids=first)
def test_pettingzoo(project, releases):
    source = """
        import gymnasium as gym
        from pettingzoo import ParallelEnv
        from pettingzoo.classic import rps_v2, tictactoe_v3
        from pettingzoo.utils.conversions import aec_to_parallel_wrapper, parallel_to_aec_wrapper, parallel_to_aec
        from tally import count, tally

        class Race(ParallelEnv):
            "Its agents drop out after 3, 5 and 7 steps."
            metadata, possible_agents, render_mode = {"is_parallelizable": True}, list("357"), None
            def action_space(self, agent): return gym.spaces.Discrete(2)
            observation_space = action_space
            def reset(self, seed=None, return_info=False, options=None):
                self.agents, self.time = list("357"), 0
                each = lambda value: dict.fromkeys(self.agents, value)
                return each(0) if gym.__version__ < "1" else (each(0), each({}))
            def step(self, actions):
                self.time += 1
                each = lambda value, agents=self.agents: dict.fromkeys(agents, value)
                done = {agent: int(agent) == self.time for agent in self.agents}
                self.agents = [agent for agent in self.agents if not done[agent]]
                count(1, not self.agents)
                return each(0), each(0.0), done, each(False), each({})

        def play_parallel(env):
            env.reset()
            while env.agents: env.step(dict.fromkeys(env.agents, 0))

        def play_turns(env, choose=lambda observation: 0, removes_the_dead=True):
            env.reset()
            moves = 0
            for agent in env.agent_iter():
                observation, _, over, cut, _ = env.last()
                if (over or cut) and not removes_the_dead: break
                env.step(None if over or cut else choose(observation))
                moves += not (over or cut)
            return moves

        race, turns = Race(), parallel_to_aec(Race())
        there_and_back = aec_to_parallel_wrapper(parallel_to_aec_wrapper(Race()))
        hands, hands_at_once, board = rps_v2.env(max_cycles=9), rps_v2.parallel_env(max_cycles=9), tictactoe_v3.env()
        for round in range(6):
            play_parallel(race), play_turns(turns), play_parallel(there_and_back)
            play_turns(hands, removes_the_dead=round % 2), count(hands.unwrapped.num_moves, 1)
            play_parallel(hands_at_once), count(hands_at_once.unwrapped.num_moves, 1)
            count((play_turns(board, lambda seen: seen["action_mask"].argmax(), round % 2) + 1) // 2, 1)
        print(list(tally))
    """
    check(project, releases, source)


@pytest.mark.parametrize("releases", ["dm-env==1.6", "dm-env==2.0"])
def test_dm_env(project, releases):
    source = """
        import dm_env
        from tally import count, tally
        class Corridor(dm_env.Environment):
            observation_spec = action_spec = None
            def reset(self):
                self.position = 0
                return dm_env.restart(0)
            def step(self, action):
                if self.position == 5:
                    return self.reset()
                self.position += 1
                count(1, self.position == 5)
                return (dm_env.termination if self.position == 5 else dm_env.transition)(0.0, 0)
        class Wrapped(Corridor):
            def step(self, action): return super().step(action)._replace(reward=1.0)
        for env in Corridor(), Wrapped():
            env.reset()
            for _ in range(62): env.step(0)
        print(list(tally))
    """
    check(project, releases, source)


@pytest.mark.parametrize(
    "releases",
    [
        f"envpool==0.8.4 optree==0.20.0 dm-env==1.6 gymnasium==0.29.1 gym==0.23.1 {GYM}",
        "envpool==1.2.5 optree==0.20.0 dm-env==2.0",
    ],
    ids=first,
)
def test_envpool(project, releases):
    source = """
        import sys
        sys.modules["jax"] = None  # each release's XLA interface needs a JAX of its own time
        sys.modules["envpool.entry"] = sys  # it registers every env, and most need large packages of assets
        import envpool.classic_control.registration, numpy as np
        from tally import count, tally
        is_old = envpool.__version__ < "1"
        gym = __import__("gym" if is_old else "gymnasium")

        class Passing(gym.Wrapper):
            "As CleanRL wraps a pool."
            def __init__(self, env): self.env = env
            def reset(self): return self.env.reset()
            def step(self, action): return self.env.step(action)

        def note(result):
            count((result[-1]["elapsed_step"] > 0).sum(), np.any(result[2:-1], axis=0).sum())

        make = lambda kind, **options: envpool.make("CartPole-v1", kind, num_envs=4, num_threads=1, **options)
        for envs in make("gymnasium"), make("gym"), Passing(make("gym")):
            envs.reset()
            for _ in range(100): note(envs.step(np.zeros(4, int)))
        envs = make("dm")
        envs.reset()
        for _ in range(100):
            step = envs.step(np.zeros(4, int))
            count((~step.first()).sum(), step.last().sum())
        envs = make("gymnasium", batch_size=2)
        envs.async_reset()
        for _ in range(100):
            note(result := envs.recv())
            envs.send(np.zeros(2, int), result[-1]["env_id"])
        note(envs.recv())
        print(list(tally))
    """
    check(project, releases, source)


TIANSHOU = "numba==0.68.1 llvmlite==0.50.0 h5py==3.16.0"
TIANSHOU_2 = "pandas==2.3.3 pytz==2026.6 overrides==7.7.0 deepdiff==7.0.1 ordered-set==4.1.0 sensai-utils==1.6.0"


@pytest.mark.parametrize(
    "releases",
    [f"tianshou==0.5.1 {TIANSHOU} {PETTINGZOO[0]}", f"tianshou==2.1.0 {TIANSHOU} {TIANSHOU_2} {PETTINGZOO[1]}"],
    ids=first,
)
def test_tianshou(project, releases):
    source = """
        import gymnasium as gym, numpy as np
        from tianshou.env import DummyVectorEnv, ShmemVectorEnv, SubprocVectorEnv, VectorEnvNormObs
        from tally import tallied, tally
        makers = [tallied(gym)] * 3
        for envs in DummyVectorEnv(makers), VectorEnvNormObs(SubprocVectorEnv(makers)), ShmemVectorEnv(makers):
            envs.reset()
            for step in range(100):
                chosen = np.arange(1 + step % 3)
                _, _, over, cut, _ = envs.step(np.zeros(len(chosen), int), chosen)
                if (over | cut).any(): envs.reset(chosen[over | cut])
            envs.close()
        print(list(tally))
    """
    check(project, releases, source)


def test_tianshou_trainer_has_evaluations(project):
    source = """
        import gymnasium as gym, tianshou as ts
        from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
        from tianshou.utils.net.common import Net
        make = lambda: gym.make("MountainCar-v0")
        net = Net(state_shape=2, action_shape=3)
        policy = DiscreteQLearningPolicy(model=net, action_space=make().action_space)
        dqn = ts.algorithm.DQN(policy=policy, optim=ts.algorithm.optim.AdamOptimizerFactory())
        train = ts.data.Collector(dqn, ts.env.SubprocVectorEnv([make]), ts.data.VectorReplayBuffer(999, 1))
        test = ts.data.Collector(dqn, ts.env.SubprocVectorEnv([make]))
        dqn.run_training(ts.trainer.OffPolicyTrainerParams(
            training_collector=train, test_collector=test, max_epochs=1, epoch_num_steps=600, batch_size=8,
            collection_step_num_env_steps=10, test_step_num_episodes=1, show_progress=False,
        ))
        print([train.collect_step, test.collect_step])
    """
    report, (trained, tested) = run(project, f"tianshou==2.1.0 {TIANSHOU} {TIANSHOU_2} {PETTINGZOO[1]}", source)
    [evaluation] = [phase for phase in report["phases"] if phase["name"] == "evaluation"]
    assert report["steps"] == trained + tested
    assert tested / 2 <= evaluation["steps"] <= tested  # the last one may come after the last census


def test_tianshou_on_ray_counts_in_the_actors(project):
    source = """
        import gymnasium as gym, numpy as np, ray, time
        from tianshou.env import RayVectorEnv
        ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8)
        envs = RayVectorEnv([lambda: gym.make("Pendulum-v1")] * 2)
        envs.reset()
        for _ in range(50): envs.step(np.zeros((2, 1), np.float32))
        time.sleep(2)
        print([100])
    """
    report, truth = run(project, f"tianshou==2.1.0 {TIANSHOU} {TIANSHOU_2} {PETTINGZOO[1]}", source)
    assert [report["steps"]] == truth


@pytest.mark.parametrize("releases", ["optax==0.1.9 chex==0.1.91 toolz==1.0.0", "optax==0.2.9"], ids=first)
def test_optax(project, releases):
    source = """
        import jax, jax.numpy as jnp, optax
        optimizer = optax.adam(0.1)
        def update(weights, state):
            changes, state = optimizer.update(weights, state)
            return optax.apply_updates(weights, changes), state
        actor = critic = unseen = jnp.ones(3), optimizer.init(jnp.ones(3))
        jitted = jax.jit(update)
        for _ in range(20):
            actor = update(*actor)
            critic = update(*critic)
            unseen = jitted(*unseen)
        jax.jit(optax.apply_updates)(actor[0], critic[0])
        print([int(actor[1][0].count)])
    """
    check(project, releases, source, ["updates"])


TRANSFORMERS = "regex==2026.12.28 safetensors==0.8.0"
HUB_2 = "huggingface_hub==2.8.0 httpx2==2.18.4 httpcore2==2.18.4 h11==0.16.0 anyio==4.16.0 truststore==0.10.5"


@pytest.mark.parametrize(
    "releases",
    [
        f"transformers==4.46.3 accelerate==1.1.1 tokenizers==0.20.3 huggingface_hub==0.26.5 {TRANSFORMERS}",
        f"transformers==5.27.1 accelerate==1.16.0 tokenizers==0.23.3 {HUB_2} {TRANSFORMERS}",
    ],
    ids=first,
)
def test_hugging_face_trainer(project, releases):
    source = """
        import torch
        from transformers import Trainer, TrainingArguments
        class Model(torch.nn.Linear):
            def forward(self, x): return {"loss": super().forward(x).square().mean()}
        steps = 0
        for accumulated in 1, 3:
            arguments = TrainingArguments(
                "out", max_steps=12, gradient_accumulation_steps=accumulated, report_to=[], save_strategy="no"
            )
            trainer = Trainer(Model(2, 1), arguments, train_dataset=[{"x": torch.ones(2)}] * 400)
            trainer.train()
            steps += trainer.state.global_step
        print([steps])
    """
    check(project, releases, source, ["updates"])


def test_gymnax_names_the_way_to_count_its_steps(project):
    source = """
        import gymnax, jax
        env, parameters = gymnax.make("CartPole-v1")
        _, state = env.reset(key := jax.random.key(0), parameters)
        env.step(key, state, 0, parameters)
        print([])
    """
    report, _ = run(project, "gymnax==1.1.0 seaborn==0.13.2 pandas==2.3.3 pytz==2026.6", source)
    (spot,) = report["blind_spots"]
    assert report["steps"] is None and "gymnax" in spot and "caulk.step" in spot


def test_a_census_of_an_old_jax_swallows_no_error_of_a_signal_handler(project):
    """There the accessor of an array's size runs Python, and so would the handler."""
    source = """
        import signal, time, caulk, jax.numpy as jnp
        kept, raised, caught = [jnp.ones(4) for _ in range(4000)], 0, 0
        def handler(*_):
            global raised
            raised += 1
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, handler)
        for number in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                while raised == number: caulk.step(), time.sleep(0.0005)
            except KeyboardInterrupt:
                caught += 1
        print([raised, caught])
    """
    report, counts = run(project, "jax==0.6.2 jaxlib==0.6.2", source)
    assert counts == [300, 300] and report["blind_spots"] == [] and censuses_taken(project) >= 10


def test_a_tensorboard_that_is_too_old_for_its_protobuf_is_a_usage_error(project):
    project.environment["PYTHONPATH"] = installed("tensorboard==2.10.0")
    done = project.caulk("run", "--tensorboard", "logs", project.write("print('ran')"))
    assert (done.returncode, done.stdout) == (2, "") and "pip install --upgrade tensorboard" in done.stderr


def test_the_plugin_on_its_oldest_pytest(project):
    project.environment["PYTHONPATH"] = os.pathsep.join(map(installed, ["pytest==7.0.0", "py==1.11.0"]))
    source = """
        import pytest
        kept = []
        @pytest.mark.no_leak
        def test_flat(tmp_path): bytes(9000 + len(kept))
        @pytest.mark.no_leak(calls=300)
        def test_leak(): kept.append(bytes(9000 + len(kept)))
        @pytest.mark.no_leak(calls=1)
        def test_short(): pass
    """
    done = project.python("-m", "pytest", "-p", "no:xdist", "-p", "no:anyio", project.write(source, "test_it.py"))
    assert "pytest-7.0.0" in done.stdout and "1 failed, 1 passed, 1 skipped" in done.stdout, done.stdout + done.stderr
