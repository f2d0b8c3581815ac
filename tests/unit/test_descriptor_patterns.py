"""What a descriptor points to is told without its name."""

import os

import pytest

from caulk.supervisor.descriptors import DescriptorTargets, pattern_of

FOLDERS = {"/tmp/": "the temporary folder", "/tmp/work/": "the working folder", "/dev/shm/": "/dev/shm"}


@pytest.mark.parametrize(
    ("target", "pattern"),
    [
        ("/tmp/tmpk3x_9.xml", "*.xml files in the temporary folder"),
        ("/tmp/work/videos/alice.mp4 (deleted)", "deleted *.mp4 files in the working folder"),
        ("/tmp/work/runs/events.out.tfevents.17.host", "TensorBoard's event files in the working folder"),
        ("/tmp/workshop/patient.hunter2", "files in the temporary folder"),
        ("/data/.env", "files"),
        ("/data/shard.00017", "files"),
        ("/tmp/work/.venv/lib/python3.11/site-packages/ale_py/roms/pong.bin", "*.bin files in an installed package"),
        ("/dev/shm/torch_41_77 (deleted)", "deleted files in /dev/shm"),
        ("/memfd:alice (deleted)", "files in memory (memfd)"),
        ("socket:[4188]", "sockets"),
        ("anon_inode:[eventfd]", "event counters (eventfd)"),
        ("anon_inode:alice", ""),
        ("/dev/nvidia3", "the device /dev/nvidia*"),
        ("/dev/null", "the device /dev/null"),
        ("/dev/mapper/alice", "devices"),
    ],
)
def test_pattern(target, pattern):
    assert pattern_of(target, FOLDERS) == pattern


def test_descriptors_are_read_only_when_there_are_a_good_many_more():
    targets, looks, opened = DescriptorTargets(), [], []
    count = len(os.listdir("/proc/self/fd"))
    try:
        for now, pairs in enumerate((0, 0, count + 4, 0, 1)):
            opened += [fd for _ in range(pairs) for fd in os.pipe()]
            targets.follow(os.getpid(), count + len(opened), 1000.0 * now, looks)
    finally:
        for fd in opened:
            os.close(fd)
    (look,) = looks
    assert look["pipes"] >= 2 * count
