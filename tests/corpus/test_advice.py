"""Whose bug a leak is, and advice that its reader can follow: each test follows it, and sees the memory stay flat."""

import re
import textwrap

import pytest
import toy_library
from known_answers import alarms_in

HEADER = "import gc, multiprocessing\nimport numpy as np\nimport toysim\nfrom pace import paced\n"
TORCH = "import torch\nfrom pace import paced\nnet = torch.nn.Sequential(torch.nn.Linear(4, 4000), torch.nn.Tanh())\n"
JAX = "import functools, jax\nimport numpy as np\nfrom pace import paced\n"
BISECT = "`caulk bisect toy-sim latest 1.2 -- python train.py`"
IN_A_WORKER = """
def play(_):
    for step in paced(200, 1):
        {}
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    pool.map(play, range(24), chunksize=1)
"""


@pytest.fixture(autouse=True)
def library(project):
    toy_library.install(project)


def assert_flat(project, source, *options):
    report = project.judge(source, *options)
    assert report["verdict"] in ("steady", "bounded") and not alarms_in(report), project.done.stderr


def assert_in_library(leak, file, text, function):
    place = {"file": file, "line": toy_library.line_of(file, text), "function": function}
    assert leak["library"].items() >= {"package": "toy-sim", "version": "1.2", **place}.items()


def test_librarys_container_under_the_users_variable(project):
    make = "toysim.Wrapper(toysim.Limit(toysim.Check(toysim.Sim())))"
    source = (
        f"{HEADER}class Agent: pass\nagent = Agent()\nagent.env = {make}\nfor step in paced():\n    agent.env.reset()\n"
    )
    leak = project.only_leak(source)
    assert_in_library(leak, "toysim/__init__.py", "_handlers.append", "reset")
    assert leak["holder"] == "agent.env<Sim>._handlers[*]"
    assert BISECT in leak["fix"] and BISECT in project.done.stderr and "deque" not in leak["fix"]
    assert "replace env with a new one" in leak["fix"]
    assert_flat(project, f"{source}    if step % 20 == 0:\n        agent.env = {make}\n")


def test_librarys_global(project):
    leak = project.only_leak(f"{HEADER}sim = toysim.Sim()\nfor step in paced():\n    sim.load()")
    assert_in_library(leak, "toysim/__init__.py", "_scenes.append", "load")
    assert BISECT in leak["fix"] and "maxtasksperchild=1" in leak["fix"] and "replace sim" not in leak["fix"]
    assert_flat(project, HEADER + IN_A_WORKER.format("toysim.Sim().load()"))


def test_librarys_views(project):
    source = f"{HEADER}sim = toysim.Sim()\nfor step in paced():\n    sim.look()\n"
    leak = project.only_leak(source)
    assert_in_library(leak, "toysim/__init__.py", "crops.append", "look")
    assert leak["kind"] == "view" and ".copy()" not in leak["fix"] and "replace sim with a new one" in leak["fix"]
    assert_flat(project, f"{source}    if step % 20 == 0:\n        sim = toysim.Sim()\n")


def test_what_the_user_gives_a_library_is_no_bug_of_its(project):
    source = f"{HEADER}log = toysim.Log()\nfor step in paced():\n    row = np.ones(2500)\n    log.add(row)\n"
    leak = project.only_leak(source)
    assert (leak["site"]["line"], leak["stored_at"]["line"], leak["library"]["function"]) == (7, 8, "add")
    assert "log keeps all that it is given" in leak["fix"] and "bisect" not in leak["fix"]
    assert_flat(project, f"{source}    if step % 20 == 0:\n        log.clear()\n")


def test_librarys_objects_in_the_users_list_are_the_users_leak(project):
    leak = project.only_leak(f"{HEADER}kept = []\nfor step in paced(400):\n    kept.append(toysim.Batch())")
    assert leak["library"] is None and "deque" in leak["fix"]


def test_installed_trainer(project):
    leak = project.only_leak("from toysim import train\ntrain.main()")
    assert_in_library(leak, "toysim/train.py", "frames.append", "main")
    assert BISECT in leak["fix"]


