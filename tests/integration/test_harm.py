"""Training goes on, with the same results, however the program lives and ends and whatever its heap holds."""

import os
import shutil
import signal

import pytest
from harm_tools import LEAK, assert_leak_is_found, assert_same, censuses_taken
from project import CAULK

slow = pytest.mark.slow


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
