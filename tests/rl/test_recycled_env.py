"""RecycledEnv, with real workers and envs that really leak."""

import copy
import mmap
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from caulk.rl import RecycledEnv

# Other tests have started threads, so a fork gives a warning.
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:.*fork.*")]


class Leaky(gym.Env):
    """Keeps 1 MB for each episode. `draw` gives its observation."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}

    def __init__(self, draw=lambda env: env.np_random.random(), render_mode=None):
        self.observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
        self.action_space = gym.spaces.Dict(move=gym.spaces.Discrete(1000), turn=gym.spaces.Box(0, 1))
        self.draw, self.render_mode, self.kept, self.level, self.episodes = draw, render_mode, [], 0, 0
        self.parts = {"wind": [np.random.RandomState(1), random.Random(2)]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kept.append(mmap.mmap(-1, 1 << 20))  # not from the allocator, which may have room left
        self.kept[-1].write(bytes(1 << 20))
        self.episodes += 1
        return self.observe(), {}

    def observe(self):
        return np.array([self.draw(self)], float)

    def step(self, action):
        return self.observe(), 1.0, False, False, {}

    def render(self):
        return np.full((64, 64, 3), self.level, np.uint8)


class Echo(Leaky):
    """Returns its action, or calls it."""

    def step(self, action):
        return action(self) if callable(action) else action, 0.0, False, False, {}


def die(env):
    os.kill(os.getpid(), signal.SIGKILL)


def pid_of(env):
    return env.in_worker(lambda _: os.getpid())


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def play(env, episodes=8, steps=4):
    """All that a seeded run sees, with an agent that draws from the same generators as the env may."""
    random.seed(3)
    np.random.seed(4)
    env.action_space.seed(5)
    env.observation_space.seed(6)
    seen = []
    for episode in range(episodes):
        seen.append(env.reset(seed=None if episode else 7))
        for _ in range(steps):
            action = env.action_space.sample()
            seen.append((action, env.step(action), random.random(), np.random.normal()))
    return seen


SHELF = np.random.default_rng(0)
DRAWS = {
    "np_random": lambda env: env.np_random.random(),
    "np.random": lambda env: np.random.normal(),
    "random": lambda env: random.gauss(0, 1),
    "in a member": lambda env: env.parts["wind"][0].normal() + env.parts["wind"][1].random(),
    "in the module": lambda env: SHELF.random(),
    "action space": lambda env: env.action_space.sample()["move"],
    "observation space": lambda env: env.observation_space.sample()[0],
    "made late": lambda env: vars(env).setdefault("late", np.random.default_rng(8)).random(),
    "second name": lambda env: vars(env).setdefault("alias", env.np_random).random() + env.np_random.random(),
}


@pytest.mark.parametrize("draw", DRAWS)
def test_seeded_episodes_are_the_same(draw):
    with RecycledEnv(lambda: Leaky(DRAWS[draw]), "2MB") as env:
        assert data_equivalence(play(env), play(Leaky(DRAWS[draw])), exact=True)
        assert env.replacements >= 2


@pytest.mark.parametrize("draw", ["np_random", "np.random", "action space"])
def test_they_stay_the_same_once_steps_are_no_longer_watched(draw):
    with RecycledEnv(lambda: Leaky(DRAWS[draw]), 1) as env:
        assert data_equivalence(play(env, 4, 100), play(Leaky(DRAWS[draw]), 4, 100), exact=True)


def test_a_generator_that_steps_use_only_later_is_shared_from_the_next_reset():
    def make():
        return Leaky(lambda env: np.random.random() if env.episodes > 1 else 0)

    def draws(env):
        env.reset()
        [env.step(0) for _ in range(300)]
        env.reset()
        env.step(0)
        env.reset()
        np.random.seed(0)
        return env.step(0)[0], np.random.random()

    with RecycledEnv(make) as env:
        assert draws(env) == draws(make())


def test_each_worker_makes_the_same_env():
    def make():
        offset = np.random.random() + random.random()
        return Leaky(lambda env: offset)

    runs = []
    for wrap in (lambda make: RecycledEnv(make, 1)), (lambda make: make()):
        np.random.seed(0)
        random.seed(0)
        with wrap(make) as env:
            runs.append((np.random.random(), play(env)))
    assert data_equivalence(*runs, exact=True)


def test_a_wrapper_outside_draws_from_the_envs_generator():
    def noisy(env):
        return gym.wrappers.TransformReward(env, lambda reward: env.unwrapped.np_random.random())

    with RecycledEnv(Leaky, 1) as env:
        assert data_equivalence(play(noisy(env), 4, 100), play(noisy(Leaky()), 4, 100), exact=True)
        assert env.np_random_seed == 7


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["ale_py:ALE/Breakout-v5", "Hopper-v5", "torch"])
def test_real_envs_play_the_same(name):
    import torch

    class Growing(gym.Wrapper):
        def reset(self, **arguments):
            self.leak = getattr(self, "leak", Leaky())
            self.leak.reset()
            return self.env.reset(**arguments)

    def make():
        return Growing(Leaky(lambda env: torch.rand(()).item()) if name == "torch" else gym.make(name))

    runs = []
    with RecycledEnv(make, 1) as env:
        for one in env, make():
            torch.manual_seed(0)
            runs.append([row[1][:4] if len(row) > 2 else row[0] for row in play(one, 6, 60)])
        assert env.replacements >= 2
    assert data_equivalence(*runs, exact=True)


def test_a_worker_is_replaced_only_at_a_reset_and_only_once_it_has_grown():
    with RecycledEnv(Echo, "10MB") as env:
        env.reset()
        first = pid_of(env)
        env.reset()
        env.step(lambda env: [env.reset() for _ in range(12)])
        assert (pid_of(env), env.replacements) == (first, 0)
        env.reset()
        assert pid_of(env) != first and env.replacements == 1 and has_ended(first)


def test_a_worker_that_runs_out_of_files_is_replaced():
    def make():
        resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 60,) * 2)
        return Leaky(lambda env: len([os.open(os.devnull, os.O_RDONLY) for _ in range(10)]))

    with RecycledEnv(make) as env:
        [env.reset() for _ in range(12)]
        assert env.replacements >= 2


def test_other_state_is_lost_unless_it_is_carried():
    hooks = {"get_state": lambda env: env.episodes, "set_state": lambda env, state: setattr(env, "episodes", state)}
    with RecycledEnv(Leaky, 1) as plain, RecycledEnv(Leaky, 1, **hooks) as hooked:
        for env in plain, hooked:
            env.level = 3
            assert env.set_wrapper_attr("_secret", 4) and not env.set_wrapper_attr("other", 5, force=False)
            [env.reset() for _ in range(7)]
            assert (env.level, env.get_wrapper_attr("_secret"), env.render()[0, 0, 0]) == (3, 4, 3)
        assert plain.episodes < hooked.episodes == 7


def test_it_warns_of_wrappers_whose_state_would_be_lost():
    with pytest.warns(UserWarning, match="NormalizeObservation would start afresh"):
        RecycledEnv(lambda: gym.wrappers.NormalizeObservation(Leaky())).close()


def test_attributes_and_methods_reach_the_env():
    with RecycledEnv(lambda: gym.make("CartPole-v1")) as env:
        obs, _ = env.reset(seed=0)
        assert env.unwrapped.gravity == 9.8 and env.spec.id == "CartPole-v1" and not hasattr(env, "nothing")
        assert env.class_name() == "TimeLimit" and env.has_wrapper_attr("_elapsed_steps")
        with pytest.raises(ValueError, match="read-only"):
            env.state[0] = 1
        env.unwrapped.state = np.zeros(4)
        assert env.in_worker(lambda env, at: env.unwrapped.state[at], 2) == 0 != obs[2]


@pytest.mark.parametrize("make", [lambda: Leaky(render_mode="rgb_array"), lambda: gym.make("Pendulum-v1")])
def test_gymnasiums_checker(make):
    with RecycledEnv(make, 1) as env, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its advice on spaces
        check_env(env, skip_render_check=env.render_mode is None)


IMAGE = np.random.default_rng(0).integers(0, 256, (300, 400, 4), np.uint8)
VALUES = [
    *(
        np.float32(0.1),
        np.int64(-3),
        np.bool_(True),
        np.float16(0.3),
        np.complex64(1j),
        np.longlong(1),
        np.float64(2),
        np.datetime64(1, "s"),
        -1,
        0.5,
        True,
        "é",
        "\udc80",
        (),
        2**70,
        "text",
        b"bytes",
        None,
    ),
    *(np.array(1.5), np.zeros((0, 3)), np.arange(6)[::2], np.arange(6).reshape(2, 3).T, np.arange(3).astype(">i4")),
    *(np.array(["a", "bc"]), np.array([None, 1]), np.zeros(2, [("a", "f4")]), np.zeros(2, "M8[s]")),
    *(IMAGE, IMAGE[::-1, :, :3], IMAGE.transpose(2, 0, 1), np.broadcast_to(IMAGE[0], (9, 400, 4))),
    *({"a": np.ones(2), "b": {"c": np.float64(1)}}, {1: 2}, {"left": IMAGE, "right": IMAGE + 1}, (1, [2, np.ones(1)])),
]


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, dict | tuple | list):
        assert len(got) == len(sent)
        for key in sent if isinstance(sent, dict) else range(len(sent)):
            assert_same(got[key], sent[key])
    elif isinstance(sent, np.ndarray):
        np.testing.assert_array_equal(got, sent, strict=True)
        assert got.flags.writeable and (not sent.size or got.strides == sent.copy("K").strides)
    else:
        assert got == sent


@pytest.mark.parametrize("has_c", [True, False])
def test_values_arrive_as_they_were_sent_and_stay_so(has_c, monkeypatch):
    if not has_c:
        monkeypatch.setattr("caulk.rl._recycling.mailbox.plain", None)
    with RecycledEnv(Echo) as env:
        env.reset()
        for _ in range(2):  # while steps are watched, and after
            for got, sent in zip([env.step(value)[0] for value in VALUES], VALUES, strict=True):
                assert_same(got, sent)
            [env.step(0) for _ in range(256)]


def test_observations_that_get_larger():
    with RecycledEnv(Echo) as env:
        [env.step(0) for _ in range(256)]
        env.in_worker(lambda env: setattr(env, "step", lambda size: (np.ones(size), 0.0, False, False, {})))
        sizes = [10, 20_000, 30_000, 1_000_000, 1_500_000, 5]
        assert [env.step(size)[0].sum() for size in sizes] == sizes


def test_an_image_does_not_go_through_the_socket():
    with RecycledEnv(Echo) as env:
        worker = psutil.Process(pid_of(env))
        assert_same(env.step(IMAGE)[0], IMAGE)
        shared = [part for part in worker.memory_maps() if "memfd:caulk-env" in part.path]
        assert sum(part.rss for part in shared) >= IMAGE.nbytes


def test_the_envs_errors_arrive_and_it_goes_on():
    with RecycledEnv(Echo, on_crash="truncate") as env:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError) as caught:
                env.step(lambda env: 1 / 0)
            assert "in <lambda>" in str(caught.value.__cause__)
            with pytest.raises(TypeError, match="cannot leave its worker.*lock"):
                env.step(lambda env: threading.Lock())
            with pytest.raises(TypeError, match="lock"):
                env.step(threading.Lock())
            assert [env.step(1)[0] for _ in range(256)] == [1] * 256 and not env.replacements


def test_a_crash_is_a_clear_error():
    with RecycledEnv(Echo) as env:
        env.reset(seed=0)
        with pytest.raises(RuntimeError, match=r"ended by signal 9.*memory runs out.*reset\(\) starts a new one"):
            env.step(die)
        with pytest.raises(gym.error.ResetNeeded):
            env.step(1)
        env.reset()
        with pytest.raises(RuntimeError, match="exited with status 3"):
            env.step(lambda env: os._exit(3))


def test_a_crash_truncates_the_episode():
    with RecycledEnv(Echo, on_crash="truncate") as env:
        first, _ = env.reset(seed=0)
        env.step(5)
        frame = env.render()
        with pytest.warns(RuntimeWarning, match="signal 9"):
            *result, info = env.step(die)
        assert result == [5, 0.0, False, True] and "signal 9" in info["worker_crash"]
        assert (env.render() == frame).all()
        assert [first, env.reset()[0]] == [*np.random.default_rng(0).random(2)] and env.step(6)[:4:3] == (6, False)
        os.kill(worker := pid_of(env), signal.SIGKILL)  # while it is idle
        wait_until(lambda: has_ended(worker))
        with pytest.warns(RuntimeWarning):
            env.reset()
        assert env.step(7)[0] == 7


@pytest.mark.filterwarnings("ignore:The env's worker")
def test_an_env_that_always_crashes_is_given_up():
    with RecycledEnv(lambda: Leaky(die), on_crash="truncate") as env, pytest.raises(RuntimeError, match="So did"):
        env.reset()


def test_a_worker_that_dies_as_it_is_replaced_does_no_harm():
    with pytest.warns(RuntimeWarning, match="before its env was closed"):
        with RecycledEnv(type("Brittle", (Leaky,), {"close": die}), 1) as env:
            assert data_equivalence(play(env), play(Leaky()), exact=True) and env.replacements


def test_an_interrupted_call_does_not_answer_the_next():
    def interrupt(env):
        os.kill(owner, signal.SIGINT)
        time.sleep(0.1)
        return "late"

    owner = os.getpid()
    with RecycledEnv(Echo) as env:
        with pytest.raises(KeyboardInterrupt):
            env.step(interrupt)
        assert env.step("next")[0] == "next"
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:  # as a scheduler sends to a whole job
            os.kill(pid_of(env), number)
        assert env.step(1)[0] == 1 and not env.replacements


@pytest.mark.parametrize("how", ["close", "drop"])
def test_it_closes_the_env_and_leaves_no_process(tmp_path, how):
    class Serving(Leaky):
        def close(self):
            (tmp_path / "closed").touch()

    before = psutil.Process().num_fds()
    env = RecycledEnv(Serving)
    later = RecycledEnv(Leaky)  # its processes have copies of the first one's socket
    pids = env.in_worker(lambda _: [os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid])
    if how == "close":
        env.close()
        env.close()
        with pytest.raises(RuntimeError, match="is closed"):
            env.reset()
    del env
    assert (tmp_path / "closed").exists() and has_ended(pids[0]) and has_ended(pids[1])
    wait_until(lambda: has_ended(pids[2]))
    later.close()
    assert psutil.Process().num_fds() <= before


def test_the_worker_ends_with_its_keeper():
    with RecycledEnv(Leaky) as env:
        worker, keeper = env.in_worker(lambda _: [os.getpid(), os.getppid()])
        os.kill(keeper, signal.SIGKILL)
        wait_until(lambda: has_ended(worker))
        with pytest.raises(RuntimeError, match="Make a new RecycledEnv"):
            env.reset()


SCRIPT = """
import os, subprocess, sys, time
import gymnasium as gym
import numpy as np
from caulk.rl import RecycledEnv

