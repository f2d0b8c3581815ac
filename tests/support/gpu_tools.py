"""Scripts for the fake GPU in fake_gpu/, and the fixture that puts it under a project."""

import shutil
import subprocess

import pytest
from paths import SUPPORT

FAKES = SUPPORT / "fake_gpu"
UUID = "GPU-22222222-2222-2222-2222-222222222222"
TORCH = """
    import collections, gc, torch, fake
    from pace import paced
    gpu = fake.Torch({pid}); weights = gpu.empty(50_000_000)
    {start}
    for step in paced(300, 4):
        gpu.empty(2_000_000)
        {each}
"""
JAX = """
    import os, jax, fake
    from pace import paced
    {early}
    fake.start_jax()
    {late}
    kept = []
    for step in paced(300, 4):
        values = jax.numpy.ones(100_000) * step
        {each}
"""


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(
            ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, FAKES / "driver.c"], check=True
        )
    return folder


@pytest.fixture
def fake_gpu(project, fake_driver):
    shutil.copy(FAKES / "fake.py", project.folder)
    project.environment["LD_LIBRARY_PATH"] = str(fake_driver)


def script(start="kept = []", each="pass", pid=""):
    return TORCH.format(start=start, each=each, pid=pid)
