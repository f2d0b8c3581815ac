"""Each step is counted once. The scripts print the truth, counted in their own way."""

import pytest

COUNTED_ENV = """
    import multiprocessing
    import gymnasium as gym
    import numpy as np

    class Corridor(gym.Env):
        "Ends after five steps."
        observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)
        def reset(self, *, seed=None, options=None):
            self.position = 0
            return np.zeros(1, np.float32), {}
        def step(self, action):
            self.position += 1
            return np.zeros(1, np.float32), 0.0, np.bool_(self.position == 5), False, {}

    def walk(steps):
        env = gym.wrappers.RecordEpisodeStatistics(Corridor())
        env.reset()
        for _ in range(steps):
            if env.step(0)[2]:
                env.reset()
"""


def counts(project, source):
    project.write(COUNTED_ENV, "corridor.py")
    report = project.judge(source)
    assert report["blind_spots"] == []
    return report["steps"], report["episodes"]


def test_wrapped_env(project):
    assert counts(project, "import corridor; corridor.walk(52)") == (52, 10)
    assert project.report()["resets"] == 11


def test_frame_skip_and_mixins_count_the_outer_step(project):
    source = """
        import gymnasium as gym, corridor
        class Skipping:
            def step(self, action):
                return [self.env.step(action) for _ in range(4)][-1]
        class Skip(Skipping, gym.Wrapper): pass
        env = Skip(corridor.Corridor())
        env.reset()
        for _ in range(7): env.step(0)
    """
    assert counts(project, source)[0] == 7


@pytest.mark.parametrize("kind", ["Sync", "Async"])
@pytest.mark.parametrize("mode, expected", [("NextStep", (3 * 50, 30)), ("SameStep", (3 * 60, 36))])
def test_vector_env(project, kind, mode, expected):
    source = f"""
        import gymnasium as gym, corridor
        if __name__ == "__main__":
            envs = gym.vector.{kind}VectorEnv([corridor.Corridor] * 3, autoreset_mode="{mode}")
            envs = gym.wrappers.vector.NormalizeReward(envs)
            envs.reset()
            for _ in range(60): envs.step(envs.action_space.sample())
            envs.close()
    """
    assert counts(project, source) == expected


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_independent_actors_add_up(project, method):
    source = f"""
        import multiprocessing, corridor
        if __name__ == "__main__":
            corridor.walk(10)
            actors = [multiprocessing.get_context("{method}").Process(target=corridor.walk, args=[20]) for _ in "ab"]
            for actor in actors: actor.start()
            for actor in actors: actor.join()
    """
    assert counts(project, source) == (50, 10)


def test_manual_steps_replace_the_automatic_ones(project):
    assert counts(project, "import caulk, corridor; corridor.walk(10); caulk.step(300); caulk.step()")[0] == 301


@pytest.mark.frameworks
@pytest.mark.parametrize("kind", ["Dummy", "Subproc"])
def test_stable_baselines(project, kind):
    source = f"""
        import corridor
        from stable_baselines3 import A2C
        from stable_baselines3.common import vec_env
        if __name__ == "__main__":
            envs = vec_env.VecNormalize(vec_env.{kind}VecEnv([corridor.Corridor] * 2))
            A2C("MlpPolicy", envs, n_steps=5).learn(100)
            envs.close()
    """
    assert counts(project, source) == (100, 20)
    assert project.report()["updates"] == 10


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "env",
    [
        "make()",
        pytest.param("SerialEnv(2, make)", marks=pytest.mark.slow),
        "ParallelEnv(2, make, mp_start_method='fork')",
    ],
)
def test_torchrl(project, env):
    source = f"""
        import corridor
        from torchrl.collectors import Collector
        from torchrl.envs import GymWrapper, ParallelEnv, SerialEnv, StepCounter, TransformedEnv
        make = lambda: TransformedEnv(GymWrapper(corridor.Corridor()), StepCounter())
        collector = Collector({env}, frames_per_batch=20, total_frames=100)
        assert sum(batch.numel() for batch in collector) == 100
        collector.shutdown()
    """
    # ParallelEnv takes one step of its own, in a throwaway env, to learn the specs.
    assert counts(project, source) == (100 + env.startswith("Parallel"), 20)