class Mine(gym.Env):
    observation_space, action_space, kept = gym.spaces.Box(0, 1), gym.spaces.Discrete(2), []
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kept.append(os.urandom(3_000_000))
        return self.np_random.random(1, np.float32), {}
    def step(self, action):
        return self.np_random.random(1, np.float32), 1.0, bool(action), False, {}
"""


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("is_busy", [False, True])
def test_no_process_outlives_a_killed_program(project, kill, is_busy):
    source = f"""{SCRIPT}
def tell(env):
    print(os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
    time.sleep(600 * {is_busy})
env = RecycledEnv(Mine)
env.in_worker(tell)
time.sleep(600)
"""
    command = [sys.executable, project.folder / project.write(source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as program:
        pids = list(map(int, program.stdout.readline().split()))
        kill(program.pid, signal.SIGKILL)
    assert len(pids) == 3
    wait_until(lambda: all(map(has_ended, pids)))


def test_a_script_with_no_main_guard_runs_once_and_prints_in_order(project):
    source = f"""{SCRIPT}
import atexit
atexit.register(print, "exit")
print("start")
gym.register("Mine-v0", Mine)
env = RecycledEnv(lambda: gym.make("Mine-v0"), 1)
for episode in range(5):
    env.reset()
    env.in_worker(lambda _: print("in"))
    print("out")
print(env.replacements > 0)
"""
    project.environment.pop("PYTHONUNBUFFERED", None)
    done = project.python(project.write(source))
    assert (done.stdout.split(), done.stderr) == (["start", *["in", "out"] * 5, "True", "exit"], "")


@pytest.mark.parametrize(
    ("library", "method"),
    [("gymnasium", "fork"), ("gymnasium", "spawn"), pytest.param("sb3", "fork", marks=pytest.mark.frameworks)],
)
def test_inside_a_vector_envs_daemons(project, library, method):
    source = f"""{SCRIPT}
def play(make):
    if "{library}" == "sb3":
        from stable_baselines3.common.vec_env import SubprocVecEnv
        envs = SubprocVecEnv([make] * 2, "{method}")
        envs.seed(0)
        envs.reset()
    else:
        envs = gym.vector.AsyncVectorEnv([make] * 2, context="{method}")
        envs.reset(seed=0)
    seen = [envs.step(np.array([1, step % 2]))[0].tolist() for step in range(20)]
    counts = envs.get_attr("replacements") if make is not Mine else None
    envs.close()
    return seen, counts

if __name__ == "__main__":
    seen, counts = play(lambda: RecycledEnv(Mine, "1MB"))
    print(seen == play(Mine)[0], min(counts) > 0)
"""
    done = project.python(project.write(source))
    assert done.stdout == "True True\n", done.stderr


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"make_env": Leaky()}, TypeError, "function that makes the env"),
        ({"make_env": dict}, TypeError, "must return one gymnasium.Env"),
        ({"make_env": lambda: gym.make("Nothing-v0")}, gym.error.NameNotFound, "Nothing"),
        ({"make_env": lambda: die(None)}, RuntimeError, r"signal 9.* in make_env\(\)"),
        ({"max_growth": "lots"}, ValueError, "max_growth must be a number of bytes, or a size"),
        ({"max_growth": 0}, ValueError, "max_growth must be at least 1"),
        ({"on_crash": "ignore"}, ValueError, "on_crash must be"),
        ({"get_state": vars}, TypeError, "Give both"),
    ],
)
def test_bad_arguments(arguments, error, words):
    before = psutil.Process().children()
    with pytest.raises(error, match=words):
        RecycledEnv(**{"make_env": Leaky} | arguments)
    assert psutil.Process().children() == before


def test_it_stays_in_its_process():
    with RecycledEnv(Leaky) as env, RecycledEnv(lambda: Leaky(lambda _: env.reset())) as child:
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            copy.deepcopy(env)
        with pytest.raises(RuntimeError, match="only in the process that made it"):
            child.reset()
        env.reset()


def test_a_system_with_no_fork(monkeypatch):
    monkeypatch.delattr(os, "fork")
    with pytest.raises(NotImplementedError, match="this system cannot"):
        RecycledEnv(Leaky)
