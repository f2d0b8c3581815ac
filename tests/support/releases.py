"""Releases of other libraries, each installed once and without its dependencies, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "caulk-releases", sys.implementation.cache_tag)
# Newer tools reject the requirements that this release declares.
BUILT_WITH = {"gym==0.21.0": ["setuptools==65.5.0", "wheel==0.38.4"]}


def installed(release):
    """The folder with a release such as "gym==0.26.2". The test is skipped if pip cannot install it."""
    folder = CACHE / release.replace("==", "-") / "site-packages"
    if not (folder / "ready").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--upgrade"]
        environment = dict(os.environ)
        if tools := BUILT_WITH.get(release):
            pip.append("--no-build-isolation")
            environment["PYTHONPATH"] = os.pathsep.join(map(installed, tools))
        done = subprocess.run([*pip, "--target", folder, release], capture_output=True, text=True, env=environment)
        if done.returncode:
            pytest.skip(f"pip cannot install {release} for this Python: {done.stderr.strip()[-200:]}")
        (folder / "ready").touch()
    return str(folder)
