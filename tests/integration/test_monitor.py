"""caulk.monitor, in a script and in a real Jupyter kernel."""

import json
import signal
import sys

import pytest

BLOCKS = """
    import caulk, json, sys, threading
    import gymnasium as gym, numpy as np, psutil, time
    env, kept, before = gym.make("CartPole-v1"), [], [np.ones(2500) for _ in range(2000)]
    def train(leaks):
        env.reset(seed=0)
        for step in range(1500):
            if env.step(0)[2]:
                env.reset()
            frame = np.ones(2500)
            if leaks:
                kept.append(frame)
            time.sleep(0.002)
    for leaks in (True, False):
        with caulk.monitor() as run:
            train(leaks)
            assert threading.active_count() == 1
        assert run.verdict.verdict == run.as_json()["verdict"]
        print(json.dumps(run.as_json()))
    assert not psutil.Process().children()
"""


@pytest.mark.parametrize("launched", [False, True])
def test_each_block_gets_its_own_verdict(project, launched):
    done = project.caulk("run", project.write(BLOCKS)) if launched else project.python(project.write(BLOCKS))
    assert done.returncode == 0, done.stderr
    leaky, healthy = map(json.loads, done.stdout.splitlines())
    (leak,) = leaky["findings"]
    assert (leaky["verdict"], leak["kind"], leak["holder"]) == ("growing", "retained", "kept[*]")
    assert leak["site"]["line"] == 9 and leak["bytes_per_step"] == pytest.approx(20_000, rel=0.1)
    assert (healthy["verdict"], healthy["findings"]) == ("steady", [])
    assert leaky["steps"] == healthy["steps"] == 1500
    assert ("Without `caulk run`" in " ".join(leaky["blind_spots"])) != launched
    assert "LEAK  retained" in done.stderr
    assert project.report()["steps"] == (3000 if launched else 1500)


BULK = """
    import caulk, json, numpy as np
    from pace import paced
    {}
    history = []
    with caulk.monitor(quiet=True) as run:
        for step in paced(3000, 3):
            small = [np.ones(1), np.ones(1), np.ones(1)]
            large = {}
            history.append([*small, large])
    print(json.dumps(run.as_json()["findings"][0]["site"]))
"""


@pytest.mark.parametrize(
    ("imports", "large", "launched"),
    [
        ("", "np.ones(500)", False),
        ("", "bytes(4000)", False),
        ("", "np.ones(120)", True),  # NumPy recycles such data, so only the array's object has a sure line
        pytest.param("import torch", "torch.ones(1000)", False, marks=pytest.mark.frameworks),
    ],
)
def test_the_line_is_that_of_most_bytes_and_not_of_most_objects(project, imports, large, launched):
    script = project.write(BULK.format(imports, large))
    done = project.caulk("run", script) if launched else project.python(script)
    assert json.loads(done.stdout)["line"] == 8, done.stderr


def test_blocks_error_comes_through_and_misuse_is_explained(project):
    project.write("""
        import caulk, pytest
        with pytest.raises(KeyboardInterrupt), caulk.monitor(out="here", limit="2GB", quiet=True) as run:
            assert run.verdict.verdict == "inconclusive"
            raise KeyboardInterrupt
        assert run.verdict.forecast.limit_bytes == 2e9 and "Inconclusive" in str(run)
        with pytest.raises(ValueError, match="already holds a record"), caulk.monitor(out="here"):
            pass
        with pytest.raises(ValueError, match="16GB"):
            caulk.monitor(limit="plenty")
        with pytest.raises(RuntimeError, match="with caulk.monitor"):
            caulk.monitor().verdict
    """)
    done = project.python("train.py")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.frameworks
def test_c_memory_has_its_true_rate_though_malloc_is_not_seen(project):
    project.write("""
        import caulk, ctypes, json, torch
        from pace import paced
        libc, weight, losses = ctypes.CDLL(None), torch.ones(25_000, requires_grad=True), []
        libc.malloc.restype = ctypes.c_void_p
        keep_graph = lambda: losses.append(weight.exp().sum())
        for leak in (keep_graph, lambda: ctypes.memset(libc.malloc(100_000), 1, 100_000)):
            leak()
            with caulk.monitor(quiet=True) as run:
                for step in paced(1500, 5):
                    leak()
            print(json.dumps(run.as_json()["findings"][0]))
    """)
    graphs, native = map(json.loads, project.python("train.py").stdout.splitlines())
    assert (graphs["kind"], graphs["holder"], native["kind"]) == ("autograd", "losses[*]", "unattributed")
    assert 90e3 < graphs["bytes_per_step"] < 250e3 and native["bytes_per_step"] == pytest.approx(100e3, rel=0.1)


