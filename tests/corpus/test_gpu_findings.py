"""Findings on a GPU: with torch's CUDA build on the stand-in, and with JAX's statistics faked."""

import json
import re

import pytest
from gpu_tools import NO_PREALLOCATION, UUIDS, jax_script, torch_script

RENDER = "ctypes.CDLL('libcudart.so.13').cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8_000_000))"
WITHOUT_A_POOL = """
    import ctypes
    from pace import paced
    driver = ctypes.CDLL("libcuda.so.1")
    for step in paced(300, 6): driver.card_set_use(1, ctypes.c_size_t(10**7 * step))
"""


def with_torch(test):
    return pytest.mark.card(pytest.mark.usefixtures("torch_on_a_card")(test))


def with_jax(test):
    return pytest.mark.frameworks(pytest.mark.usefixtures("jax_on_a_card")(test))


def on_gpu(report):
    return [finding for finding in report["findings"] if finding["memory"] != "host"]


def alarms(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def text_of(project):
    return " ".join(project.done.stderr.split())


@with_torch
def test_leak_has_its_line_holder_and_a_forecast_against_the_card(project):
    report = project.judge(torch_script(each="kept.append(empty(4_000_000))"))
    [finding] = alarms(report)
    assert (finding["kind"], finding["memory"], finding["device_uuid"]) == ("retained", "cuda:0", UUIDS[1])
    assert (finding["site"]["line"], finding["holder"]) == (7, "kept[*]")
    assert finding["bytes_per_step"] == pytest.approx(4e6, rel=0.02)
    forecast = report["forecast"]
    assert (forecast["limit_bytes"], forecast["limit_source"]) == (8 * 10**9, "cuda:0")
    assert forecast["steps_left"] == pytest.approx((8e9 - 350e6) / 4e6 - 300, rel=0.15)

    [device] = report["devices"]
    [use] = device["processes"]
    assert (device["uuid"], device["index"], device["name"]) == (UUIDS[1], 1, "Stand-in 8GB")
    assert use["driver_bytes"] > 300e6 and use["pool_bytes"] >= use["in_use_bytes"] >= use["held_bytes"]
    assert use["holders"][0]["holder"] == "kept[*]" and use["held_bytes"] > 0.95 * use["in_use_bytes"]
    assert device["ledger"]["unexplained_bytes"] == 0
    assert device["ledger"]["parts"]["retained"] == pytest.approx(device["ledger"]["growth_bytes"], rel=0.08)
    assert "cuda:0 (GPU 1, Stand-in 8GB, 8 GB)" in project.done.stderr and report["blind_spots"] == []
    assert re.match(r"Memory is growing: [\d.]+ [GT]B an hour on cuda:0\. The 8 GB limit \(cuda:0\)", text_of(project))


@with_torch
@pytest.mark.parametrize(
    "start, each, kind, line",
    [
        ("kept = []", "kept.append(empty(4_000_000)[:4])", "view", 7),
        ("kept = collections.deque(maxlen=1000)", "kept.append(empty(4_000_000))", "filling", 7),
        ("gc.disable()", "loop = [empty(4_000_000)]; loop.append(loop)", "cycle", 7),
        ("gc.disable(); old = [empty(10**9)]; old.append(old); del old", "pass", "unreleased", 4),
        ("empty(7_400_000_000)", "pass", "spike", 4),
        ("pass", "empty(11_000_000 + 300_000 * step)", "fragmentation", None),
        (
            "kept, scale = [], torch.ones(10**6, device='cuda', requires_grad=True)",
            "kept.append(scale.tanh().sum())",
            "autograd",
            7,
        ),
        ("pass", "torch.cuda.caching_allocator_alloc(4_000_000)", "native", 7),
    ],
    ids=["view", "filling", "cycle", "unreleased", "spike", "fragmentation", "autograd", "native"],
)
@pytest.mark.slow_when_live
def test_kind_is_found_on_a_gpu(project, start, each, kind, line):
    report = project.judge(torch_script(start, each))
    [finding] = on_gpu(report)
    assert (finding["kind"], finding["site"] and finding["site"]["line"]) == (kind, line), project.done.stderr
    assert alarms(report) == ([] if kind == "filling" else [finding]), project.done.stderr


@with_torch
def test_spike_late_in_a_run_has_its_line_though_the_program_resets_the_peak(project):
    each = "step == 200 and empty(7_400_000_000).size(); torch.cuda.reset_peak_memory_stats()"
    [finding] = alarms(project.judge(torch_script(each=each)))
    assert (finding["kind"], finding["site"]["line"]) == ("spike", 7)


@with_torch
def test_pool_that_follows_a_rising_peak_is_neither_fragmented_nor_steady(project):
    report = project.judge(torch_script(each="len([empty(20_000_000) for _ in range(step // 5)])"))
    assert (report["verdict"], report["findings"]) == ("inconclusive", []), project.done.stderr
    assert report["reason"].startswith("The peak in use on cuda:0 rose from")


@with_torch
@pytest.mark.parametrize("last_rise, kinds", [(300, ["fragmentation"]), (180, [])], ids=["peak rises", "peak is level"])
def test_pool_that_has_paused_is_not_steady_while_the_peak_rises(project, last_rise, kinds):
    """From step 180 the large block keeps its size, and the small ones fit into what it has left behind."""
    small = f"*map(empty, [1_500_000] * ((min(step, {last_rise}) - 180) // 5))"
    each = f"len([empty(11_000_000 + 300_000 * min(step, 180)), {small}])"
    report = project.judge(torch_script(each=each, seconds=6))
    assert [finding["kind"] for finding in on_gpu(report)] == kinds, project.done.stderr
    assert (report["verdict"] == "steady") == (not kinds)


@with_torch
def test_collections_that_free_the_card_are_not_called_useless(project):
    each = "looped = [empty(100_000_000)]; looped.append(looped); step % 20 or gc.collect()"
    report = project.judge(torch_script("gc.disable()", each))
    [cleanup], kinds = report["cleanups"], {(finding["kind"], finding["memory"]) for finding in report["findings"]}
    assert cleanup["bytes_freed"] == pytest.approx(280 * 1e8, rel=0.05)
    assert ("cycle", "cuda:0") in kinds and kinds <= {("cycle", "cuda:0"), ("spike", "cuda:0")}, project.done.stderr


@with_torch
def test_bounded_buffer_of_tiny_tensors_leaks_neither_its_rounding_nor_the_allocators_books(project):
    each = "kept.append((empty(16), empty(8), empty(16), empty(4)))"
    report = project.judge(torch_script("kept = collections.deque(maxlen=10**6)", each, steps=30_000, seconds=6))
    assert (report["verdict"], alarms(report)) == ("bounded", []), project.done.stderr
    filling = {finding["memory"]: finding for finding in report["findings"] if finding["kind"] == "filling"}
    assert filling["cuda:0"]["bytes_per_step"] == pytest.approx(4 * 512, rel=0.02)
    assert filling["cuda:0"]["site"]["line"] == 7
    assert report["ledger"]["parts"]["filling"] > 0.75 * report["ledger"]["growth_bytes"]


@with_torch
def test_bounded_buffer_of_views_has_their_bases_on_the_host(project):
    source = torch_script("kept = collections.deque(maxlen=10**6)", "kept.append(empty(16).view(4, 4))", 60_000, 6)
    report = project.judge(source)
    assert (report["verdict"], alarms(report)) == ("bounded", []), project.done.stderr
    assert report["ledger"]["parts"]["filling"] > 0.75 * report["ledger"]["growth_bytes"]


@with_torch
def test_kept_scalars_are_one_leak_of_a_block_each(project):
    [finding] = on_gpu(report := project.judge(torch_script(each="kept.append(empty(4))", steps=20_000)))
    assert (finding["kind"], finding["holder"], finding["site"]["line"]) == ("retained", "kept[*]", 7)
    assert finding["bytes_per_step"] == pytest.approx(512, rel=0.02)
    assert {(alarm["kind"], alarm["holder"]) for alarm in alarms(report)} == {("retained", "kept[*]")}


@with_torch
def test_leak_on_the_host_is_found_on_the_line_that_fills_a_card_and_each_has_its_own_rate(project):
    start = "kept, libc = collections.deque(maxlen=10**6), ctypes.CDLL(None)"
    report = project.judge(torch_script(start, "kept.append(empty(200_000)); libc.strdup(b'x' * 3000)", steps=8000))
    found = {(finding["kind"], finding["memory"], finding["site"]["line"]) for finding in alarms(report)}
    assert found == {("native", "host", 7), ("filling", "cuda:0", 7)}, project.done.stderr
    pattern = r"growing: [\d.]+ GB an hour on the host\. A buffer fills cuda:0 at [\d.]+ [GT]B an hour\. The 8 GB limit"
    assert re.search(pattern, text_of(project)), project.done.stderr


@with_torch
def test_healthy_run_is_silent_and_an_unmatched_pid_is_unknown(project):
    project.environment["CARD_HIDES_PIDS"] = "1"
    report = project.judge(torch_script())
    assert (report["verdict"], report["findings"]) == ("steady", [])
    assert (
        report["devices"][0]["processes"][0]["driver_bytes"] is None
        and "no figure in nvidia-smi" in project.done.stderr
    )
    assert ["did not say which processes use cuda:0" in spot for spot in report["blind_spots"]] == [True]


@with_torch
def test_growth_outside_the_pool_is_found_beside_a_buffer_that_fills_it(project):
    source = torch_script("kept = collections.deque(maxlen=500)", f"kept.append(empty(8_000_000)); {RENDER}", seconds=6)
    report = project.judge(source)
    [finding] = [finding for finding in report["findings"] if finding["severity"] == "leak"]
    assert (finding["kind"], finding["memory"]) == ("unattributed", "cuda:0")
    assert finding["bytes_per_step"] == pytest.approx(8e6, rel=0.1) and "outside torch's pool" in finding["evidence"][0]
    assert report["devices"][0]["ledger"]["parts"]["unattributed"] == finding["bytes"]


@with_torch
def test_growth_outside_the_pool_has_its_rate_for_each_reset(project):
    [finding] = project.judge(f"""
        import ctypes, time, gymnasium, torch
        env, weights = gymnasium.make("CartPole-v1"), torch.ones(10, device="cuda")
        env.reset(seed=0), env.action_space.seed(0)
        for step in range(3000):
            time.sleep(0.002)
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset(), {RENDER}
    """)["findings"]
    assert (finding["kind"], finding["grows_at"]) == ("unattributed", "reset")
    assert finding["bytes_each"] == pytest.approx(8e6, rel=0.02)


@with_torch
def test_pool_that_is_emptied_at_each_step_is_not_taken_for_growth_outside_it(project):
    each = "batch = empty(10**7 * step); time.sleep(0.015); del batch; torch.cuda.empty_cache()"
    report = project.judge(torch_script("import time", each, seconds=5))
    assert "unattributed" not in [finding["kind"] for finding in report["findings"]]


@with_torch
def test_card_that_fills_is_not_steady_where_the_driver_hides_pids(project):
    project.environment["CARD_HIDES_PIDS"] = "1"
    report = project.judge(torch_script(each=RENDER, seconds=6))
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert re.match(r"The memory in use on cuda:0 grew by [\d.]+ GB outside torch's pool", report["reason"])


@with_torch
def test_each_of_two_cards_has_its_own_account(project):
    report = project.judge(torch_script(each="kept.append(empty(4_000_000, device='cuda:1'))"))
    [finding] = alarms(report)
    assert (finding["memory"], finding["device_uuid"], finding["site"]["line"]) == ("cuda:1", UUIDS[0], 7)
    left = {(card["memory"], card["index"]): card["forecast"]["seconds_left"] is not None for card in report["devices"]}
    assert left == {("cuda:0", 1): False, ("cuda:1", 0): True}


@with_torch
def test_processes_that_share_a_card_share_its_room(project):
    report = project.judge("""
        import multiprocessing, os, torch
        from pace import paced
        def work(size):
            weights, kept = torch.empty(2 * 10**9, dtype=torch.uint8, device="cuda"), []
            for step in paced(300, 5):
                kept.append(torch.empty(size, dtype=torch.uint8, device="cuda") if size else None)
        if __name__ == "__main__":
            workers = [multiprocessing.Process(target=work, args=[size]) for size in (0, 4_000_000)]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
            print(workers[1].pid)
    """)
    [finding], [device] = alarms(report), report["devices"]
    assert (finding["pid"], finding["holder"]) == (int(project.done.stdout), "work() local kept[*]")
    assert [use["driver_bytes"] > 2.3e9 for use in device["processes"]] == [True, True]
    until_full = (8e9 - 2 * 2.3e9 - 300 * 4e6) / finding["bytes_per_second"]
    assert device["forecast"]["seconds_left"] == pytest.approx(until_full, rel=0.35)


@with_torch
def test_ranks_of_ddp_on_cards_of_their_own_have_one_finding(project):
    project.environment |= {"CARD_KEEPS_COPIES": "1", "GLOO_SOCKET_IFNAME": "lo"}  # the ranks compare their models
    report = project.judge("""
        import multiprocessing, os, torch, torch.distributed as dist
        from pace import paced
        def train(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/ranks", rank=rank, world_size=2)
            torch.cuda.set_device(rank)
            net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(10, 1000).cuda(), device_ids=[rank])
            batch, kept = torch.empty(500, 10, device="cuda"), []
            for step in paced(300, 5):
                hidden = net(batch)
                hidden.sum().backward()
                kept.append(hidden.detach())
            dist.destroy_process_group()
        if __name__ == "__main__":
            ranks = [multiprocessing.Process(target=train, args=[rank]) for rank in range(2)]
            [rank.start() for rank in ranks], [rank.join() for rank in ranks]
    """)
    [finding] = alarms(report)
    assert (finding["kind"], finding["holder"], finding["site"]["line"]) == ("retained", "train() local kept[*]", 9)
    assert sorted(worker["rank"] for worker in finding["workers"]) == [0, 1]
    assert sorted(device["uuid"] for device in report["devices"]) == UUIDS
    assert "an hour on the GPUs together" in text_of(project)


@with_torch
def test_pinned_memory_is_the_hosts(project):
    report = project.judge(torch_script(each="kept.append(torch.empty(2**18, pin_memory=True))"))
    [finding] = alarms(report)
    assert (finding["kind"], finding["memory"], finding["holder"]) == ("retained", "host", "kept[*]")
    assert finding["bytes_per_step"] == pytest.approx(2**20, rel=0.05)


@with_torch
def test_leak_under_torchs_other_backend_has_its_holder(project):
    project.environment["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    [finding] = alarms(project.judge(torch_script(each="kept.append(empty(100_000))", steps=10_000)))
    assert (finding["kind"], finding["memory"], finding["holder"]) == ("retained", "cuda:0", "kept[*]")
    assert finding["bytes_per_step"] == pytest.approx(100_000, rel=0.02) and finding["site"]["line"] == 7


@with_torch
def test_out_of_memory_error_says_what_held_the_card(project):
    source = torch_script("rollouts = empty(5 * 10**9)", "step == 100 and empty(4 * 10**9)")
    done = project.caulk("run", project.write(source))
    report = project.report()
    [held] = report["post_mortem"]["held"]
    assert (done.returncode, report["ended"]) == (1, "out-of-memory")
    assert (held["memory"], held["holder"], held["bytes"], held["site"]["line"]) == ("cuda:0", "rollouts", 5 * 10**9, 4)


@with_torch
def test_empty_cache_has_its_time_and_how_soon_the_pool_grew_back(project):
    report = project.judge(torch_script(each="step % 2 or torch.cuda.empty_cache()"))
    [finding], [cleanup] = report["findings"], report["cleanups"]
    assert (finding["kind"], finding["severity"], finding["memory"]) == ("wasted-cleanup", "waste", "cuda:0")
    assert (cleanup["call"], cleanup["calls"], cleanup["bytes_freed"]) == ("empty_cache()", 150, 150 * 20 * 2**20)
    assert cleanup["seconds"] > 0 and cleanup["seconds_until_taken_back"] > 0
    assert "reserved that memory again" in finding["evidence"][1] and finding["fix"].startswith(
        "Remove this empty_cache() call."
    )


@with_torch
def test_empty_cache_of_a_library_is_not_the_users_to_remove(project):
    start = "def capture():\n        with torch.cuda.graph(torch.cuda.CUDAGraph()): weights.add_(1)"
    findings = project.judge(torch_script(start, "step % 20 or capture()"))["findings"]
    [finding] = [finding for finding in findings if "empty_cache()" in finding["evidence"][0]]
    assert finding["site"]["line"] == 5 and re.match(
        r"The call is a library's, at torch/cuda/graphs.py", finding["fix"]
    )


@with_torch
def test_torchs_settings_are_late_once_cuda_has_started(project):
    [finding] = project.judge("""
        import os, torch, caulk
        torch.ones(1, device="cuda")
        try: caulk.configure(torch_expandable_segments=True)
        except RuntimeError as error: print(error)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    """)["findings"]
    assert (finding["kind"], finding["site"]["line"]) == ("late-setting", 5)
    assert "started torch" in finding["evidence"][0] and "torch has started CUDA" in project.done.stdout


@with_torch
@pytest.mark.parametrize("option, is_late", [("backend:cudaMallocAsync", True), ("backend:native", False)])
def test_torchs_backend_is_late_once_it_is_imported(project, option, is_late):
    findings = project.judge(f"""
        import os, torch
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64, {option}"
        print(torch.cuda.get_allocator_backend())
    """)["findings"]
    assert project.done.stdout == "native\n"
    found = [
        (finding["kind"], finding["site"]["line"], "imported torch" in finding["evidence"][0]) for finding in findings
    ]
    assert found == [("late-setting", 2, True)] * is_late


def plan(project, *options):
    """The exit status, the JSON and the text of a plan from the last run."""
    run = str(max((project.folder / ".caulk").glob("[0-9]*")))
    as_json, text = (project.caulk("plan", *options, "--limit", "16G", *more, run) for more in (["--json"], []))
    return text.returncode, json.loads(as_json.stdout), " ".join(text.stdout.split())


@with_torch
def test_plan_has_a_cards_buffer_and_leak_and_a_capacity_that_fits_it(project):
    start = "replay, log = collections.deque(maxlen=5000), []"
    project.judge(torch_script(start, "replay.append(empty(2**21)); log.append(empty(2**17))", seconds=6))
    base = 300e6 + 50e6  # the context and the weights

    status, answer, _ = plan(project, "--steps", "2000")
    [card] = answer["devices"]
    assert (status, card["memory"], card["total_bytes"]) == (0, "cuda:0", 8 * 10**9)
    assert card["needs_bytes"] == pytest.approx(base + 2000 * (2**21 + 2**17), rel=0.03)

    status, answer, text = plan(project, "--steps", "10k")
    parts = {part["name"]: part["bytes"] for part in answer["devices"][0]["parts"]}
    assert (parts["replay"], parts["log"]) == pytest.approx((5000 * 2**21, 10_000 * 2**17), rel=0.03)
    assert status == 3 and "It fits the 16G limit, but not its GPU. It would with a capacity of" in text
    assert 6e9 < base + answer["capacity_that_fits"] * 2**21 + parts["log"] < 8e9

    status, answer, _ = plan(project, "--steps", "100k")
    assert (status, answer["capacity_that_fits"]) == (3, None)  # the leak alone is too much


@with_torch
def test_plan_is_unsure_of_a_pool_that_strands_its_blocks(project):
    project.judge(torch_script(each="empty(11_000_000 + 300_000 * step)", seconds=6))
    status, answer, text = plan(project, "--steps", "10k")
    assert (status, answer["fits"]) == (125, None) and "and may or may not fit its GPU" in text
    assert answer["devices"][0]["needs_bytes"] == pytest.approx(300e6 + 50e6 + 100e6, rel=0.1)


@with_jax
def test_xlas_out_of_memory_error_says_what_held_the_card(project):
    each = "if step == 100: raise ValueError('RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.')"
    project.caulk("run", project.write(jax_script(early="", late="replay = jax.numpy.ones(10**7)", each=each)))
    held = project.report()["post_mortem"]["held"][0]
    assert (held["memory"], held["holder"], held["site"]["line"]) == ("cuda:0", "replay", 5)


@with_jax
def test_jax_leak_has_its_line_and_is_forecast_against_jaxs_share(project):
    report = project.judge(jax_script(each="kept.append(values)"))
    [finding] = on_gpu(report)
    assert (finding["kind"], finding["holder"], finding["site"]["line"]) == ("retained", "kept[*]", 8)
    assert finding["bytes_per_step"] == pytest.approx(400_000, rel=0.02)
    assert report["devices"][0]["forecast"]["limit_bytes"] == 6 * 10**9


@with_jax
def test_blocks_that_xla_does_not_split_are_their_holders(project):
    [finding] = on_gpu(project.judge(jax_script(each="kept.append(values)", options="whole_blocks=1.6")))
    assert (finding["kind"], finding["holder"], finding["site"]["line"]) == ("retained", "kept[*]", 8)
    assert finding["bytes_per_step"] == pytest.approx(640_000, rel=0.02)


@with_jax
def test_jax_leak_has_its_holder_under_an_allocator_with_no_statistics(project):
    early = "os.environ['XLA_PYTHON_CLIENT_ALLOCATOR'] = 'platform'"
    report = project.judge(jax_script(early, each="kept += [values, values + 1]"))
    [finding], [use] = on_gpu(report), report["devices"][0]["processes"]
    assert (finding["kind"], finding["holder"]) == ("retained", "kept[*]")
    assert finding["bytes_per_step"] == pytest.approx(800_000, rel=0.02)
    assert (use["pool_bytes"], use["peak_bytes"]) == (None, None) and "no statistics" in report["blind_spots"][0]


@with_jax
def test_share_that_cuda_async_reserves_is_room_for_its_arrays(project):
    early = "os.environ['XLA_PYTHON_CLIENT_ALLOCATOR'] = 'cuda_async'"
    [device] = project.judge(jax_script(early, each="kept.append(values)"))["devices"]
    assert device["forecast"]["steps_left"] == pytest.approx(6e9 / 400_000 - 300, rel=0.05)


@with_jax
def test_preallocation_is_found_with_the_late_setting_and_fix_ends_both(project):
    source = jax_script(early="jax.numpy.ones(1)", late=NO_PREALLOCATION)
    findings = {finding["kind"]: finding for finding in project.judge(source)["findings"]}
    assert set(findings) == {"preallocation", "late-setting"}
    assert "75% of the GPU" in findings["preallocation"]["evidence"][0]
    assert "MEM_FRACTION=0.04" in findings["preallocation"]["fix"]
    assert project.judge(source, "--fix")["findings"] == []


def test_growth_that_only_the_driver_sees_is_unattributed(project, cards):
    [finding] = project.judge(WITHOUT_A_POOL)["findings"]
    assert (finding["kind"], finding["memory"], finding["device_uuid"]) == ("unattributed", "cuda:1", UUIDS[1])
    assert "caulk run" not in finding["fix"]


def test_process_with_no_pool_has_its_card_where_the_driver_hides_pids(project, cards):
    project.environment["CARD_HIDES_PIDS"] = "1"
    report = project.judge(WITHOUT_A_POOL)
    assert ([device["uuid"] for device in report["devices"]], report["verdict"]) == ([UUIDS[1]], "inconclusive")
    assert "in use on cuda:1 grew" in report["reason"] and "did not say which processes" in report["blind_spots"][0]


def test_visible_devices_is_late_once_the_driver_has_started(project, cards):
    source = "import ctypes, os\nctypes.CDLL('libcuda.so.1').cuInit(0)\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'"
    [finding] = project.judge(source)["findings"]
    assert (finding["kind"], finding["site"]["line"]) == ("late-setting", 3)
