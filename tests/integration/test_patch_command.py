"""`caulk patch --verify`, with real runs."""

import os
import shutil

SLICES = """
import numpy as np
from pace import paced

def train():
    kept, rng = [], np.random.default_rng(0)
    open("written.txt", "w").close()
    for step in paced(seconds=3):
        kept.append(rng.integers(9, size=8000)[:2])
        if step % 500 == 0:
            print(step, {})
"""


def test_a_package_is_verified_in_a_copy_and_then_written(project):
    module = project.folder / project.write(SLICES.format("kept[-1]"), "src/agent/loop.py")
    project.write("", "src/agent/__init__.py")
    project.environment["PYTHONPATH"] = str(project.folder / "src")
    assert project.only_leak("from agent.loop import train\ntrain()")["kind"] == "view"
    (project.folder / "written.txt").unlink()
    os.utime(module)  # as a checkout does

    source = module.read_text()
    module.write_text(source + "# An edit.\n")
    refused = project.caulk("patch")
    assert refused.returncode == 2 and "'src/agent/loop.py' has changed since the run" in refused.stderr
    module.write_text(source)

    moved = shutil.copytree(project.folder, project.folder.with_name(f"{project.folder.name}-copy"))
    assert project.caulk("patch", "--apply", cwd=moved).returncode == 0
    assert module.read_text() == source != (moved / "src/agent/loop.py").read_text()

    done = project.caulk("patch", "--verify", "--apply")
    assert done.returncode == 0 and done.stdout.startswith("--- a/src/agent/loop.py\n"), done.stderr
    assert all(
        words in done.stderr for words in ("Growth after", "Steps per second", "output is the same", "Verified.")
    )
    assert module.read_text() == source.replace("[:2])", "[:2].copy())")
    assert not (project.folder / "written.txt").exists()


def test_a_patch_that_changes_the_output_is_not_written(project):
    source = SLICES.format("kept[-1].base is None") + "train()\n"
    project.only_leak(source)
    done = project.caulk("patch", "--verify", "--apply")
    assert done.returncode == 1 and "before  0 False\n   after   0 True" in done.stderr, done.stderr
    assert (project.folder / "train.py").read_text() == source.lstrip("\n")
