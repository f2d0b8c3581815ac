"""Verdicts where the kernel or the C library says less: under gVisor, on an old glibc, and before Linux 5.3."""

import pytest
from isolation import search_path
from platforms import GLIBC_2_17, GLIBC_2_28, GVISOR, OLD_KERNEL, on

pytestmark = [pytest.mark.platforms, pytest.mark.slow_when_live]

MB = 1e6
BUFFER = """
    import numpy as np
    from pace import paced

    class Replay:
        def __init__(self):
            self.obs = np.zeros((20_000, 50_000), np.uint8)
            self.next_obs = np.zeros((20_000, 50_000), np.uint8)

    weights = np.ones(100_000_000, np.uint8)
    replay, kept, random = Replay(), [], np.random.default_rng(0)
    for step in paced(2400, 8):
        replay.obs[step] = random.integers(256, size=50_000, dtype=np.uint8)
        replay.next_obs[step] = random.integers(256, size=50_000, dtype=np.uint8)
        if {leaks}:
            kept.append(np.ones(40_000, np.uint8))
"""
# With malloc's header each array is a whole number of gVisor's pages of 2 MiB, so no gap keeps their mappings apart.
NEIGHBOURS = """
    import numpy as np
    from pace import paced

    weights = np.ones(2**26 - 64, np.uint8)
    episodes = [np.zeros(2**26 - 64, np.uint8) for _ in range(40)]
    for step in paced(2400, 8):
        row = 100_000 * (step % 600)
        episodes[20 + step // 600][row : row + 100_000] = 1
"""
WORKERS = """
    import multiprocessing, time
    import numpy as np
    from pace import paced

    dataset = np.ones({size}, np.uint8)
    for _ in range(8):
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,), daemon=True).start()
    for step in paced(2000, 8):
        pass
"""


def of_severity(report, severity):
    return [finding for finding in report["findings"] if finding["severity"] == severity]


@on(GVISOR, OLD_KERNEL, GLIBC_2_17)
def test_a_filling_buffer_is_bounded(project, platform):
    report = project.judge(BUFFER.format(leaks=False))
    [filling] = report["findings"]
    assert (report["verdict"], filling["kind"], filling["holder"].split(".")[0]) == ("bounded", "filling", "replay")
    assert filling["bytes_per_step"] == pytest.approx(100_000, rel=0.1)
    assert report["forecast"]["plateau_bytes"] == pytest.approx(2130 * MB, rel=0.03)
    assert report["blind_spots"] == []


@on(GVISOR, GLIBC_2_28)
def test_a_leak_beside_a_filling_buffer_is_told_once(project, platform):
    leak = project.only_leak(BUFFER.format(leaks=True))
    assert (leak["holder"], leak["site"]["line"]) == ("kept[*]", 15)
    assert leak["bytes_per_step"] == pytest.approx(40_000, rel=0.1)
    assert project.report()["peak_bytes"] == pytest.approx((100 + 240 + 96 + 30) * MB, rel=0.1)


@on(GVISOR)
def test_arrays_in_one_mapping_are_told_apart(project, platform):
    report = project.judge(NEIGHBOURS)
    [filling] = report["findings"]
    assert (report["verdict"], filling["holder"], report["blind_spots"]) == ("bounded", "episodes[*]", [])
    assert filling["bytes_per_step"] == pytest.approx(100_000, rel=0.1)


@on(GVISOR)
def test_arrays_that_fill_in_a_few_jumps_beside_openblas_buffers_are_bounded(project, platform):
    project.environment["OPENBLAS_NUM_THREADS"] = "2"  # its buffers have a NUMA policy of their own
    source = """
        import numpy as np
        from pace import paced

        columns = [np.zeros((5000, 4000), np.uint8) for _ in range(60)]
        for step in paced(1500, 8):
            for column in columns:
                column[step] = 1
    """
    report = project.judge(source)
    assert (report["verdict"], report["findings"][0]["holder"], report["blind_spots"]) == ("bounded", "columns[*]", [])
    assert report["forecast"]["plateau_bytes"] == pytest.approx(1230 * MB, rel=0.03)


