"""Scripts for the stand-in in card/, and the fixtures that put it under a project."""

import shutil
import sys
from pathlib import Path

import pytest
from card.build_card import build_driver
from paths import SUPPORT
from stored_runs import StoredProject

UUIDS = ["GPU-11111111-1111-1111-1111-111111111111", "GPU-22222222-2222-2222-2222-222222222222"]
IS_STAND_IN = Path(sys.prefix, "card.env").exists()

_TORCH = """
    import collections, ctypes, functools, gc, torch
    from pace import paced
    empty = functools.partial(torch.empty, dtype=torch.uint8, device="cuda"); weights = empty(50_000_000)
    {start}
    for step in paced({steps}, {seconds}):
        empty(2_000_000)
        {each}
"""
_JAX = """
    import os, jax, fake_jax
    from pace import paced
    {early}
    fake_jax.start({options})
    {late}
    kept = []
    for step in paced(300, 4):
        values = jax.numpy.ones(100_000) * step
        {each}
"""
NO_PREALLOCATION = "os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'"


def torch_script(start="kept = []", each="pass", steps=300, seconds=4):
    """`start` is on line 4, and `each` on line 7."""
    return _TORCH.format(start=start, each=each, steps=steps, seconds=seconds)


def jax_script(early=NO_PREALLOCATION, late="", each="", options=""):
    """`early` is on line 3, `late` on line 5, and `each` on line 9."""
    return _JAX.format(early=early, late=late, each=each, options=options)


def _runs_scripts(project):
    return not isinstance(project, StoredProject) or project.is_recording


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    build_driver(folder)
    return folder


@pytest.fixture
def cards(project, request, tmp_path_factory):
    """The driver of two cards that nothing else uses. CUDA sees the second first, so its numbers are not NVML's."""
    if _runs_scripts(project):
        project.environment |= {
            "LD_LIBRARY_PATH": str(request.getfixturevalue("driver_folder")),
            "CARD_STATE": str(tmp_path_factory.mktemp("cards")),
            "CUDA_VISIBLE_DEVICES": "1,0",
        }


@pytest.fixture
def torch_on_a_card(project, request):
    if _runs_scripts(project) and not IS_STAND_IN:
        pytest.skip("This runs in the stand-in's environment: make test-card")
    request.getfixturevalue("cards")
    project.environment["DISABLE_ADDMM_CUDA_LT"] = "1"


@pytest.fixture
def jax_on_a_card(project, cards):
    shutil.copy(SUPPORT / "card" / "fake_jax.py", project.folder)
