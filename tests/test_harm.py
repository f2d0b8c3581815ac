"""Training goes on, with the same results, however the program lives and ends and whatever shares its process."""

import ctypes.util
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from conftest import CAULK

import caulk
from caulk.record import store

slow = pytest.mark.slow
LEAK = """
    import ctypes, os, sys
    from pace import paced
    kept = []
    for step in paced():
        kept.append(b"x" * (20_000 + step % 2))
    print(len(kept), flush=True)
"""


def record_of(project):
    return store.read(next(project.folder.glob(".caulk/*/*.sqlite")))


def censuses_taken(project):
    return sum(map(len, record_of(project).censuses.values()))


def assert_same(project, *arguments, **options):
    """Python with these arguments prints and ends the same under caulk. Returns what it printed."""
    plain = project.python(*arguments, **options)
    watched = project.caulk("run", "--", sys.executable, *arguments, **options)
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0), watched.stderr
    assert watched.stderr.startswith(plain.stderr) and "Traceback" not in watched.stderr.removeprefix(plain.stderr)
    return plain.stdout


def assert_leak_is_found(project, line=5):
    report = project.report()
    leaks = [(found["holder"], found["site"]["line"]) for found in report["findings"] if found["severity"] == "leak"]
    assert leaks == [("kept[*]", line)], report
    return report


@slow
def test_thread_churn_is_no_leak(project):
    report = project.judge("""
        import threading
        import numpy as np
        from pace import paced
        local, sums = threading.local(), [0] * 4
        def work(index):
            local.scratch = [np.ones(20_000), bytes(300_000)]
            sums[index] += int(local.scratch[0].sum())
        for step in paced(1500, 6):
            threads = [threading.Thread(target=work, args=[index]) for index in range(4)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
        print(sum(sums))
    """)
    assert (project.done.stdout, report["verdict"], report["blind_spots"]) == ("120000000\n", "steady", [])


def test_exec_keeps_the_steps_and_the_status(project):
    project.write("""
        import os, sys, caulk
        caulk.step(10)
        if len(sys.argv) < 3:
            os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
        os.execve("/bin/sh", ["sh", "-c", "echo last; exit 6"], {})
    """)
    done = project.caulk("run", "train.py")
    assert (done.stdout, done.returncode, project.report()["steps"]) == ("last\n", 6, 30)


@slow
def test_leak_after_exec_is_found(project):
    project.write(LEAK, "second.py")
    project.judge("import os, sys; os.execv(sys.executable, [sys.executable, 'second.py'])")
    assert_leak_is_found(project)


@slow
@pytest.mark.parametrize(
    "end, status, ended",
    [
        ("os._exit(9)", 9, "exited"),
        ("ctypes.string_at(0)", -signal.SIGSEGV, "signalled"),
        ("os.abort()", -signal.SIGABRT, "signalled"),
    ],
)
def test_sudden_end_keeps_its_status_and_gets_its_verdict(project, end, status, ended):
    done = project.caulk("run", project.write(f"{LEAK}    {end}"))
    assert (done.stdout, done.returncode) == ("2000\n", status) and "LEAK  retained" in done.stderr
    assert assert_leak_is_found(project)["ended"] == ended


def test_faulthandler_reports_a_segfault_as_without_caulk(project):
    project.write("import ctypes, faulthandler, caulk\nfaulthandler.enable()\ncaulk.step()\nctypes.string_at(0)")
    done = project.caulk("run", "train.py")
    assert done.returncode == -signal.SIGSEGV
    assert "Segmentation fault" in done.stderr and 'train.py", line 4' in done.stderr


# Many more messages than the supervisor's socket queues, and then new processes, which each greet it.
TALKATIVE = """
    import multiprocessing, os, subprocess, sys
    from pace import paced
    print("ready", flush=True)
    sys.stdin.readline()
    for number in range(10_000):
        os.environ["MALLOC_ARENA_MAX"] = str(number)
    total = sum(paced(100, 0.3))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        total += sum(pool.map(abs, [-1, -2]))
    total += subprocess.call([sys.executable, "-c", "import caulk; caulk.step(); exit(4)"])
    print(total, flush=True)
    sys.stdin.readline()
    exit(5)
"""


def test_stopped_supervisor_never_blocks_the_program(project):
    process = project.start("run", project.write(TALKATIVE))
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "4957\n"
    process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate("\n")[1]
    assert (process.returncode, project.report()["ended"]) == (5, "exited")


@pytest.mark.parametrize("options", [[], pytest.param(["--fix"], marks=slow)])
def test_new_workers_start_after_the_supervisor_is_killed(project, options):
    process = project.start("run", *options, project.write(TALKATIVE))
    process.stdout.readline()
    process.kill()
    process.wait()
    printed, errors = process.communicate("\n\n")
    assert printed == "4957\n" and all(line.startswith("caulk: --fix") for line in errors.splitlines())


def on_a_small_disk(project, commands):
    if not shutil.which("unshare") or project.execute("unshare", "-rm", "true").returncode:
        pytest.skip("needs a mount namespace of its own")
    (project.folder / "disk").mkdir()
    script = f'mount -t tmpfs -o size=1m small disk && {commands} exec "$@"'
    return project.execute("unshare", "-rm", "sh", "-c", script, "sh", *CAULK, "run", "--out", "disk/run", "train.py")


