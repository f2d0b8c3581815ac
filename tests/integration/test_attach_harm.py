"""A process that caulk attaches to goes on as it would have, whatever becomes of caulk."""

import array
import json
import signal
import sys
from pathlib import Path

import pytest
from attach_tools import ENV_LOOP, attach, has_a_probe, in_process, wait_until
from paths import ROOT

# It prints whether all that caulk hooks is what it was, for each line of its input.
HOOKED = """
import ctypes, gc, select, subprocess

def hooked():
    allocator = (ctypes.c_void_p * 5)()
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    step = type(env.unwrapped).step
    calls = ctypes.string_at(id(step), type(step).__basicsize__)
    return list(allocator), gc.collect, os.putenv, dict(vars(gymnasium.Env)), type(step) is type(hooked), plain in calls

words = [ctypes.string_at(id(hooked) + place, 8) for place in range(0, type(hooked).__basicsize__, 8)]
plain = words[ctypes.c_ssize_t.from_address(id(type(hooked)) + 56).value // 8]  # at tp_vectorcall_offset
before = hooked()
"""
ANSWER = "if select.select([0], [], [], 0)[0]: input(); print([a == b for a, b in zip(before, hooked())], flush=True)"


def pointers_to_caulk(pid):
    """How many words in the data of other libraries point to the code of caulk's."""
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    files = [(range(*(int(end, 16) for end in row[0].split("-"))), row[1], row[2], row[5]) for row in rows if row[5:]]
    ours = [span for span, permissions, _, path in files if "x" in permissions and "/caulk/native/" in path]
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, permissions, offset, path in files:
            if permissions in ("r--p", "rw-p") and int(offset, 16) and ".so" in path and "/caulk/" not in path:
                memory.seek(span.start)
                words = set(array.array("Q", memory.read(min(len(span), 1 << 20))))
                count += sum(word in code for code in ours for word in words if word >> 40)
    return count


def unchanged(process):
    print(file=process.stdin, flush=True)
    return json.loads(process.stdout.readline().lower())


def test_every_hook_comes_off_whether_caulk_leaves_or_is_killed(project):
    process = project.start_plainly(ENV_LOOP.format(start=HOOKED, each=ANSWER))
    for ending in (signal.SIGINT, signal.SIGKILL):
        caulk = project.start("attach", str(process.pid))
        wait_until(lambda: not any(unchanged(process)[:4]))
        assert not unchanged(process)[-1] and pointers_to_caulk(process.pid) > 5
        caulk.send_signal(ending)
        caulk.wait()
        wait_until(lambda: not has_a_probe(process.pid))
        assert all(unchanged(process)) and pointers_to_caulk(process.pid) == 0


def test_seeded_training_gives_the_same_weights(project):
    done = project.python(ROOT / "benchmarks" / "attach.py", "signals", "workers", "--attaches", "6")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.frameworks
def test_seeded_training_with_frameworks_gives_the_same_weights(project):
    done = project.python(ROOT / "benchmarks" / "attach.py", "torch", "jax", "threads", "blocked", "--attaches", "10")
    assert done.returncode == 0, done.stdout + done.stderr


def test_trap_that_a_killed_caulk_left_is_harmless_and_can_be_used_again(project):
    source = """
        import os, signal, time
        signal.signal(signal.SIGHUP, print)  # so that Python 3.14 gets the trap too
        print(flush=True)
        os.read(0, 1)
        while True:
            [{str(time.time()): (time.sleep(0.01),)}]  # which types have the trap differs between builds
    """
    process = project.start_plainly(source)
    die = "import caulk.workflows.attach.entry as entry; entry.Entry.close = lambda _: os.kill(os.getpid(), 9)"
    assert in_process(project, process, die, "0.2s").returncode == -signal.SIGKILL
    caulk = project.start("attach", str(process.pid))
    caulk.stderr.readline()
    print(file=process.stdin, flush=True)
    wait_until(lambda: has_a_probe(process.pid))


def test_loop_through_the_modules_is_not_broken(project):
    source = """
        import select, sys
        print(flush=True)
        for name in sys.modules:
            while not select.select([0], [], [], 0.01)[0]:
                [name]
        print("done")
    """
    process = project.start_plainly(source)
    assert "still importing" in attach(project, process).stderr
    assert (process.communicate("\n"), process.returncode) == (("done\n", ""), 0)


@pytest.mark.slow
def test_main_thread_that_holds_the_loaders_lock_goes_on(project):
    source = """
        import ctypes, select

        @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
        def on_library(*arguments):
            print(flush=True)
            while not select.select([0], [], [], 0.01)[0]:
                [arguments]
            return 1

        ctypes.CDLL(None).dl_iterate_phdr(on_library, None)
        print("done")
    """
    process = project.start_plainly(source)
    attach(project, process)
    assert (process.communicate("\n", timeout=60), process.returncode) == (("done\n", ""), 0)


def test_program_that_uses_caulk_gets_the_answers_that_it_got_before(project):
    source = """
        import select
        import caulk
        names = set(caulk.metrics())
        print(flush=True)
        while not select.select([0], [], [], 0.001)[0]:
            caulk.step()
            assert not caulk.near_limit() and set(caulk.metrics()) == names
    """
    process = project.start_plainly(source)
    done = project.caulk("attach", str(process.pid), "--for", "1s", "--limit", "1MB", "--json")
    assert json.loads(done.stdout)["steps"]
    assert (process.communicate("\n"), process.returncode) == (("", ""), 0)


def test_process_needs_no_caulk_and_keeps_its_path_threads_and_descriptors(project):
    source = """
        import gc, os, select, sys

        def state():
            handles = os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")
            return sys.path[:], handles, gc.isenabled(), {**os.environ}

        before = state()
        print(flush=True)
        while not select.select([0], [], [], 0.001)[0]:
            [bytes(20_000), [str(number) for number in range(100)]]
        print(state() == before)
    """
    process = project.start_plainly(source, [sys.executable, "-I", "-S"])
    assert json.loads(attach(project, process).stdout)["python"]
    assert (process.communicate("\n"), process.returncode) == (("True\n", ""), 0)
