"""Runs Ray where it can reach nothing. By default it calls cloud metadata addresses and a public DNS address."""

import os
import shutil
import subprocess
import sys

import pytest

# The pid namespace ends whatever is left behind, and the mounts let a node have a disk of its own.
UNSHARE = "unshare --user --map-root-user --net --uts --pid --fork --mount-proc --kill-child".split()
ONLY_LOOPBACK = 'ip link set lo up && test "$(ip -o link show up | wc -l)" = 1 && hostname head'


def isolated(script):
    """The command that runs a shell script there. The test is skipped where there can be no such place."""
    environment = {**os.environ, "PATH": search_path()}
    if not all(shutil.which(tool, path=search_path()) for tool in ("unshare", "ip", "hostname")):
        pytest.skip("This test runs only in a network namespace of its own, which needs unshare, ip and hostname")
    tried = subprocess.run([*UNSHARE, "sh", "-c", ONLY_LOOPBACK], capture_output=True, text=True, env=environment)
    if tried.returncode:
        pytest.skip(
            f"This test runs only in a network namespace of its own, and none can be made: {tried.stderr.strip()}"
        )
    return [*UNSHARE, "sh", "-ec", f"{{ {ONLY_LOOPBACK}; }} || exit 99\n{script}"]


def search_path():
    return os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin", "/sbin"])