def test_record_outlives_a_kill(project):
    project.write("""
        import caulk, os, numpy as np
        from pace import paced
        kept = []
        with caulk.monitor():
            for step in paced():
                kept.append(np.ones(2500))
            os.kill(os.getpid(), 9)
    """)
    assert project.python("train.py").returncode == -signal.SIGKILL
    report = project.wait_for(lambda report: report["ended"] != "running")
    assert (report["ended"], report["findings"][0]["holder"]) == ("exited", "kept[*]")


CELLS = [
    "import caulk, weakref, numpy as np\nfrom pace import paced",
    "np.ones(5_000_000)",
    "shown = weakref.ref(_)\nprint(caulk.why(shown), caulk.top(1))",
    "%xdel _2\nprint(shown())",
    "def fail():\n    global lost\n    batch = np.ones(3)\n    lost = weakref.ref(batch)\n    raise KeyError\nfail()",
    "print(caulk.why(lost))",
    "1/0",
    "import gc; gc.collect(); print(lost())",
    "log = {'frames': []}\nwith caulk.monitor() as run:\n    for step in paced():\n"
    "        log['frames'].append(np.ones(2500))  # <b>bold</b>",
]


def run_notebook(project, monkeypatch, cells):
    import nbclient
    import nbformat

    project.write(
        json.dumps(
            {"argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"], "display_name": ""}
        ),
        "kernels/ours/kernel.json",
    )
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(project.folder))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    where = {"metadata": {"path": str(project.folder)}}
    nbclient.NotebookClient(notebook, kernel_name="ours", allow_errors=True, resources=where).execute()
    return notebook


@pytest.mark.frameworks
def test_in_a_notebook(project, monkeypatch):
    notebook = run_notebook(project, monkeypatch, CELLS)
    printed = ["".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells]
    assert "Held by       IPython's output history[2]" in printed[2] and "%xdel _2" in printed[2]
    assert "And by" not in printed[2] and "40 MB  host    IPython's output history" in printed[2]
    assert "the last traceback: fail()" in printed[5] and "local batch" in printed[5] and "1/0" in printed[5]
    assert printed[3].endswith("None\n") and printed[7] == "None\n"  # the advice works
    page = notebook.cells[-1].outputs[-1].data["text/html"]
    assert "Memory is growing" in page and "frames" in page and "Without `caulk run`" in page
    assert "&lt;b&gt;bold" in page and "<b>" not in page


TRAINING = [
    "import caulk, collections, json, numpy as np\nfrom pace import paced\npassword = 'correct horse'",
    "class Agent:\n    def __init__(self):\n        self.frames = []\n\n    def see(self):\n"
    "        frame = np.ones(2500)\n        self.frames.append(frame)",
    "agent = Agent()",
    "with caulk.monitor() as run:\n    for step in paced():\n        agent.see()",
]


@pytest.mark.frameworks
def test_a_site_names_its_cell_also_after_the_kernel_has_gone(project, monkeypatch):
    again = [TRAINING[1], TRAINING[2], TRAINING[3] + "\n", "caulk.assert_flat(agent.see)"]
    cells = run_notebook(project, monkeypatch, [*TRAINING, *again]).cells
    first, second = (cells[index].outputs[-1].data["text/plain"] for index in (3, 6))
    assert "Cell In[2], line 6   frame = np.ones(2500)" in first and "ipykernel_" not in first
    assert "Cell In[2], line 7" in first and ".frames   list" in first
    assert "Cell In[5], line 6   frame = np.ones(2500)" in second
    assert "Cell In[5], line 6" in cells[7].outputs[-1].evalue
    site = project.report()["findings"][0]["site"]
    assert site == {"file": "Cell In[5]", "line": 6, "function": "see", "source": "frame = np.ones(2500)"}
    assert not any(b"horse" in record.read_bytes() for record in project.folder.glob(".caulk/*/*.sqlite"))


@pytest.mark.frameworks
def test_a_site_names_its_cell_in_a_shell_under_the_launcher(project):
    project.environment["IPYTHONDIR"] = str(project.folder)
    cells = [*TRAINING[:3], "for step in paced():\n    agent.see()"]
    finding = project.only_leak(f"""
        from IPython.core.interactiveshell import InteractiveShell
        for cell in {cells!r}:
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    """)
    assert (finding["site"]["file"], finding["site"]["line"], finding["stored_at"]["line"]) == ("Cell In[2]", 6, 7)