@on(GVISOR)
def test_arrays_whose_pages_cannot_be_told_leave_the_run_unjudged(project, platform):
    project.environment["PATH"] = search_path()
    project.caulk("run", "--", "env", "-u", "LD_PRELOAD", "python", project.write(NEIGHBOURS))
    report = project.report()
    assert report["verdict"] == "inconclusive" and "which pages are resident" in report["reason"]
    assert [" ".join(spot.split()[:5]) for spot in report["blind_spots"]] == [
        "This kernel did not say",
        "caulk could not track malloc",
    ]


@on(OLD_KERNEL)
def test_pages_that_workers_share_count_once(project, platform):
    report = project.judge(WORKERS.format(size="300_000_000"))
    assert (report["verdict"], report["blind_spots"]) == ("steady", [])
    assert report["peak_bytes"] == pytest.approx(340 * MB, rel=0.1)


@on(GVISOR)
def test_workers_that_could_copy_unseen_are_not_called_steady(project, platform):
    report = project.judge(WORKERS.format(size="300_000_000"))
    assert report["verdict"] == "inconclusive" and "which pages are shared" in report["reason"]
    assert "copy-on-write cannot be seen" in report["blind_spots"][0]
    assert 300 * MB < report["peak_bytes"] < 600 * MB


@on(GVISOR)
def test_workers_with_little_to_copy_are_steady(project, platform):
    report = project.judge(WORKERS.format(size="1000"))
    assert report["verdict"] == "steady" and "copy-on-write cannot be seen" in report["blind_spots"][0]


@on(OLD_KERNEL)
def test_copy_on_write_is_found(project, platform):
    source = """
        import os, time
        from pace import paced

        dataset = [str(number) * 4 for number in range(2_000_000)]
        if not (worker := os.fork()):
            for step in paced(1000, 6):
                sum(map(len, dataset[2000 * step : 2000 * step + 2000]))
            os._exit(0)
        while not os.waitpid(worker, os.WNOHANG)[0]:
            time.sleep(0.05)
    """
    leak = project.only_leak(source)
    assert (leak["kind"], leak["holder"]) == ("copy-on-write", "dataset[*]")


@on(GVISOR, GLIBC_2_28, GLIBC_2_17)
def test_a_leak_in_c_has_its_line(project, platform):
    source = """
        import ctypes
        from pace import paced

        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        for step in paced(2000, 6):
            ctypes.memset(libc.malloc(20_000), 1, 20_000)
    """
    leak = project.only_leak(source)
    assert (leak["kind"], leak["site"]["line"]) == ("native", 7)
    assert leak["bytes_per_step"] == pytest.approx(20_000, rel=0.15)


@on(GLIBC_2_28)
def test_fragmentation_is_seen_by_the_old_statistics(project, platform):
    source = """
        import numpy as np
        from pace import paced

        kept = []
        for step in paced(2000, 6):
            sample = np.ones(80_000, np.uint8)
            spacer = np.ones(80_000, np.uint8)
            for block in (sample, spacer):
                block.resize(8, refcheck=False)
                kept.append(block)
    """
    leak = project.only_leak(source)
    assert (leak["kind"], leak["holder"], project.report()["blind_spots"]) == ("fragmentation", "kept[*]", [])


@on(GVISOR)
def test_a_kill_that_the_kernel_cannot_count_is_not_cleared_of_memory(project, platform):
    source = """
        import os
        from pace import paced

        for step in paced():
            pass
        os.kill(os.getpid(), 9)
    """
    project.caulk("run", project.write(source))
    report = project.report()
    assert report["post_mortem"]["for_memory"] is None and "counted no" not in str(report["post_mortem"])
    assert report["blind_spots"] == ["This kernel does not count its out-of-memory kills."]
