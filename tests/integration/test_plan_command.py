"""`caulk plan` on a program: when it stops, and buffers that are larger than the machine."""

import json

import psutil
import pytest

HUGE = 4 * (psutil.virtual_memory().total + psutil.swap_memory().total) // 10**6  # rows of a megabyte
FILLING = """
    import ctypes, mmap
    import numpy as np
    from pace import paced
    print("noise")
    replay = {}
    for step in paced(10**6, 20_000):
        replay[step] = 1
"""


@pytest.mark.parametrize("make", ["np.zeros((ROWS, 10**6), np.uint8)", "np.empty((ROWS, 10**6), np.uint8)"])
def test_buffer_larger_than_the_machine(project, make):
    project.write(FILLING.format(make.replace("ROWS", str(HUGE))))
    done = project.caulk("plan", "--steps", "10M", "--limit", "1G", "--json", "train.py")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["fits"]) == (3, False) and "noise" in done.stderr
    assert answer["needs_bytes"] == pytest.approx(HUGE * 1e6, rel=0.01)
    assert answer["steps_seen"] < 10_000 and project.report()["findings"][0]["holder"] == "replay"


def test_such_a_block_can_be_resized_and_freed_and_only_a_plan_gets_one(project):
    source = f"""
        import ctypes, mmap, sys
        libc, size = ctypes.CDLL(None), ctypes.c_size_t({HUGE * 10**6})
        libc.malloc.restype = libc.realloc.restype = ctypes.c_void_p
        for _ in range(300):
            block = libc.malloc(size) or sys.exit("refused")
            ctypes.memset(block, 7, 100)
            block = libc.realloc(ctypes.c_void_p(block), ctypes.c_size_t(2 * size.value))
            assert ctypes.string_at(block, 2) == b"\\7\\7"
            libc.free(ctypes.c_void_p(block))
        aligned = ctypes.c_void_p()
        assert libc.posix_memalign(ctypes.byref(aligned), ctypes.c_size_t(64), size) == 0
        mmap.mmap(-1, size.value)[-1] = 1
        print("all done")
    """
    assert "all done" in project.caulk("plan", "--time", "1h", project.write(source)).stderr
    if "refused" in project.python("train.py").stderr:  # unless this machine overcommits anyway
        assert "refused" in project.caulk("run", "train.py").stderr


def test_program_that_fills_the_machine_is_ended_and_gets_no_figure(project):
    project.environment["SLURM_MEM_PER_NODE"] = "500"
    source = """
        import time
        kept = []
        for _ in range(300):
            kept.append(b"x" * 10**7)
            time.sleep(0.02)
        print("to the end")
    """
    done = project.caulk("plan", "--time", "1h", project.write(source))
    assert done.returncode == 125 and "to the end" not in done.stderr
    assert "nearly filled this machine" in " ".join(done.stdout.split())


def test_program_that_fails_gets_no_figure(project):
    done = project.caulk("plan", "--steps", "1M", project.write("import no_such_module"))
    assert (
        done.returncode == 125
        and "cannot tell what the job needs" in done.stdout
        and "ModuleNotFoundError" in done.stderr
    )


@pytest.mark.parametrize(
    "words, message",
    [
        ("train.py", "either --steps or --time"),
        ("--steps 1M --time 1h train.py", "either --steps or --time"),
        ("--steps 1M", "name the program"),
        ("--steps 1M missing.py", "no script 'missing.py'"),
        ("--steps 1M --limit lots train.py", "not a memory size"),
        ("--steps 1M .", "record"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(project, words, message):
    project.write("open('ran', 'w')")
    done = project.caulk("plan", *words.split())
    assert done.returncode == 2 and message in done.stderr and not (project.folder / "ran").exists()
