"""What the probe and the remedies do to a program on a GPU, with the driver and the allocators' books faked."""

import pytest
from gpu_tools import script

pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("fake_gpu")]


def test_history_that_the_program_turns_on_stays_on(project):
    project.judge(script("torch.cuda.memory._record_memory_history()") + "    print(gpu.switches)")
    assert project.done.stdout == "[True, False, True]\n"  # ours is ended first, which empties torch's ring


def test_nothing_is_started_or_said_for_a_program_that_uses_no_gpu(project):
    report = project.judge("""
        import ctypes, os, sys, jax, torch
        from pace import paced
        driver = ctypes.CDLL("libcuda.so.1")
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        torch.cuda.empty_cache(), list(paced(300, 2.5))
        print(torch.cuda.is_initialized(), sys.modules["jax._src.xla_bridge"]._backends)
    """)
    assert project.done.stdout == "False {}\n" and not (project.folder / "cuda.started").exists()
    assert (report["devices"], report["findings"]) == ([], []) and "cuda" not in project.done.stderr.lower()


@pytest.mark.parametrize(
    "each, action, runs, paid",
    [
        ("looped = [gpu.empty(20_000_000)]; looped.append(looped)", "collect", range(3, 300), True),
        ("gpu.stranded += 10_000_000; gpu.empty(2)", "gpu-release", range(3, 20), True),
        ("gpu.stranded = 600_000_000 * (step > 5); gpu.empty(2)", "gpu-release", range(1, 4), True),  # taken back
        ("step % 50 or gpu.empty(2_000_000_000)", "gpu-release", [0], False),  # an update needs all of the pool
    ],
)
@pytest.mark.slow
def test_governor_on_a_gpu(project, each, action, runs, paid):
    start = "import caulk; gc.disable(); gpu.pass_for_started(); governor = caulk.Governor(budget=0.2)"
    report = project.judge(script(start, f"{each}; governor.step()"))
    done = next((done for done in report["governor"]["actions"] if done["action"] == action), {"runs": 0, "bytes": 0})
    assert done["runs"] in runs and (done["bytes"] > 500e6) == paid
    assert report["cleanups"] == []


def test_top_lists_each_device(project):
    project.judge(script("import caulk; print(*caulk.top(1)[0])"))
    assert project.done.stdout.split()[:3] == ["50000000", "cuda:0", "weights"]
