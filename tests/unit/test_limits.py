"""Limits, against made-up /proc and cgroup trees."""

import pytest

from caulk.limits import Limit, Limits

GB = 10**9
MEMINFO = {"proc/meminfo": f"MemTotal: {64 * GB // 1024} kB\nMemAvailable: {32 * GB // 1024} kB\n"}
V2_MOUNT = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V2 = {
    "proc/self/cgroup": "0::/job/task\n",
    "proc/self/mountinfo": V2_MOUNT,
    "sys/fs/cgroup/job/task/memory.max": "max\n",
    "sys/fs/cgroup/job/task/memory.events": "oom 3\noom_kill 2\n",
    "sys/fs/cgroup/job/memory.max": f"{16 * GB}\n",
    "sys/fs/cgroup/job/memory.current": f"{10 * GB}\n",
    "sys/fs/cgroup/job/memory.stat": f"inactive_file {3 * GB}\nactive_file {GB}\n",
}
HYBRID_IN_CONTAINER = {
    "proc/self/cgroup": "5:cpu,memory:/docker/abc\n0::/\n",
    "proc/self/mountinfo": V2_MOUNT + "31 20 0:27 /docker/abc /sys/fs/my\\040memory rw - cgroup cgroup rw,cpu,memory\n",
    "sys/fs/my memory/memory.limit_in_bytes": "9223372036854771712\n",
    "sys/fs/my memory/memory.usage_in_bytes": f"{3 * GB}\n",
    "sys/fs/my memory/memory.stat": f"hierarchical_memory_limit {8 * GB}\ntotal_inactive_file {GB}\n",
}


def limits(root, files, stated=None, **environment):
    for name, text in (MEMINFO | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Limits(stated, root, environment)


@pytest.mark.parametrize(
    "files, expected",
    [
        ({}, (64 * GB, "machine RAM", 32 * GB)),
        (V2, (16 * GB, "cgroup", 10 * GB)),
        (V2 | {"sys/fs/cgroup/job/task/memory.high": f"{4 * GB}\n"}, (4 * GB, "cgroup", 3 * GB)),
        (V2 | {"sys/fs/cgroup/job/memory.max": f"{500 * GB}\n"}, (64 * GB, "machine RAM", 32 * GB)),
        (HYBRID_IN_CONTAINER, (8 * GB, "cgroup", 6 * GB)),
    ],
)
def test_the_limit_that_comes_first_is_in_force(tmp_path, files, expected):
    assert limits(tmp_path, files).read(GB) == expected


@pytest.mark.parametrize(
    "environment",
    [
        {"SLURM_MEM_PER_NODE": "4096"},
        {"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_ON_NODE": "4"},
        {"SLURM_MEM_PER_GPU": "2048", "SLURM_GPUS_ON_NODE": "2", "SLURM_CPUS_ON_NODE": "8"},
        {"SLURM_MEM_PER_GPU": "1024", "SLURM_JOB_GPUS": "0,1,4,5"},
    ],
)
def test_slurm(tmp_path, environment):
    assert limits(tmp_path, V2, **environment).read(GB) == (2**32, "Slurm", 2**32 - GB)


def test_slab_that_can_be_reclaimed_is_room(tmp_path):
    stat = f"inactive_file {GB}\nslab_reclaimable {5 * GB}\nslab_unreclaimable {GB}\n"
    assert limits(tmp_path, V2 | {"sys/fs/cgroup/job/memory.stat": stat}).read(GB).headroom == 12 * GB


def test_a_cgroups_own_usage_outweighs_the_trees_sum(tmp_path):
    assert limits(tmp_path, V2).read(17 * GB).headroom == 10 * GB


def test_swapped_bytes_count_only_against_a_stated_limit(tmp_path):
    assert limits(tmp_path, {}, SLURM_MEM_PER_NODE="16384").read(17 * GB, swapped=9 * GB).headroom == 2**34 - 8 * GB
    assert limits(tmp_path, {}, 20 * GB).read(17 * GB, swapped=9 * GB).headroom == 3 * GB


def test_a_kernel_with_no_count_of_kills_has_no_counter(tmp_path):
    assert limits(tmp_path, {"proc/vmstat": "pgfault 7\n"}).kill_counter == ""
    assert limits(tmp_path, {"proc/vmstat": "oom_kill 0\n"}).kill_counter == "machine"


def test_a_cgroup_that_is_killed_as_a_whole_is_known_by_any_ancestor(tmp_path):
    assert not limits(tmp_path, V2 | {"sys/fs/cgroup/job/task/memory.oom.group": "0\n"}).kills_together
    assert limits(tmp_path, V2 | {"sys/fs/cgroup/job/memory.oom.group": "1\n"}).kills_together


def test_stated_limit_overrides_the_others(tmp_path):
    assert limits(tmp_path, V2, 100 * GB).read(GB) == (100 * GB, "--limit", 99 * GB)


def test_kills_are_the_cgroups_if_it_counts_them(tmp_path):
    assert limits(tmp_path, {"proc/vmstat": "oom_kill 7\n"}).kills() == 7
    assert limits(tmp_path, V2).kills() == 2


def test_near_is_a_tenth_but_no_more_than_4_gb():
    assert Limit(10 * GB, "", GB - 1).near and not Limit(10 * GB, "", GB).near
    assert not Limit(500 * GB, "", 5 * GB).near
