"""Findings on a GPU, with the driver and the allocators' books faked. test_gpu.py has the real ones."""

import pytest
from gpu_tools import JAX, UUID, script

pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("fake_gpu")]


def on_gpu(report):
    return [finding for finding in report["findings"] if finding["memory"] != "host"]


def test_leak_has_its_line_holder_and_a_forecast_against_the_card(project):
    report = project.judge(script(each="kept.append(gpu.empty(4_000_000))"))
    [finding] = [finding for finding in report["findings"] if finding["severity"] == "leak"]
    assert (finding["kind"], finding["memory"], finding["device_uuid"]) == ("retained", "cuda:0", UUID)
    assert (finding["site"]["line"], finding["holder"]) == (7, "kept[*]")
    assert finding["bytes_per_step"] == pytest.approx(4e6, rel=0.02)
    forecast = report["forecast"]
    assert (forecast["limit_bytes"], forecast["limit_source"]) == (8 * 10**9, "cuda:0")
    assert forecast["steps_left"] == pytest.approx((8e9 - 350e6) / 4e6 - 300, rel=0.15)

    [device] = report["devices"]
    [use] = device["processes"]
    assert (device["uuid"], device["index"], device["name"]) == (UUID, 1, "Fake 8GB")
    assert use["driver_bytes"] > 300e6 and use["pool_bytes"] >= use["in_use_bytes"] == use["held_bytes"]
    assert use["holders"][0]["holder"] == "kept[*]"
    assert device["ledger"]["parts"]["retained"] == pytest.approx(device["ledger"]["growth_bytes"], rel=0.02)
    assert "cuda:0 (GPU 1, Fake 8GB, 8 GB)" in project.done.stderr


@pytest.mark.parametrize(
    "start, each, kind, line",
    [
        ("kept = []", "kept.append(gpu.empty(4_000_000)[:4])", "view", 7),
        ("kept = collections.deque(maxlen=1000)", "kept.append(gpu.empty(4_000_000))", "filling", 7),
        ("gc.disable()", "loop = [gpu.empty(4_000_000)]; loop.append(loop)", "cycle", 7),
        ("gc.disable(); old = [gpu.empty(10**9)]; old.append(old); del old", "pass", "unreleased", 4),
        ("gpu.empty(7_400_000_000)", "pass", "spike", 4),
        ("pass", "gpu.stranded += 4_000_000", "fragmentation", None),
        (
            "kept, scale = [], torch.ones(1, requires_grad=True)\n"
            "    Keep = type('Keep', (torch.autograd.Function,), {'forward': staticmethod("
            "lambda context, x: (context.save_for_backward(gpu.empty(4_000_000)), x * 2)[1])})",
            "kept.append(Keep.apply(scale) + 1)",
            "autograd",
            5,
        ),
    ],
    ids=lambda value: (
        value if value in ("view", "filling", "cycle", "unreleased", "spike", "fragmentation", "autograd") else ""
    ),
)
@pytest.mark.slow_when_live
def test_kind_is_found_on_a_gpu(project, start, each, kind, line):
    [finding] = on_gpu(project.judge(script(start, each)))
    assert (finding["kind"], finding["site"] and finding["site"]["line"]) == (kind, line), project.done.stderr
    assert (finding["severity"] == "note") == (kind == "filling")


def test_healthy_run_is_silent_and_an_unmatched_pid_is_unknown(project):
    report = project.judge(script(each="history = gpu.history", pid=2**22 + 1) + "    print(history)")
    assert (report["verdict"], report["findings"]) == ("steady", [])
    assert report["devices"][0]["processes"][0]["driver_bytes"] is None and "driver unknown" in project.done.stderr
    assert project.done.stdout == "False\n"  # torch's history is off again


def test_out_of_memory_error_says_what_held_the_card(project):
    source = script("rollouts = gpu.empty(5 * 10**9)", "step == 100 and gpu.empty(4 * 10**9)")
    done = project.caulk("run", project.write(source))
    report = project.report()
    [held] = report["post_mortem"]["held"]
    assert (done.returncode, report["ended"]) == (1, "out-of-memory")
    assert (held["memory"], held["holder"], held["bytes"], held["site"]["line"]) == ("cuda:0", "rollouts", 5 * 10**9, 4)


def test_xlas_out_of_memory_error_says_what_held_the_card(project):
    each = "if step == 100: raise ValueError('RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.')"
    project.caulk("run", project.write(JAX.format(early="", late="replay = jax.numpy.ones(10**7)", each=each)))
    held = project.report()["post_mortem"]["held"][0]
    assert (held["memory"], held["holder"], held["site"]["line"]) == ("cuda:0", "replay", 5)


def test_empty_cache_has_its_time_and_how_soon_the_pool_grew_back(project):
    report = project.judge(script(each="step % 10 or gpu.empty_cache()"))
    [finding], [cleanup] = report["findings"], report["cleanups"]
    assert (finding["kind"], finding["severity"], finding["memory"]) == ("wasted-cleanup", "waste", "cuda:0")
    assert (cleanup["call"], cleanup["calls"], cleanup["bytes_freed"]) == ("empty_cache()", 30, 30 * 2_000_000)
    assert (
        cleanup["seconds"] >= 0.3
        and cleanup["seconds_until_taken_back"] > 0
        and "took it back" in finding["evidence"][1]
    )


def test_jax_leak_has_its_line_and_is_forecast_against_jaxs_share(project):
    source = JAX.format(
        early="os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'", late="", each="kept.append(values)"
    )
    report = project.judge(source)
    [finding] = on_gpu(report)
    assert (finding["kind"], finding["holder"], finding["site"]["line"]) == ("retained", "kept[*]", 8)
    assert finding["bytes_per_step"] == pytest.approx(400_000, rel=0.02)
    assert report["devices"][0]["forecast"]["limit_bytes"] == 6 * 10**9


def test_preallocation_is_found_with_the_late_setting_and_fix_ends_both(project):
    source = JAX.format(
        early="jax.numpy.ones(1)", late="os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'", each=""
    )
    findings = {finding["kind"]: finding for finding in project.judge(source)["findings"]}
    assert set(findings) == {"preallocation", "late-setting"}
    assert "75% of the card" in findings["preallocation"]["evidence"][0]
    assert "MEM_FRACTION=0.04" in findings["preallocation"]["fix"]
    assert project.judge(source, "--fix")["findings"] == []


def test_growth_that_only_the_driver_sees_is_unattributed(project):
    source = (
        "import fake\nfrom pace import paced\nfor step in paced(300, 12): fake.report_to_driver(10**8 + 10**7 * step)"
    )
    [finding] = project.judge(source)["findings"]
    assert (finding["kind"], finding["memory"], finding["device_uuid"]) == ("unattributed", "cuda:1", UUID)


def test_visible_devices_is_late_once_the_driver_has_started(project):
    source = "import ctypes, os\nctypes.CDLL('libcuda.so.1').cuInit(0)\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'"
    [finding] = project.judge(source)["findings"]
    assert (finding["kind"], finding["site"]["line"]) == ("late-setting", 3)


def test_torchs_settings_are_late_once_cuda_has_started(project):
    [finding] = project.judge("""
        import os, torch, caulk, fake
        fake.Torch(); torch.cuda._initialized = True
        try: caulk.configure(torch_expandable_segments=True)
        except RuntimeError as error: print(error)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    """)["findings"]
    assert (finding["kind"], finding["site"]["line"]) == ("late-setting", 5) and "started torch" in finding["evidence"][
        0
    ]
    assert "torch has started CUDA" in project.done.stdout
