"""A census may fall anywhere. Forced inside each tracer, transform, mode and callback, it changes nothing."""

import importlib.util
import sys

import pytest
from harm_tools import record_of
from paths import SUPPORT

pytestmark = pytest.mark.frameworks

PROGRAMS = SUPPORT / "forced"
TORCH_IN_BRIEF = ["plain_step", "jit_trace", "compile_with_breaks", "modes", "autograd_hooks"]
SPARSE, DENSE = "8", "1.4"  # the growth of the gaps between censuses at allocations


def words_of(stderr):
    """Without the lines of torch's profiler, which have the time of day."""
    return [word for line in stderr.splitlines() if "Profiler" not in line for word in line.split()]


@pytest.mark.parametrize(
    "framework, growth, scenarios",
    [
        ("torch", SPARSE, TORCH_IN_BRIEF),
        ("jax", SPARSE, []),
        pytest.param("torch", DENSE, [], marks=pytest.mark.slow),
        pytest.param("jax", DENSE, [], marks=pytest.mark.slow),
    ],
)
def test_output_warnings_and_status_are_those_of_plain_python(project, framework, growth, scenarios):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    command = [str(PROGRAMS / f"{framework}_program.py"), growth, *scenarios]
    plain, watched = project.python(*command), project.caulk("run", "--", sys.executable, *command)
    assert plain.returncode == 0, plain.stderr
    assert (watched.stdout.splitlines(), watched.returncode) == (plain.stdout.splitlines(), 0), watched.stderr
    up_to_the_verdict = words_of(plain.stderr) + words_of(project.caulk("report").stdout)[:2]
    assert words_of(watched.stderr)[: len(up_to_the_verdict)] == up_to_the_verdict
    report, [censuses] = project.report(), record_of(project).censuses.values()
    triggers = [census.trigger for census in censuses]
    blind_spots = [
        spot for spot in report["blind_spots"] if not spot.startswith("Seen from outside")
    ]  # compile workers
    assert blind_spots == [] and triggers.count("step") >= 5 and "time" in triggers
