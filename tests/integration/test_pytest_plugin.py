"""The pytest plugin, in real runs of pytest. In each suite a test's name says how it must end."""

import re
import subprocess
import sys
from importlib.metadata import entry_points
from xml.etree import ElementTree

import pytest

PYTEST = ["-m", "pytest", "-p", "caulk.pytest_plugin", "-p", "no:cacheprovider", "--junitxml=out.xml"]
HEAD = """
import asyncio, collections, ctypes, functools, itertools, logging, os, unittest, warnings
from unittest import mock
import numpy as np, pytest, caulk

no_leak, KEPT, COUNT = pytest.mark.no_leak, [], itertools.count()
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

class Agent:
    def __init__(self):
        self.history = []

@pytest.fixture
def agent():
    return Agent()

def train(steps, each):
    import gymnasium as gym
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    for step in range(steps):
        if env.step(step % 2)[2]:
            env.reset()
        each()
"""


def run(project, source, *options, launcher=None):
    """For each test, how it ended and its message."""
    project.write(source, "body.txt")
    project.write(HEAD + (project.folder / "body.txt").read_text(), "test_it.py")
    (project.folder / "body.txt").unlink()
    project.environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    project.done = (launcher or project.python)(*PYTEST, *options)
    ends = {}
    for case in ElementTree.parse(project.folder / "out.xml").iter("testcase"):
        end = next((part for part in case if part.tag in ("failure", "skipped", "error")), None)
        is_xfail = end is not None and end.get("type") == "pytest.xfail"
        word = "passes" if end is None else "xfails" if is_xfail else {"failure": "fails", "skipped": "skips"}[end.tag]
        ends[case.get("name")] = word, "" if end is None else f"{end.get('message')}\n{end.text}"
    return ends


def messages(project, source, *options, **keywords):
    ends = run(project, source, *options, **keywords)
    expected = {name: re.search("passes|xfails|fails|skips", name)[0] for name in ends}
    assert ends and {name: word for name, (word, _) in ends.items()} == expected, project.done.stdout
    return {name.removeprefix("test_"): message for name, (_, message) in ends.items()}


def test_short_test_is_repeated_and_only_its_own_growth_is_blamed(project):
    told = messages(
        project,
        """
        @no_leak
        @pytest.mark.parametrize("keeps", [True, False], ids=["fails", "passes"])
        def test_fixture(agent, keeps):
            frame = np.ones(1000)
            agent.history.append(frame) if keeps else None

        @functools.lru_cache(maxsize=50_000)
        def table(key):
            return np.ones(100)

        @functools.cache
        def warm_up():
            return np.ones(5_000_000)

        @no_leak
        def test_passes_with_caches():
            table(next(COUNT)), warm_up()

        @no_leak
        def test_passes_with_output(capsys, caplog, recwarn, monkeypatch, request):
            print("x" * 1000), logging.warning("%s", np.ones(1000)), warnings.warn("careful")
            monkeypatch.setattr(Agent, "layers", (np.ones(1000), getattr(Agent, "layers", None)), raising=False)
            request.addfinalizer(functools.partial(os.close, os.open(os.devnull, os.O_RDONLY)))
            assert (len(capsys.readouterr().out), len(caplog.records), len(recwarn)) == (1001, 1, 1)

        @no_leak(calls=200)
        def test_fails_and_prints_once():
            print("once"), logging.warning("logged")
            KEPT.append(bytes(1000))

        @no_leak
        def test_skips_for_it_cannot_be_repeated(tmp_path):
            (tmp_path / "folder").mkdir()

        @pytest.fixture
        def make_agent():
            made = []
            yield lambda: made.append(Agent())
            made.clear()

        @no_leak
        def test_skips_for_its_factory(make_agent):
            make_agent()

        @no_leak
        def test_fails_by_itself():
            assert 1 + 1 == 3

        @no_leak
        def test_skips_by_itself():
            pytest.skip("not today")

        @pytest.mark.xfail(strict=True)
        @no_leak(calls=40)
        def test_xfails():
            KEPT.append(np.ones(10_000))

        @pytest.mark.parametrize("_", [pytest.param(0, id="fails", marks=mark) for mark in (
            no_leak("2kB"), no_leak(per_step="plenty"), no_leak(peak=5), no_leak(calls=3), no_leak(limit=1)
        )])
        def test_misuse(_):
            pass
        """,
    )
    leak = told["fixture[fails]"]
    assert "LEAK  retained  +8.2 kB a step" in leak and "test_fixture() local agent" in leak and ".history" in leak
    assert "frame = np.ones(1000)" in leak
    assert "call 2 raised FileExistsError" in told["skips_for_it_cannot_be_repeated"]
    assert "assert (1 + 1) == 3" in told["fails_by_itself"] and "caulk/" not in told["fails_by_itself"]
    assert "make_agent keeps what each call makes" in told["skips_for_its_factory"]
    assert "not today" in told["skips_by_itself"]
    assert all("@pytest.mark.no_leak: " in text for name, text in told.items() if name.startswith("misuse"))
    assert project.done.stdout.count("\nonce\n") == len(re.findall("WARNING .* logged", project.done.stdout)) == 1
    assert {path.name for path in project.folder.iterdir()} == {"test_it.py", "pace.py", "out.xml"}


