"""`caulk run` on programs that use the replay buffer."""

import pytest

PROGRAM = """
import numpy as np
from pace import paced
from caulk.rl import ReplayBuffer

random = np.random.default_rng(0)
buffer, kept = ReplayBuffer({options}), []
obs = np.zeros((4, 32, 32), np.uint8)
for step in paced({steps}, 5):
    next_obs = np.concatenate([obs[1:], random.integers(0, 256, (1, 32, 32), np.uint8)])
    buffer.add(obs, 0, 0.0, next_obs, step % 500 == 499)
    obs = next_obs
    {also}
"""


def kinds(report):
    return {finding["kind"] for finding in report["findings"]}


def test_a_filling_buffer_is_bounded_and_its_end_is_foreseen(project):
    report = project.judge(PROGRAM.format(options="1_000_000", steps=30_000, also=""))
    assert report["verdict"] == "bounded" and kinds(report) == {"filling"}, project.done.stderr
    assert report["forecast"]["plateau_bytes"] == pytest.approx(1.12e9, rel=0.3)


def test_a_run_that_only_reaches_the_second_block_is_no_leak(project):
    report = project.judge(PROGRAM.format(options="1_000_000", steps=3000, also=""))
    assert report["verdict"] == "bounded" and kinds(report) == {"filling"}, project.done.stderr


@pytest.mark.parametrize("options", ["3000", "1_000_000, max_bytes=27e6, spill_dir='.'"], ids=["full", "spilling"])
def test_a_buffer_that_has_stopped_growing_is_no_leak(project, options):
    report = project.judge(PROGRAM.format(options=options, steps=30_000, also=""))
    assert report["verdict"] in ("steady", "bounded") and kinds(report) <= {"filling"}, project.done.stderr
    assert (report["forecast"]["plateau_bytes"] or 0) < 150e6


def test_a_leak_beside_it_is_still_found(project):
    leak = project.only_leak(PROGRAM.format(options="1_000_000", steps=30_000, also="kept.append(obs[0].copy())"))
    assert "kept" in leak["holder"]


def test_a_buffer_of_very_compact_frames_has_its_end_after_a_few_hundred(project):
    report = project.judge("""
        import numpy as np
        from caulk.rl import ReplayBuffer
        from pace import paced

        buffer, rng, frame = ReplayBuffer(1_000_000), np.random.default_rng(0), np.zeros((84, 84), np.uint8)
        for step in paced(400):
            following = frame.copy()
            following[7] = rng.integers(256, size=84)
            buffer.add(frame, 0, 0.0, following, False, False)
            frame = following
            if step == 100:
                before = buffer.nbytes
        print((buffer.nbytes - before) / 299)
    """)
    assert report["verdict"] == "bounded" and report["findings"][0]["bytes"] < 256e3
    assert report["findings"][0]["bytes_to_come"] == pytest.approx(1e6 * float(project.done.stdout), rel=0.25)
