"""Helpers for the tests of `caulk attach`."""

import time
from pathlib import Path

from project import PATIENCE

# For `Project.start_plainly`.
ENV_LOOP = """
import os, time
import gymnasium, numpy
env = gymnasium.make("CartPole-v1")
env.reset(seed=0)
{start}
print(flush=True)
while True:
    if any(env.step(0)[2:4]):
        env.reset()
    {each}
    time.sleep(0.002)
"""


def attach(project, process, stay="1s"):
    return project.caulk("attach", str(process.pid), "--for", stay, "--json")


def in_process(project, process, first, stay="1s"):
    """The same, in a Python that has run the statements `first`."""
    command = ["attach", str(process.pid), "--for", stay, "--json"]
    return project.python("-c", f"import os, caulk.cli.attach; {first}; exit(caulk.cli.main({command}))")


def until_holders(caulk):
    """What a running attach says, up to the first progress line after its first census."""
    said = ""
    while " holds " not in said or " inside " not in said.rpartition(" holds ")[2]:
        assert (line := caulk.stderr.readline()), said
        said += line
    return said


def has_a_probe(pid):
    return "caulk-counters" in Path(f"/proc/{pid}/maps").read_text()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
