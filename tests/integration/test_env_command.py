"""caulk env, on real Gymnasium envs."""

import json
import signal
import time

import manual
import psutil
import pytest

TOY = """
    import ctypes, os, pathlib, time, gymnasium as gym, numpy as np
    KEPT, libc = [], ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p

    class Toy(gym.Env):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
        observation_space = action_space = gym.spaces.Discrete(2)

        def __init__(self, render_mode=None, **faults):
            self.render_mode, self.faults, self.log = render_mode, faults, []
            self.act("construct")

        def act(self, phase):
            match self.faults.get(phase):
                case "global": KEPT.append(np.ones(5000))
                case "own": self.log.append(np.ones(5000))
                case "native": ctypes.memset(libc.malloc(40_000), 1, 40_000)
                case "hang": pathlib.Path("pid").write_text(str(os.getpid())), time.sleep(1000)
                case "crash": ctypes.string_at(0)
                case "raise": raise RuntimeError("\\x1b[31mred")

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.episode = []
            self.act("reset")
            return 0, {}

        def step(self, action):
            self.episode.append(np.ones(1000))
            self.act("step")
            return 0, 0.0, len(self.episode) == 20, False, {}

        def render(self):
            self.act("render")
            return np.zeros((4, 4, 3), np.uint8)

    class Blind(Toy):
        metadata = {"render_modes": []}

    class Plain(Toy):
        def __init__(self):
            super().__init__()

    gym.register("Toy-v0", Toy)
    gym.register("Plain-v0", Plain)
    gym.register("Blind-v0", Blind)
"""


def examine(project, *words):
    project.write(TOY, "toy.py")
    project.done = project.caulk("env", *words, "--json")
    report = json.loads(project.done.stdout)
    manual.check_json("caulk env", [report])
    project.phases = {phase["phase"]: phase for phase in report["phases"]}
    return project.done.returncode, report["verdict"], [phase["outcome"] for phase in report["phases"]]


def test_healthy_env_that_cannot_render(project):
    assert examine(project, "toy:Blind-v0") == (0, "steady", ["flat", "flat", "flat", "skipped"])
    assert not (project.folder / ".caulk").exists()


def test_an_env_that_takes_no_render_mode_is_not_shown_a_type_error(project):
    assert examine(project, "toy:Plain-v0", "--calls", "16")[2][-1] == "skipped"
    assert project.phases["render"]["reason"] == "its constructor takes no render_mode"


def test_each_phase_is_blamed_only_for_its_own_leak(project):
    ends = examine(project, "toy:Toy-v0", "reset=own", "--calls", "1000", "render=native", "construct=global")
    assert ends == (3, "growing", ["leak", "leak", "flat", "leak"])
    construct, reset, render = (project.phases[name]["findings"][0] for name in ("construct", "reset", "render"))
    assert (construct["holder"], reset["holder"], render["kind"]) == ("toy.KEPT[*]", "env<Toy>.log[*]", "native")
    assert reset["bytes_per_step"] == pytest.approx(40_000, rel=0.05) and "libc.malloc" in render["site"]["source"]
    script = project.phases["render"]["reproducer"]
    sizes = [int(line.split()[1]) for line in project.python(project.write(script)).stdout.splitlines()]
    assert "caulk" not in script and sizes[-1] - sizes[0] > 10_000


def test_text_names_the_phase_and_keeps_the_users_words_as_text(project):
    project.write(TOY, "toy.py")
    done = project.caulk("env", "toy:Toy-v0", "step=own", "note='); \x1b[2J", "--phase", "step", "--calls", "500")
    assert done.returncode == 3 and done.stdout.endswith("toy:Toy-v0 leaks in step.\n") and "\x1b" not in done.stdout
    assert "LEAK  retained  +40 kB a step" in done.stdout and "    host" not in done.stdout
    assert """    env = gym.make('toy:Toy-v0', step='own', note="'); \\x1b[2J")\n""" in done.stdout


def test_crash_or_hang_in_one_phase_leaves_the_others(project):
    ends = examine(project, "toy:Toy-v0", "step=hang", "render=crash", "--timeout", "2", "--calls", "16")
    assert ends == (125, "inconclusive", ["flat", "flat", "hung", "crashed"])
    assert "act() at " in project.phases["step"]["reason"] and "SIGSEGV" in project.phases["render"]["reason"]
    done = project.caulk("env", "toy:Toy-v0", "step=raise", "--phase", "step")
    assert done.returncode == 125 and "call 1 raised RuntimeError: \\x1b[31mred (at " in done.stdout


def test_phase_ends_with_the_command(project):
    project.write(TOY, "toy.py")
    command, pid = project.start("env", "toy:Toy-v0", "reset=hang", "--phase", "reset"), project.folder / "pid"
    while not (pid.exists() and pid.read_text()):
        assert command.poll() is None
        time.sleep(0.05)
    command.send_signal(signal.SIGTERM)
    assert command.wait() == 128 + signal.SIGTERM and not psutil.pid_exists(int(pid.read_text()))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["Missing-v0"], "MODULE:ID"),
        (["CartPole-v1", "colour=red"], "keyword arguments"),
        (["CartPole-v1", "fast"], "frameskip=1"),
        (["CartPole-v1", "--calls", "3"], "16 or more"),
    ],
)
def test_bad_input_is_explained(project, words, advice):
    done = project.caulk("env", *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and advice in done.stderr


@pytest.mark.slow
@pytest.mark.frameworks
@pytest.mark.parametrize("words", [["CartPole-v1"], ["ALE/Pong-v5", "frameskip=1"]])
def test_real_envs_are_flat(project, words):
    assert examine(project, *words) == (0, "steady", ["flat"] * 4)