def test_librarys_c_memory(project):
    toy_library.build_engine(project)
    header = f"{HEADER}from toysim import physics\n"
    leak = project.only_leak(f"{header}for step in paced(4000, 6):\n    physics.add_body()")
    assert_in_library(leak, "toysim/physics.py", "_engine.engine_add_body", "add_body")
    assert (leak["library"]["object"], leak["library"]["symbol"]) == ("libengine.so", "engine_add_body")
    assert leak["native_frames"][0].startswith("libengine.so: engine_add_body+0x")
    assert BISECT in leak["fix"] and "maxtasksperchild=1" in leak["fix"] and "caulk.rl.RecycledEnv" in leak["fix"]
    assert_flat(project, header + IN_A_WORKER.format("physics.add_body()"))


def test_librarys_descriptors(project):
    leak = project.only_leak(f"{HEADER}for step in paced(400):\n    toysim.Maze().close()")
    assert_in_library(leak, "toysim/__init__.py", "mkstemp", "__init__")
    assert BISECT in leak["fix"] and "make one and reuse it" in leak["fix"]
    assert_flat(project, f"{HEADER}maze = toysim.Maze()\nfor step in paced(400):\n    maze.file")


def test_librarys_cycle(project):
    source = f"{HEADER}gc.disable()\nfor step in paced(400):\n    batch = toysim.Batch()\n    batch.mean()\n"
    leak = project.only_leak(source)
    assert_in_library(leak, "toysim/__init__.py", "def along", "along")
    assert (leak["kind"], leak["stored_at"]["line"], leak["stored_at"]["likely"]) == ("cycle", 8, True)
    assert BISECT in leak["fix"] and "gc.collect()" in leak["fix"]
    assert_flat(project, f"{source}    if step % 20 == 0:\n        gc.collect(0)\n")


def test_librarys_cycle_through_an_attribute_beside_another_in_the_standard_library(project):
    start = f"{HEADER}import json\nfrom toysim import video\ngc.disable()\nfor step in paced(400):\n"
    leak = project.only_leak(f"{start}    json.dumps([1], indent=1)\n    video.Clip()")
    assert_in_library(leak, "toysim/video.py", "def frame_at", "frame_at")
    assert (leak["kind"], leak["stored_at"]["line"]) == ("cycle", 10)


def test_users_function_that_calls_itself(project):
    nested = """
        def search(board):
            def value(depth):
                return value(depth - 1) if depth else board[0]
            return value(2)
    """
    plain = "def value(board, depth):\n    return value(board, depth - 1) if depth else board[0]\n"
    loop = "gc.disable()\nfor step in paced(400):\n    search(np.ones(50_000))"
    leak = project.only_leak(HEADER + textwrap.dedent(nested).lstrip() + loop)
    assert (leak["kind"], leak["stored_at"]["line"], leak["library"]) == ("cycle", 6, None)
    assert "Define value() at the top level" in leak["fix"]
    assert_flat(project, f"{HEADER}{plain}def search(board):\n    return value(board, 2)\n{loop}")


@pytest.mark.frameworks
def test_librarys_graphs(project):
    start = f"{TORCH}from toysim.learning import Critic\ncritic = Critic()\nfor step in paced():\n"
    leak = project.only_leak(f"{start}    critic.score()")
    assert_in_library(leak, "toysim/learning.py", "_values.append", "score")
    assert leak["kind"] == "autograd" and "torch.no_grad()" in leak["fix"] and ".item()" not in leak["fix"]
    report = project.judge(f"{start}    with torch.no_grad():\n        critic.score()")
    assert "autograd" not in {finding["kind"] for finding in report["findings"]}
    assert_flat(project, f"{start}    critic.score()\n    if step % 20 == 0:\n        critic = Critic()")


@pytest.mark.frameworks
def test_graphs_that_the_user_gives_a_library(project):
    start = f"{TORCH}import toysim\nlog = toysim.Log()\nfor step in paced():\n    value = net(torch.ones(4)).sum()\n"
    leak = project.only_leak(f"{start}    log.add(value)")
    assert (leak["kind"], leak["stored_at"]["line"]) == ("autograd", 8)
    assert leak["fix"].startswith("Give log tensors without their graphs: value.detach()")
    report = project.judge(f"{start}    log.add(value.detach())")
    assert "autograd" not in {finding["kind"] for finding in report["findings"]}


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "value, method",
    [
        ("net(torch.ones(16, 4))[0].exp()", ".detach().clone()"),
        ("torch.ones(100, 40, 40)[0]", ".clone()"),
        ("torch.ones(40_000, 4)[0]", ".tolist()"),
    ],
)
def test_only_a_number_is_told_to_become_one(project, value, method):
    start = f"{TORCH}import collections\nkept = collections.deque(maxlen=600)\nfor step in paced(500):\n"
    leak = project.only_leak(f"{start}    kept.append({value})")
    assert method in leak["fix"] and ".item()" not in leak["fix"]
    report = project.judge(f"{start}    kept.append({value}{method})")
    assert not {"autograd", "view"} & {finding["kind"] for finding in report["findings"]}


