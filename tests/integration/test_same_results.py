"""The libraries whose methods the probe counts give the same results with it as without."""

import pytest

GYMNASIUM = """
    import copy, pickle, warnings
    import gymnasium as gym
    from gymnasium.utils.env_checker import check_env
    from gymnasium.utils.env_match import check_environments_match
    class NoSeed(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)
        def reset(self):
            return 0, {}
    class Unseeded(NoSeed):
        def reset(self, seed=None, options=None):
            return 0, {}
    class OldStep(NoSeed):
        def reset(self, seed=None, options=None):
            gym.Env.reset(self, seed=seed)
            return 0, {}
        def step(self, action):
            return 0, 0.0, False, {}
    names = "CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"
    for env in [*(gym.make(name).unwrapped for name in names), gym.make(names[0]), NoSeed(), Unseeded(), OldStep()]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                print("passes", check_env(env, skip_render_check=True))
            except Exception as error:
                print("fails", repr(error))
        print([(str(warning.message), warning.filename, warning.lineno) for warning in caught])
    env = gym.make(names[0])
    check_environments_match(copy.deepcopy(env), pickle.loads(pickle.dumps(env)), 50)
    for mode in ("sync", "async", "vector_entry_point"):
        options = {"vector_kwargs": {"context": "fork"}} if mode == "async" else {}
        envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(names[0], 2, mode, **options))
        envs.reset(seed=0)
        print([envs.step(envs.action_space.sample() * 0)[:4] for _ in range(30)])
        envs.close()
"""
SB3 = """
    import hashlib, zipfile
    import gymnasium as gym, numpy as np
    from stable_baselines3 import DQN, PPO, SAC
    from stable_baselines3.common.env_checker import check_env
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

    def show(name, *arrays):
        print(name, hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest())

    def vector_envs():
        for kind, options in ((DummyVecEnv, None), (SubprocVecEnv, {"start_method": "fork"})):
            bare = make_vec_env("CartPole-v1", 2, seed=0, vec_env_cls=kind, vec_env_kwargs=options)
            envs = VecNormalize(VecFrameStack(bare, 3))
            show("reset", envs.reset())
            for step in range(60):
                *arrays, infos = envs.step(np.array([0, step % 2]))
                show("step", *arrays, *(info.get("terminal_observation", 0) for info in infos))
            envs.set_attr("mark", 3, indices=1)
            envs.step_async(np.zeros(2, int))
            show("halves", *envs.step_wait()[:3])
            print(envs.get_attr("mark", 1), envs.env_method("reset", seed=1), envs.env_is_wrapped(gym.Wrapper))
            print(envs.has_attr("step"), envs.has_attr("nothing"), envs.get_attr("step")[0].__name__)
            envs.save("normalizer.pickle")
            show("normalizer", VecNormalize.load("normalizer.pickle", envs.venv).obs_rms.mean)
            envs.close()

    def models():
        small = {"buffer_size": 200, "learning_starts": 50, "batch_size": 16}
        lean = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
        for kind, name, options in (
            (DQN, "CartPole-v1", small), (DQN, "CartPole-v1", small | lean),
            (DQN, "CartPole-v1", small | {"n_steps": 3}),
            (SAC, "Pendulum-v1", small | {"train_freq": 8}), (PPO, "CartPole-v1", {"n_steps": 64, "n_epochs": 2}),
        ):
            model = kind("MlpPolicy", make_vec_env(name, 2), seed=0, policy_kwargs={"net_arch": [16]}, **options)
            model.learn(300).save("model")
            with zipfile.ZipFile("model.zip") as saved:
                print(saved.namelist(), b"caulk" in saved.read("data"))
            loaded = kind.load("model", make_vec_env(name, 2))
            if kind is not PPO:
                model.save_replay_buffer("buffer.pickle")
                loaded.load_replay_buffer("buffer.pickle")
                buffer = loaded.replay_buffer
                print(type(buffer), buffer.pos, buffer.full)
                show("buffer", buffer.observations, *(field for field in buffer.sample(32) if field is not None))
            show("resumed", loaded.learn(128, reset_num_timesteps=False).policy.parameters_to_vector())
            print(evaluate_policy(loaded, loaded.get_env(), 2))

    print(check_env(gym.make("CartPole-v1")))
    vector_envs()
    models()
"""


def printed_either_way(project, source):
    project.write(source)
    plain, watched = project.python("train.py"), project.caulk("run", "train.py")
    assert (plain.returncode, watched.returncode) == (0, 0), plain.stderr + watched.stderr
    assert watched.stdout == plain.stdout
    assert project.report()["steps"] > 100
    return plain.stdout


def test_gymnasiums_checker_and_vector_envs(project):
    printed = printed_either_way(project, GYMNASIUM)
    assert (printed.count("passes"), printed.count("fails")) == (5, 3)


@pytest.mark.slow
@pytest.mark.frameworks
def test_sb3s_buffers_vector_envs_and_saved_models(project):
    printed = printed_either_way(project, SB3)
    assert (printed.count("normalizer "), printed.count("buffer "), printed.count("resumed ")) == (2, 4, 5)
