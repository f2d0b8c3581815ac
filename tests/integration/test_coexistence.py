"""Training is the same beside other tools, allocators and interpreters, and under odd flags and paths."""

import ctypes.util
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harm_tools import LEAK, assert_leak_is_found, assert_same, censuses_taken

import caulk

slow = pytest.mark.slow


def test_sitecustomize_that_fails_fails_as_without_caulk(project):
    project.write("print('customizing'); import no_such_module", "site/sitecustomize.py")
    project.write("import caulk; caulk.step(3); print('trained')")
    command = ["env", f"PYTHONPATH={project.folder / 'site'}:{Path(caulk.__file__).parents[1]}"]
    plain = project.execute(*command, sys.executable, "train.py")
    watched = project.execute(*command, sys.executable, "-S", "-c", WITHOUT_SITE, "run", "train.py")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0) == ("customizing\ntrained\n", 0)
    assert "no_such_module" in plain.stderr and watched.stderr.startswith(plain.stderr)
    assert project.report()["steps"] == 3


# So that the supervisor does not run the sitecustomize too.
WITHOUT_SITE = f"import sys; sys.path[:] = {sys.path!r}; from caulk.cli import main; sys.exit(main())"


@slow
@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc_minimal"])
def test_preloaded_allocator_serves_the_program_and_hides_no_leak(project, allocator):
    if not (library := ctypes.util.find_library(allocator)):
        pytest.skip(f"needs lib{allocator}")
    project.environment["LD_PRELOAD"] = library
    project.judge("""
        import ctypes, os, threading, warnings
        import numpy as np
        from pace import paced
        kept, libc = [], ctypes.CDLL(None)
        warnings.simplefilter("ignore")
        for step in paced(2000, 5):
            kept.append(np.ones(2500))
            if step % 100 == 0:
                thread = threading.Thread(target=lambda: [bytes(200_000) for _ in range(20)])
                thread.start()
                if not (pid := os.fork()):
                    os._exit(len(bytes(1 << 20)) % 2)
                assert os.waitpid(pid, 0)[1] == 0
                thread.join()
        size_of = libc.sallocx if hasattr(libc, "sallocx") else libc.tc_malloc_size  # of their own blocks only
        print(size_of(ctypes.c_void_p(kept[-1].ctypes.data), 0))
    """)
    assert project.done.stdout == "20480\n"
    leak = assert_leak_is_found(project, line=7)["findings"][0]
    assert leak["bytes_per_step"] == pytest.approx(20_000, rel=0.15)


@pytest.mark.parametrize("flag", ["-I", pytest.param("-E", marks=slow)])
def test_isolated_python_runs_and_is_said_to_have_no_probe(project, flag):
    project.write("""
        import os, sys, time
        time.sleep(2 * ("CAULK_RECORD" in os.environ))
        print(sys.path, sys.flags, "caulk" in sys.modules)
    """)
    assert assert_same(project, flag, "train.py").endswith("False\n")
    report = project.report()
    assert report["verdict"] == "inconclusive" and "from outside only" in report["blind_spots"][0]


@slow
@pytest.mark.parametrize(
    "name, locale",
    [
        ("mes données 実験", {}),
        ("mes données 実験", {"LC_ALL": "C", "PYTHONUTF8": "0"}),
        (os.fsdecode(b"latin \xe9 100% #1?"), {}),
    ],
)
def test_odd_letters_in_the_paths_of_caulk_the_script_and_the_record(project, name, locale):
    home = project.folder / name
    home.mkdir()
    # Newer Pythons load no extension module at all from a path that they cannot decode.
    libraries = (home if name.isprintable() and not locale else project.folder) / "libraries"
    shutil.copytree(Path(caulk.__file__).parent, libraries / "caulk")
    shutil.copy(project.folder / "pace.py", home)
    project.environment |= {"PYTHONPATH": str(libraries), "TMPDIR": str(project.folder), **locale}
    project.folder = home
    done = project.caulk("run", project.write(LEAK, f"{name}.py"), errors="replace")
    assert (done.stdout, done.returncode) == ("2000\n", 0) and "LEAK  retained" in done.stderr
    assert 'kept.append(b"x"' in done.stderr
    assert assert_leak_is_found(project)["blind_spots"] == []
    assert project.caulk("report", "--html", f"{name}.html", errors="replace").returncode == 0


DEBUGGED = """
    import tracemalloc
    import gymnasium as gym
    from pace import paced
    class Corridor(gym.Env):
        def step(self, action):
            return action, 1.0, False, False, {}
    env, kept, _ = Corridor(), [], tracemalloc.clear_traces()
    for step in paced(1000, 4):
        kept.append(b"x" * (20_000 + step % 2))
    env.step(7)
    largest = tracemalloc.take_snapshot().statistics("lineno")[0]
    print(largest.traceback, largest.size // 1_000_000)
    if not kept:
        print("never")
"""


@slow
def test_pdb_coverage_and_tracemalloc_at_once(project):
    pytest.importorskip("coverage")
    project.write(DEBUGGED)
    debugger = "import pdb, runpy; pdb.Pdb(nosigint=True, readrc=False).runcall(runpy.run_path, 'train.py')"
    typed = "break train.py:10\ncontinue\nstep\np action\nnext\nclear 1\ncontinue\n"
    arguments = ["-X", "tracemalloc", "-m", "coverage", "run", project.write(debugger, "debug.py")]
    printed = assert_same(project, *arguments, input=typed)
    assert "train.py(5)step()" in printed and "(Pdb) 7\n" in printed and "train.py:9 20\n" in printed
    assert censuses_taken(project) > 3


@slow
def test_coverage_and_tracemalloc_measure_the_same_and_hide_no_leak(project):
    pytest.importorskip("coverage")
    arguments = ["-X", "tracemalloc", "-m", "coverage", "run", "--branch", "--source=.", project.write(DEBUGGED)]
    assert assert_same(project, *arguments).endswith("train.py:9 20\n")
    covered = json.loads(project.python("-m", "coverage", "json", "-q", "-o", "-").stdout)["files"]["train.py"]
    assert covered["missing_lines"] == [14]
    assert_leak_is_found(project, line=9)


@slow
def test_stopping_a_tracemalloc_that_began_before_the_probe(project):
    project.write(LEAK.replace("kept = []", "kept = []; import tracemalloc; tracemalloc.stop()"))
    assert assert_same(project, "-X", "tracemalloc", "train.py") == "2000\n"
    assert_leak_is_found(project)


def test_child_built_with_address_sanitizer_starts(project):
    project.write('#include <stdio.h>\nint main(void) { return puts("simulated") < 0; }', "simulator.c")
    project.environment["ASAN_OPTIONS"] = "detect_leaks=0"
    if project.execute("sh", "-c", "cc -fsanitize=address simulator.c && ./a.out").returncode:
        pytest.skip("needs AddressSanitizer")
    assert assert_same(project, "-c", "import subprocess; subprocess.run('./a.out', check=True)") == "simulated\n"


@slow
@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs concurrent.interpreters")
def test_interpreters_with_their_own_locks_run_beside_the_probe(project):
    project.write("""
        from concurrent.futures import InterpreterPoolExecutor
        from pace import paced
        work = "sum(len([str(n) for n in range(50_000)] + [bytes(600_000)]) for _ in range(100))"
        with InterpreterPoolExecutor(3) as pool:
            results = pool.map(eval, [work] * 3, [{}] * 3)
            print(sum(paced(500, 2)), *results)
    """)
    assert assert_same(project, "train.py") == "124750 5000100 5000100 5000100\n"