@slow
def test_disk_that_the_program_fills_ends_the_record_and_not_the_run(project):
    project.write("""
        import os
        from pace import paced
        for step in paced(500, 4):
            if step > 100 and step % 10 == 0:
                os.system("cat /dev/zero >> disk/checkpoint 2> /dev/null")
        print(step)
        exit(5)
    """)
    done = on_a_small_disk(project, "")
    assert (done.stdout, done.returncode) == ("499\n", 5)
    assert "the record stops early" in done.stderr and "no verdict" not in done.stderr


def test_disk_that_is_full_already_is_refused_before_the_program_starts(project):
    project.write("print('started')")
    done = on_a_small_disk(project, "cat /dev/zero > disk/checkpoint 2> /dev/null;")
    assert (done.stdout, done.returncode) == ("", 2)
    assert "full" in done.stderr and "choose another --out" in done.stderr


@slow
def test_deep_and_self_referential_heaps_on_a_small_stack_hide_no_leak(project):
    project.judge("""
        import collections, threading
        import numpy as np
        from pace import paced
        kept = []
        class Link:
            def __init__(self, next): self.next, self.me = next, self
        def closing(inner): return lambda: inner
        def train(depth):
            if depth: return train(depth - 1)
            for step in paced(2000, 8):
                kept.append(b"x" * (20_000 + step % 2))
        chains = [None] * 5
        for _ in range(50_000):
            chains = [Link(chains[0]), (chains[1],), {"next": chains[2]}, closing(chains[3]), [chains[4]]]
        loops = [[], {}, collections.deque(), np.empty(1, object)]
        loops[0].append(loops[0]); loops[1]["me"] = loops[1]; loops[2].append(loops); loops[3][0] = loops[3]
        threading.stack_size(512 * 1024)
        thread = threading.Thread(target=train, args=[300])
        thread.start()
        thread.join()
    """)
    assert_leak_is_found(project, line=11)


TOUCHY = """
    import os, sys
    import numpy as np
    from pace import paced
    calls = []
    def touchy(name):
        def method(*arguments):
            calls.append(name)
            raise SystemError(name)
        return method
    NAMES = "getattr len eq repr str bool iter getitem sizeof index array reduce_ex".split()
    METHODS = {f"__{name}__": touchy(name) for name in NAMES} | {"__hash__": lambda self: 1}
    METHODS |= {name: property(touchy(name)) for name in ("__class__", "nbytes", "shape", "maxlen", "unwrapped")}
    Meta = type("Meta", (type,), {name: METHODS[name] for name in ("__getattr__", "__eq__", "__repr__", "__hash__")})
    Touchy = Meta("Touchy", (), METHODS)
"""


def test_census_calls_no_method_of_any_object_key_class_or_module(project):
    project.write(f"""{TOUCHY}
    kinds = [Meta("Sub", (base,), METHODS) for base in (list, dict, set, tuple, str, bytes, int, type(os))]
    kept = [Touchy(), {{Touchy(): bytes(9000)}}, {{kinds[4]("key"): bytes(9000)}}, *(kind() for kind in kinds[:-1])]
    kept.append(np.zeros(9000).view(type("Array", (np.ndarray,), METHODS)))
    sys.modules["lazy"], sys.modules["odd"] = kinds[-1]("lazy"), Touchy()
    for step in paced(200, 1):
        kept.append(Touchy())
    print(calls)
    del sys.modules["lazy"], sys.modules["odd"]
    """)
    assert assert_same(project, "train.py") == "[]\n"
    assert censuses_taken(project) > 3


def test_step_clock_calls_no_method_of_an_env_or_of_what_it_returns(project):
    project.write(f"""{TOUCHY}
    import gymnasium as gym
    class One(gym.Env):
        __getattr__ = touchy("env")
        def step(self, action):
            return Touchy(), Touchy(), Touchy(), Touchy(), Touchy()
    class Many(gym.vector.VectorEnv):
        __getattr__, unwrapped = touchy("vector env"), property(touchy("unwrapped"))
        num_envs = 4
        def step(self, result):
            return result
    ended = np.ones(4, bool)
    One().step(0)
    for result in (Touchy(), (0, 0, Touchy(), Touchy(), 0), (0, 0, ended, ended, 0)):
        Many().step(result)
    print(calls)
    """)
    assert assert_same(project, "train.py") == "[]\n"
    assert project.report()["steps"] == 13


def test_last_exception_and_odd_globals_are_left_alone(project):
    project.write(f"""{TOUCHY}
    import atexit
    exec("os.environ['MALLOC_ARENA_MAX'] = '2'", {{"os": os, "__name__": None}})
    os.putenv("MALLOC_ARENA_MAX", type("Text", (str,), {{"__module__": None}})("3"))
    sys.excepthook = lambda *error: print("ended")
    raise RuntimeError(Touchy())
    """)
    done = project.caulk("run", "train.py")
    assert (done.stdout, done.returncode) == ("ended\n", 1) and "SystemError" not in done.stderr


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
    env, kept = Corridor(), []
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