@pytest.mark.frameworks
def test_autograd_functions_ctx(project):
    source = """
        import torch
        from pace import paced
        class Squash(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                out = x.tanh()
                ctx.out = out
                ctx.total = total = out.sum()
                return out, total
            @staticmethod
            def backward(ctx, gradient, _):
                return gradient * (1 - ctx.out ** 2)
        weights = torch.ones(10_000, requires_grad=True)
        for step in paced():
            Squash.apply(weights)[0].sum().backward()
    """
    leak = project.only_leak(source)
    assert "<SquashBackward>.out" in leak["holder"] and leak["stored_at"]["line"] == 7
    assert leak["fix"].startswith("ctx.out keeps a tensor") and "ctx.save_for_backward" in leak["fix"]
    mended = source.replace("ctx.out = out", "ctx.save_for_backward(out)").replace("ctx.out", "ctx.saved_tensors[0]")
    assert_flat(project, mended.replace("ctx.total = ", ""))


@pytest.mark.frameworks
def test_jitted_method(project):
    method = """
        class Policy:
            def __init__(self, genes):
                self.genes = genes
            @functools.partial(jax.jit, static_argnums=0)
            def act(self, obs):
                return jax.numpy.tanh(obs @ self.genes)
        for step in paced(100):
            Policy(np.full(4, step, np.float32)).act(np.ones(4))
    """
    leak = project.only_leak(JAX + textwrap.dedent(method))
    assert leak["kind"] == "recompile" and "plain function" in leak["fix"] and "traced argument" not in leak["fix"]
    function = "act = jax.jit(lambda genes, obs: jax.numpy.tanh(obs @ genes))\n"
    assert_flat(project, f"{JAX}{function}for step in paced(100):\n    act(np.full(4, step, np.float32), np.ones(4))")


@pytest.mark.frameworks
def test_static_argument_that_cannot_be_traced(project):
    start = f"{JAX}class Config: pass\nconfig = Config()\n"
    start += "act = jax.jit(lambda config, rate: jax.numpy.tanh(rate), static_argnums=0)\nfor step in paced(100):\n"
    leak = project.only_leak(f"{start}    act(Config(), 0.1 * step)")
    assert leak["fix"].startswith("config is no number, and cannot be traced. Pass the same one each time")
    assert_flat(project, f"{start}    act(config, 0.1 * step)")


@pytest.mark.frameworks
def test_librarys_compiles(project):
    source = f"{JAX}from toysim.planning import plan\nfor step in paced(150):\n    plan(0.1 * step)\n"
    leak = project.only_leak(source)
    assert_in_library(leak, "toysim/planning.py", "lax.scan", "plan")
    assert BISECT in leak["fix"] and "jax.clear_caches()" in leak["fix"]
    cleared = project.judge(f"{source}    if step % 5 == 0:\n        jax.clear_caches()\n")
    assert cleared["ledger"]["growth_bytes"] < leak["bytes"] / 4


def test_nobody_is_told_to_start_what_they_started(project):
    source = """
        import ctypes, os, sys
        from pace import paced
        if len(sys.argv) == 1:
            os.execve(sys.executable, [sys.executable, "train.py", "again"], os.environ | {"LD_PRELOAD": ""})
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        for step in paced():
            ctypes.memset(libc.malloc(50_000), 1, 50_000)
    """
    leak = project.only_leak(source)
    assert leak["kind"] == "unattributed" and "LD_PRELOAD" in leak["fix"]
    assert not re.search("with `caulk run`", project.done.stderr)
    assert project.only_leak(source.replace('""}', 'os.environ["LD_PRELOAD"] + ":"}'))["kind"] == "native"
