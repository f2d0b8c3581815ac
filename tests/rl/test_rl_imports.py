"""What `import *`, dir() and help() give where the optional libraries are missing."""

import pytest

import caulk.rl

PROGRAM = """
import inspect
import pydoc
import sys

class Without:
    def __init__(self, finder):
        self.finder = finder

    def find_spec(self, name, *arguments):
        return None if name.partition(".")[0] in sys.argv[1:] else self.finder.find_spec(name, *arguments)

sys.meta_path[:] = map(Without, sys.meta_path)
import caulk.rl
listed = dir(caulk.rl)
assert "numpy" not in sys.modules
for package in caulk, caulk.rl:
    exec(f"from {package.__name__} import *", names := {})
    assert set(package.__all__) <= names.keys() & dict(inspect.getmembers(package)).keys()
    assert package.__all__[0] in pydoc.render_doc(package)
assert listed == sorted(names.keys() - {"__builtins__"})
print(*listed)
from caulk.rl import SB3ReplayBuffer
"""
ALWAYS = {"Batch", "BudgetError", "CheckpointError", "CompactArray", "CompactDeque", "Logger", "ReplayBuffer"}
WITH_GYMNASIUM = {"Collector", "Evaluation", "ObservationNormalizer", "Recorder", "RecycledEnv", "Rollout"}


@pytest.mark.parametrize(
    ("missing", "expected"),
    [
        ("stable_baselines3 torchrl av tensorboard gymnasium torch jax ray", ALWAYS),
        ("stable_baselines3 torchrl av tensorboard", ALWAYS | WITH_GYMNASIUM),
        ("torch", ALWAYS | WITH_GYMNASIUM),
    ],
)
def test_it_lists_what_is_installed(project, missing, expected):
    done = project.python(project.write(PROGRAM), *missing.split())
    assert set(done.stdout.split()) == expected, done.stderr
    assert done.stderr.endswith("pip install stable-baselines3\n")


@pytest.mark.frameworks
def test_with_every_library_it_lists_every_name():
    assert set(caulk.rl.__all__) == ALWAYS | WITH_GYMNASIUM | {"SB3ReplayBuffer", "TorchRLStorage"}