def test_training_loop_is_run_once_and_judged_by_its_steps(project):
    told = messages(
        project,
        """
        RUNS = []

        @no_leak
        def test_fails(agent):
            train(600, lambda: agent.history.append(np.ones(1000)))

        @no_leak
        def test_passes_with_a_buffer_and_output():
            RUNS.append(1)
            replay, spy = np.zeros((100_000, 1000)), mock.Mock()
            def each():
                replay[next(COUNT)] = 1
                print("x" * 10_000), logging.warning("y" * 3000), warnings.warn("z" * 1000, DeprecationWarning)
                spy(np.ones(1000))
            train(1000, each)

        def test_passes_for_that_ran_once():
            assert RUNS == [1]

        @no_leak(calls=1)
        def test_skips_with_too_few_steps():
            train(50, lambda: None)

        @pytest.mark.parametrize("_", [
            pytest.param(0, id="fails", marks=no_leak(peak="30MB", calls=1)),
            pytest.param(0, id="passes", marks=no_leak(peak="60MB", calls=16)),
        ])
        def test_peak(_):
            np.ones(5_000_000)
        """,
        "--capture=sys",
    )
    assert "600 env steps of one run" in told["fails"] and "test_fails() local agent" in told["fails"]
    assert "50 env steps" in told["skips_with_too_few_steps"]
    assert re.search(r"peaked (39|40|41) MB .* limit is 30 MB", told["peak[fails]"])


def test_unittest_and_async_cases_under_xdist(project):
    told = messages(
        project,
        """
        @no_leak(calls=100)
        class Plain(unittest.TestCase):
            def setUp(self):
                self.agent = Agent()

            def test_fails(self):
                self.agent.history.append(np.ones(1000))

            def test_passes(self):
                self.addCleanup(os.close, os.open(os.devnull, os.O_RDONLY))

            def test_skips(self):
                self.agent.history.append(1)
                self.assertEqual(self.agent.history, [1])

        @no_leak(calls=100)
        class Async(unittest.IsolatedAsyncioTestCase):
            async def test_async_fails(self):
                KEPT.append(await asyncio.sleep(0, np.ones(1000)))

            async def test_async_passes(self):
                await asyncio.sleep(0, np.ones(1000))
        """,
        *("-p", "xdist.plugin", "-n", "2"),
    )
    assert "test_fails() local self.agent" in told["fails"] and "test_it.KEPT" in told["async_fails"]
    assert "2 flat, 2 failed, 1 not judged" in project.done.stdout


ORDINARY = """
    def test_passes_with_a_side_effect():
        with open("ran.txt", "a") as file:
            file.write("once")

    def test_passes_with_a_rollout_of_its_own():
        frames = []
        train(600, lambda: frames.append(np.ones(1000)))

    def test_passes_with_open_patched():
        with mock.patch("builtins.open") as patched:
            train(600, lambda: None)
        patched.assert_not_called()

    def test_fails():
        train(600, lambda: KEPT.append(np.ones(1000)))
"""


def test_ordinary_suite_is_run_once_and_fails_only_for_what_it_leaves_behind(project):
    told = messages(
        project, "\n    import gymnasium; gymnasium.make('CartPole-v1')" + ORDINARY, "--caulk", "-W", "error"
    )
    assert (project.folder / "ran.txt").read_text() == "once" and "test_it.KEPT" in told["fails"]
    assert "1 flat, 1 failed, 1 grew while running, 1 too short to judge" in project.done.stdout
    assert "local frames" in project.done.stdout
    assert "Fingerprint" not in told["fails"] and "With -v" in told["fails"]
    _, verbose = run(project, ORDINARY, "--caulk", "-k", "fails", "-vv")["test_fails"]
    accepted = re.search(r"Fingerprint +(\w+)", verbose)[1]
    project.write(f'[tool.caulk]\nignore = ["{accepted}"]', "pyproject.toml")
    assert run(project, ORDINARY, "--caulk", "-k", "fails") == {"test_fails": ("passes", "")}
    assert "1 flat" in project.done.stdout


