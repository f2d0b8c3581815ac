"""A kill for memory, and the warning that comes before a buffer overflows."""

import os
import time

import pytest

from caulk.diagnosis.diagnose import diagnose
from caulk.limits import Limits
from caulk.record import store
from caulk.record.writer import Writer
from caulk.supervisor.child import Child
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.session import Session
from caulk.supervisor.stop import Budget, UntilExit
from caulk.supervisor.tree import Tree
from caulk.workflows.runs.create import new_header


@pytest.mark.parametrize("kills", [0, 1])
def test_the_cgroups_counter_tells_whether_a_kill_was_for_memory(tmp_path, kills):
    files = {
        "proc/self/cgroup": "0::/job\n",
        "proc/self/mountinfo": "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
        "sys/fs/cgroup/job/memory.max": "8000000000\n",
        "sys/fs/cgroup/job/memory.events": "oom_kill 3\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    header, limits, inbox = new_header("sleep"), Limits(None, tmp_path, {}), Inbox()
    writer, child = Writer(tmp_path, header), Child(["sleep", "60"], os.environ)

    def kill(reading):
        (tmp_path / "sys/fs/cgroup/job/memory.events").write_text(f"oom_kill {3 + kills}\n")
        child.send(9)

    try:
        builder = RecordBuilder(writer, header, Tree(child.pid), limits, time.monotonic())
        Session(builder, inbox, kill).run(UntilExit(child, Budget()))
    finally:
        child.close(), inbox.close(), writer.close()
    verdict = diagnose(store.read(writer.path))
    assert (verdict.ended, verdict.post_mortem.for_memory) == (["signalled", "out-of-memory"][kills], bool(kills))
    assert f"counted {kills or 'no'} out-of-memory kill in its cgroup" in verdict.post_mortem.evidence[0]


@pytest.mark.parametrize(
    "make, add",
    [
        ("np.zeros((2_000_000, 1000), np.uint8)", "replay[step] = 1"),
        ("np.zeros((2_000_000, 1000), np.uint8)", "pass"),  # learning has not started
        ("collections.deque(maxlen=40_000)", "replay.append(np.ones(50_000, np.uint8))"),
    ],
)
def test_buffer_that_cannot_fit_is_announced_early_with_its_end_size(project, make, add):
    source = f"""
        import collections, itertools, time, caulk
        import numpy as np
        replay = {make}
        for step in itertools.count():
            caulk.step()
            {add}
            time.sleep(0.005)
    """
    process = project.start("run", "--limit", "1GB", "--for", "60s", project.write(source))
    warning = process.stderr.readline()
    assert (
        warning.startswith("caulk: A buffer at train.py:")
        and "1 GB limit" in warning
        and "will take 2 GB when full" in warning
    )
    assert project.report()["ended"] == "running"
