"""Native stacks of leaked C memory, from real libraries, and in the places where unwinding could harm the program."""

import platform
import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from paths import ROOT

from caulk.diagnosis.heap.native_stacks import stack_behind_growth
from caulk.record import store
from caulk.report.redact import Redactor

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("g++"), reason="needs x86-64 and a C++ compiler"
)

GROW = "physics::Contacts::grow"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    flags = ["-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fno-toplevel-reorder"]
    for name, more in {"libleaky.so": [], "libstripped.so": ["-s"], "libstatic.so": ["-static-libstdc++"]}.items():
        subprocess.run(["g++", *flags, *more, ROOT / "tests/support/native/leaky.cpp", "-o", folder / name], check=True)
    return folder


def run(project, built, source):
    shutil.copytree(built, project.folder / 'pl"ügins')
    start = "import ctypes, os; from pace import paced\nload = lambda name: ctypes.CDLL(f'./pl\"ügins/lib{name}.so')\n"
    project.write(start, "start.py")
    project.judge(f"\n        from start import *{source}")
    (file,) = project.folder.glob(".caulk/*/*.sqlite")
    record = store.read(file)
    assert record.header.problems == []
    return record


def stacks_by_line(censuses):
    """For each line of the script, and 0 for threads without Python: its stack, as the diagnosis chooses it."""
    sizes = defaultdict(lambda: [Counter() for _ in censuses])
    for index, census in enumerate(censuses):
        for blocks in census.native_blocks:
            line = census.stacks[blocks.stack][0].line if blocks.stack else 0
            sizes[line][index][blocks.frames] += blocks.bytes
    return {line: stack_behind_growth(series) for line, series in sizes.items()}


def symbols(stack):
    return [frame.symbol for frame in stack]


def test_each_line_has_the_frames_between_the_allocator_and_python(project, built):
    record = run(
        project,
        built,
        """
        import _ctypes
        leaky, stripped, static, libc = load("leaky"), load("stripped"), load("static"), ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        for step in paced(600, 4):
            leaky.frame()
            stripped.simulate()
            static.simulate() if step < 400 else step == 400 and _ctypes.dlclose(static._handle)
            leaky.map_pages()
            leaky.on_a_thread()
            ctypes.memset(libc.malloc(20000), 1, 20000)
            libc.strdup(b"x" * 20000)
        assert "libstatic" not in open("/proc/self/maps").read()
        """,
    )
    stacks = stacks_by_line(record.censuses[1])
    assert symbols(stacks[6]) == [GROW, "simulate", "frame"] and not any(frame.is_near for frame in stacks[6])
    assert {frame.object for frame in stacks[6]} == {str(project.folder / 'pl"ügins/libleaky.so')}
    assert [frame.is_near or not frame.symbol for frame in stacks[7]] == [True, False]
    assert symbols(stacks[7])[1] == "simulate" and GROW not in symbols(stacks[7])
    assert symbols(stacks[8]) == [GROW, "simulate"] and Path(stacks[8][0].object).name == "libstatic.so"
    assert symbols(stacks[9]) == ["map_pages"]
    assert symbols(stacks[0]) == [GROW, "simulate", "work"]
    assert stacks[11] == () and [symbol.strip("_") for symbol in symbols(stacks[12])] == ["strdup"]

    redact = Redactor([record])
    hidden = repr(redact([stacks[6], "libleaky.so, in simulate", stacks[12]]))
    assert GROW in hidden and "'libc.so.6'" in hidden
    assert not any(private in hidden for private in ("leaky", "ügins", project.folder.name))


def test_stacks_that_other_unwinders_hang_or_crash_on(project, built):
    record = run(
        project,
        built,
        """
        import greenlet
        leaky = load("leaky")
        def in_a_greenlet():
            while True:
                leaky.simulate(), greenlet.getcurrent().parent.switch()
        other = greenlet.greenlet(in_a_greenlet)
        for step in paced(500, 4):
            leaky.realigned()
            leaky.in_a_handler()
            leaky.in_a_coroutine()
            leaky.beside_the_loader()
            leaky.from_generated_code()
            leaky.with_a_wrong_table()
            other.switch()
        """,
    )
    stacks = {line: symbols(stack) for line, stack in stacks_by_line(record.censuses[1]).items()}
    assert {line: stack[:2] for line, stack in stacks.items()} == dict.fromkeys([6, *range(9, 15)], [GROW, "simulate"])
    assert [stacks[line][-1] for line in range(9, 15)] == [
        *("realigned", "in_a_handler", "simulate", "beside_the_loader", "simulate", "with_a_wrong_table")
    ]


def test_a_forked_worker_has_stacks_of_its_own(project, built):
    record = run(
        project,
        built,
        """
        worker = os.fork()
        leaky = load("leaky" if worker else "static")
        for step in paced(600, 3):
            leaky.simulate()
        os.wait() if worker else os._exit(0)
        """,
    )
    innermost = [stacks_by_line(censuses)[5][0] for _, censuses in sorted(record.censuses.items())]
    assert [(Path(frame.object).name, frame.symbol) for frame in innermost] == [
        ("libleaky.so", GROW),
        ("libstatic.so", GROW),
    ]


def test_a_library_that_was_replaced_gives_no_wrong_names(project, built):
    record = run(
        project,
        built,
        """
        leaky = load("leaky")
        os.replace('pl"ügins/libstatic.so', 'pl"ügins/libleaky.so')
        for step in paced(600, 3):
            leaky.simulate()
        """,
    )
    stack = stacks_by_line(record.censuses[1])[5]
    assert [(Path(frame.object).name, frame.symbol) for frame in stack] == [("libleaky.so", "")] * 2


def test_an_extension_that_leaks_python_objects_is_named_and_python_code_is_not(project, built):
    record = run(
        project,
        built,
        """
        import numpy as np
        keep, array = ctypes.pythonapi.Py_IncRef, np.ones(2500)
        def through_numpy(_):
            keep(ctypes.py_object(bytes(range(256)) * 80))
        for step in paced(600, 3):
            keep(ctypes.py_object(array.tobytes()))
            np.frompyfunc(through_numpy, 1, 1)(0)
        """,
    )
    stacks = stacks_by_line(record.censuses[1])
    assert "_multiarray_umath" in stacks[7][0].object and stacks[5] == ()


def test_only_a_line_that_is_rising_is_unwound(project, built):
    record = run(
        project,
        built,
        """
        from caulk.native._core import one_off_census
        leaky, kept = load("leaky"), []
        for blocks in [50] * 4 + [0] * 12 + [1000]:
            for _ in range(blocks):
                leaky.simulate()
            leaky.render(), kept.append(bytes(range(256)) * 2000)
            one_off_census("collect")
        """,
    )
    last = record.censuses[1][-1]
    (unwound,) = last.native_blocks
    assert symbols(unwound.frames) == [GROW, "simulate"] and 1e6 < unwound.bytes < 4e6
    assert sum(blocks.bytes for blocks in last.blocks if blocks.stack == unwound.stack) > 18e6