def test_unused_it_loads_nothing_and_says_nothing(project):
    source = """
        def test_passes():
            import sys
            assert {name for name in sys.modules if name.startswith("caulk")} == {"caulk", "caulk.pytest_plugin"}
    """
    messages(project, source, "--strict-markers")
    assert "= caulk =" not in project.done.stdout


@pytest.mark.parametrize("launched", [False, True])
def test_c_memory_fails_either_way_and_has_its_line_under_caulk_run(project, launched):
    source = """
        @no_leak(calls=400)
        @pytest.mark.parametrize("frees", [False, True], ids=["fails", "passes"])
        def test_c(frees):
            block = libc.malloc(50_000)
            ctypes.memset(block, 1, 50_000)
            libc.free(block) if frees else None
    """
    launcher = (lambda *words: project.caulk("run", *words)) if launched else None
    text = messages(project, source, "-W", "error", launcher=launcher)["c[fails]"]
    expected = ("LEAK  native", "block = libc.malloc") if launched else ("LEAK  unattributed  +50 kB", "`caulk run`")
    assert all(part in text for part in expected), text


def test_installed_package_offers_the_plugin(project):
    if not entry_points(group="pytest11", name="caulk"):
        pytest.skip("caulk is not installed from this source")
    assert "--caulk" in project.python("-m", "pytest", "--help").stdout
    assert "--caulk" not in project.python("-m", "pytest", "--help", "-p", "no:caulk").stdout


@pytest.mark.slow
@pytest.mark.frameworks
def test_with_torch_jax_and_stable_baselines(project):
    told = messages(
        project,
        """
        import torch

        @pytest.fixture
        def net():
            net = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
            net.optimizer, net.losses, net.total = torch.optim.Adam(net.parameters()), [], 0
            return net

        def update(net):
            loss = net(torch.ones(32, 4)).pow(2).mean()
            net.optimizer.zero_grad(), loss.backward(), net.optimizer.step()
            return loss

        @no_leak
        def test_passes_with_numbers(net):
            net.losses.append(update(net).item())

        @no_leak
        def test_fails_with_graphs(net):
            for _ in range(800):
                net.losses.append(update(net))

        @no_leak(calls=1000)
        def test_fails_with_a_chain(net):
            net.total = net.total + update(net)

        @no_leak
        def test_passes_with_a_replay_buffer():
            from stable_baselines3 import DQN
            DQN("MlpPolicy", "CartPole-v1", learning_starts=300).learn(2000)

        @pytest.fixture
        def double():
            import jax
            return jax.jit(lambda x: 2 * x)

        @no_leak
        def test_passes_with_one_compile(double):
            double(np.ones(3)).block_until_ready()

        @no_leak(calls=60)
        def test_fails_with_many_compiles(double):
            double(np.ones(1 + next(COUNT))).block_until_ready()
        """,
    )
    assert "LEAK  autograd" in told["fails_with_graphs"] and ".losses" in told["fails_with_graphs"]
    assert "LEAK  autograd" in told["fails_with_a_chain"] and ".total" in told["fails_with_a_chain"]
    assert "LEAK  recompile" in told["fails_with_many_compiles"]


@pytest.mark.slow
@pytest.mark.parametrize("busy", [False, True], ids=["quiet", "busy"])
@pytest.mark.parametrize("keeps", [False, True], ids=["healthy", "leaking"])
@pytest.mark.parametrize("steps", [0, 600], ids=["repeated", "loop"])
def test_hundred_runs_agree(project, steps, keeps, busy):
    source = f"""
        @no_leak
        @pytest.mark.parametrize("run", range(25))
        def test_{"fails" if keeps else "passes"}(agent, run):
            def each():
                frame = np.ones(250)
                logging.warning("step")
                agent.history.append(frame) if {keeps} else None
            train({steps}, each) if {steps} else each()
    """
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * busy)]
    try:
        told = [text for _ in range(4) for text in messages(project, source, "--show-capture=no").values()]
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert len(told) == 100 and all(("LEAK  retained" in text) == keeps for text in told)
