"""What the probe and the governor do to a program on the stand-in. test_gpu.py has what runs on a real card too."""

import json

import pytest
from gpu_tools import torch_script


@pytest.mark.frameworks
def test_nothing_is_started_or_said_for_a_program_that_uses_no_gpu(project, cards):
    report = project.judge("""
        import ctypes, os, sys, jax, torch
        from pace import paced
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        torch.cuda.empty_cache(), list(paced(300, 2.5))
        print(torch.cuda.is_initialized(), sys.modules["jax._src.xla_bridge"]._backends)
        print(driver.cuDeviceGetCount(ctypes.byref(count)))
    """)
    assert project.done.stdout == "False {}\n3\n"  # CUDA_ERROR_NOT_INITIALIZED
    assert (report["devices"], report["findings"]) == ([], []) and "cuda" not in project.done.stderr.lower()


@pytest.mark.card
def test_lines_stay_right_with_more_blocks_than_the_table_has_room_for_and_threads(project, torch_on_a_card):
    """Many sizes have many budgets of samples, so the table overflows several times."""
    report = project.judge("""
        import threading, torch
        from pace import paced
        take, give = torch.cuda.caching_allocator_alloc, torch.cuda.caching_allocator_delete
        def churn():
            while True: give(take(700))
        torch.cuda.init(), threading.Thread(target=churn, daemon=True).start()
        for step in paced(2000, 5):
            for power in range(9, 19): take(2**power)
            give(take(2**18))
            take(3 * 2**18)
        import caulk, os; caulk.native._core.flush(); os._exit(0)
    """)
    [finding] = [finding for finding in report["findings"] if finding["memory"] == "cuda:0"]
    assert (finding["kind"], finding["site"]["line"]) == ("native", 10), project.done.stderr
    assert finding["bytes_per_step"] == pytest.approx(5 * 2**18, rel=0.1) and "train.py:8" in finding["evidence"][1]


@pytest.mark.card
@pytest.mark.parametrize(
    "each, action, runs, paid",
    [
        ("looped = [empty(20_000_000)]; looped.append(looped)", "collect", range(3, 301), True),
        ("empty(11_000_000 + 300_000 * step)", "gpu-release", range(3, 20), True),
        ("step > 5 and [empty(size * 10**8).size() for size in (3, 4, 5)]", "gpu-release", range(1, 5), True),
        ("step % 50 or empty(2_000_000_000).size()", "gpu-release", [0], False),
    ],
    ids=["garbage", "stranded blocks", "taken back at once", "an update needs the whole pool"],
)
def test_governor_on_a_gpu(project, torch_on_a_card, each, action, runs, paid):
    start = "import caulk; gc.disable(); governor = caulk.Governor(budget=0.2)"
    report = project.judge(torch_script(start, f"{each}; governor.step()", seconds=3))
    done = next((done for done in report["governor"]["actions"] if done["action"] == action), {"runs": 0, "bytes": 0})
    assert done["runs"] in runs and (done["bytes"] > 250e6) == paid
    assert report["cleanups"] == []


@pytest.mark.card
def test_governor_with_no_budget_to_spend_keeps_garbage_from_filling_the_card(project, torch_on_a_card):
    """40 GB of garbage goes through the 3.7 GB that a buffer has left."""
    start = "import caulk; gc.disable(); governor = caulk.Governor(budget=1e-6); buffer = empty(4 * 10**9)"
    source = torch_script(start, "looped = [empty(10**8)]; looped.append(looped); governor.step()", steps=400)
    done = project.python(project.write(source + "    print(torch.cuda.memory_stats()['num_alloc_retries'])"))
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr


@pytest.mark.card
def test_governor_collects_only_a_few_times_while_a_buffer_fills_the_card(project, torch_on_a_card):
    start = "import caulk, json; kept, governor = [], caulk.Governor(budget=1e-6)"
    source = torch_script(start, "kept.append(empty(20_000_000)); governor.step()", seconds=2)
    done = project.python(project.write(source + "    print(json.dumps(governor.summary()))"))
    assert 1 <= json.loads(done.stdout)["collect"]["runs"] <= 6, done.stderr


@pytest.mark.card
def test_fix_governs_the_card_and_the_verdict_still_names_the_cycle(project, torch_on_a_card):
    report = project.judge(torch_script("gc.disable()", "looped = [empty(50_000_000)]; looped.append(looped)"), "--fix")
    [finding] = [finding for finding in report["findings"] if finding["kind"] == "cycle"]
    assert (finding["memory"], finding["site"]["line"]) == ("cuda:0", 7), project.done.stderr
    assert "caulk's governor made" in " ".join(finding["evidence"]) and report["findings"] == [finding], (
        project.done.stderr
    )
    assert report["devices"][0]["processes"][0]["peak_bytes"] < 4e9  # of 15 GB