@pytest.mark.frameworks
@pytest.mark.parametrize("dream", ["Dream()", "TransformedEnv(Dream(), StepCounter())"])
def test_steps_in_a_torchrl_world_model_are_not_env_steps(project, dream):
    source = f"""
        import corridor, torch
        from tensordict import TensorDict
        from torchrl.data import Composite, Unbounded
        from torchrl.envs import GymWrapper, ModelBasedEnvBase, StepCounter, TransformedEnv

        class Dream(ModelBasedEnvBase):
            def __init__(self):
                super().__init__(torch.nn.Identity())
                self.observation_spec = Composite(state=Unbounded((2,)))
                self.action_spec, self.reward_spec = Unbounded((1,)), Unbounded((1,))

            def _reset(self, data):
                return self.observation_spec.zero().update(self.full_done_spec.zero())

            def _step(self, data):
                return self._reset(data).update(TensorDict(reward=torch.zeros(1)))

        real, dream = GymWrapper(corridor.Corridor()), {dream}
        for _ in range(4):
            assert len(real.rollout(10, break_when_any_done=False)) == 10
            assert len(dream.rollout(15)) == 15
    """
    assert counts(project, source) == (40, 8)


@pytest.mark.frameworks
def test_a_round_of_optimizers_is_one_update(project):
    report = project.judge("""
        import torch
        class Logged(torch.optim.SGD):
            def step(self):
                super().step()
        weights = [torch.ones(1, requires_grad=True)]
        optimizers = [torch.optim.SGD(weights, lr=1), Logged(weights, lr=1), torch.optim.Adam(weights)]
        for _ in range(9):
            for optimizer in optimizers: optimizer.step()
    """)
    assert (report["updates"], report["steps"]) == (9, None)


def test_step_that_is_assigned_to_an_instance_is_counted_through_any_wrapper(project):
    report = project.judge("""
        import gymnasium as gym
        class Jitted(gym.Env):
            action_space = observation_space = gym.spaces.Discrete(2)
            def __init__(self):
                self.step, self.reset = lambda action: (0, 0.0, False, False, {}), lambda **options: (0, {})
        gym.register("Jitted-v0", Jitted)
        for env in (gym.make("Jitted-v0", disable_env_checker=True), gym.Wrapper(Jitted())):
            env.reset()
            for step in range(50):
                env.step(0)
    """)
    assert report["steps"] == 100


@pytest.mark.frameworks
def test_a_new_optimizer_begins_an_update(project):
    report = project.judge("""
        import torch
        trials = []
        for _ in range(5):
            trials.append([torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1) for _ in "ab"])
            for optimizer in trials[-1] * 3: optimizer.step()
    """)
    assert report["updates"] == 15


@pytest.mark.parametrize("size, expected", [("num_envs", (40, 20)), ("num_agents", (10, 0))])
def test_a_plain_env_with_several_flags_is_a_batch_only_if_it_says_so(project, size, expected):
    source = f"""
        import gymnasium as gym, numpy as np
        class Several(gym.Env):
            {size} = 4
            def step(self, action): return 0, 0.0, np.arange(4) < 2, np.zeros(4, bool), {{}}
        env = gym.Wrapper(Several())
        for _ in range(10): env.step(0)
    """
    assert counts(project, source) == expected


def install(project, name, source):
    project.write(source, f"site-packages/{name}.py")
    project.write("", f"site-packages/{name}-1.0.dist-info/RECORD")
    project.environment["PYTHONPATH"] = str(project.folder / "site-packages")


def test_envs_inside_jax_are_a_blind_spot_until_steps_are_given(project):
    install(project, "brax", "")
    (spot,) = project.judge("import brax")["blind_spots"]
    assert "Brax" in spot and "caulk.step" in spot
    assert project.judge("import brax, caulk; caulk.step()")["blind_spots"] == []


def test_a_run_that_is_stopped_in_its_imports_says_so(project):
    install(project, "heavy", "import time; time.sleep(60)")
    (spot,) = project.judge("import heavy", "--for", "1s")["blind_spots"]
    assert "still importing heavy" in spot
    project.write("import time; time.sleep(60)", "own.py")
    assert project.judge("import own", "--for", "1s")["blind_spots"] == []


def test_a_loop_that_steps_on_past_the_time_limit_ends_one_episode(project):
    source = """
        import gymnasium as gym, corridor
        env = gym.wrappers.TimeLimit(corridor.Corridor(), 2)
        for episode in range(4):
            env.reset()
            while not env.step(0)[2]:
                pass
    """
    assert counts(project, source) == (20, 4)
