"""On a real NVIDIA GPU: `make test-gpu`. Each test skips unless its framework can use one."""

import functools
import subprocess
import sys

import pytest
from harm_tools import assert_same

pytestmark = pytest.mark.gpu

CAN_USE_A_GPU = {"torch": "import torch; torch.ones(1).cuda()", "jax": "import jax; jax.devices('cuda')"}
TORCH = """
    import collections, torch
    from pace import paced
    net, x, kept = torch.nn.Linear(1000, 1000).cuda(), torch.ones(500, 1000, device="cuda"), []
    {start}
    net(x).sum().backward()
    for step in paced(400, 8):
        hidden = net(x).tanh()
        {each}
"""
JAX = """
    import os, jax
    from pace import paced
    {early}
    weights, kept = jax.numpy.ones((500, 1000)), []
    {late}
    for step in paced(400, 8):
        scaled = weights * step
        {each}
"""
OFF = "os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'"


@functools.cache
def can_use_a_gpu(framework):
    off = "import os; os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'; os.environ.pop('JAX_PLATFORMS', None)"
    return (
        subprocess.run([sys.executable, "-c", f"{off}; {CAN_USE_A_GPU[framework]}"], capture_output=True).returncode
        == 0
    )


@pytest.fixture
def on(project):
    def with_framework(framework):
        if not can_use_a_gpu(framework):
            pytest.skip(f"{framework} has no GPU here")
        project.environment = {k: v for k, v in project.environment.items() if not k.startswith(("JAX_", "XLA_"))}
        return project

    return with_framework


def alarms(project, report):
    print(project.done.stderr)
    assert report["blind_spots"] == []
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


@pytest.mark.parametrize(
    "each, kind, least",
    [
        ("kept.append(hidden.detach())", "retained", 2e6),
        ("kept.append(hidden.detach()[0, :4])", "view", 2e6),
        ("kept.append(hidden.mean())", "autograd", 2e6),
    ],
)
def test_torch_leak_has_its_line_and_holder(on, each, kind, least):
    project = on("torch")
    report = project.judge(TORCH.format(start="", each=each))
    [finding] = alarms(project, report)
    assert (finding["kind"], finding["memory"], finding["holder"]) == (kind, "cuda:0", "kept[*]")
    assert finding["site"]["line"] in (7, 8) and finding["bytes_per_step"] == pytest.approx(least, rel=0.15)
    assert report["forecast"]["limit_source"] == "cuda:0" and report["devices"][0]["uuid"].startswith("GPU-")


def test_healthy_torch_run_is_silent_and_its_card_is_known_to_the_driver(on):
    project = on("torch")
    report = project.judge(TORCH.format(start="", each="hidden.sum().backward()"))
    [device] = report["devices"]
    [use] = device["processes"]
    assert alarms(project, report) == [] and device["index"] is not None
    assert use["held_bytes"] <= use["in_use_bytes"] <= use["pool_bytes"] <= (use["driver_bytes"] or use["pool_bytes"])


def test_censuses_import_nothing_and_change_nothing_in_a_captured_graph(on):
    project = on("torch")
    project.write("""
        import sys, caulk, torch
        kept = [torch.ones(500_000, device="cuda") for _ in range(3)]
        before = {name for name in sys.modules if name.startswith("torch")}
        if core := sys.modules.get("caulk.native._core"):
            core.force_censuses(8)
        caulk.step()
        print(sorted({name for name in sys.modules if name.startswith("torch")} - before), "_inductor" in vars(torch))
        if torch.ones(1, device="cuda").item():  # kernels really run
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                kept[0] += 1
                caulk.step()
                kept[0] *= 3
            graph.replay()
        print(kept[0][0].item())
    """)
    assert assert_same(project, "train.py").startswith("[] False")
    assert project.report()["blind_spots"] == []


def test_empty_cache_has_its_cost(on):
    project = on("torch")
    report = project.judge(TORCH.format(start="", each="torch.empty(10**8, device='cuda'); torch.cuda.empty_cache()"))
    [cleanup] = report["cleanups"]
    print(project.done.stderr, cleanup)
    assert (cleanup["calls"], cleanup["site"]["line"]) == (400, 8) and cleanup["bytes_freed"] >= 400 * 4e8
    assert cleanup["seconds_until_taken_back"] is not None
    assert "wasted-cleanup" in [finding["kind"] for finding in report["findings"]]


def test_cuda_out_of_memory_says_what_held_the_card(on):
    project = on("torch")
    start = "rollouts = torch.empty(torch.cuda.mem_get_info()[0] // 2, dtype=torch.uint8, device='cuda')"
    project.caulk("run", project.write(TORCH.format(start=start, each="step == 100 and rollouts.repeat(3)")))
    report = project.report()
    held = report["post_mortem"]["held"][0]
    assert (report["ended"], held["memory"], held["holder"]) == ("out-of-memory", "cuda:0", "rollouts")


def test_jax_leak_has_its_line_and_holder(on):
    project = on("jax")
    [finding] = alarms(project, project.judge(JAX.format(early=OFF, late="", each="kept.append(scaled)")))
    assert (finding["kind"], finding["memory"], finding["holder"]) == ("retained", "cuda:0", "kept[*]")
    assert finding["site"]["line"] == 7 and finding["bytes_per_step"] == pytest.approx(2e6, rel=0.15)


def test_xla_out_of_memory_says_what_held_the_card(on):
    project = on("jax")
    early = "os.environ['XLA_PYTHON_CLIENT_MEM_FRACTION'] = '0.05'"
    project.caulk("run", project.write(JAX.format(early=early, late="", each="kept.append(scaled.repeat(50) + 1)")))
    report = project.report()
    assert (report["ended"], report["post_mortem"]["held"][0]["holder"]) == ("out-of-memory", "kept[*]")


@pytest.mark.parametrize("late, options", [(True, []), (False, []), (True, ["--fix"])])
def test_share_of_the_card_with_preallocation_switched_off_late_and_early(on, late, options):
    project = on("jax")
    report = project.judge(JAX.format(early=OFF * (not late), late=OFF * late, each=""), *options)
    [device] = report["devices"]
    share, takes_all = device["processes"][0]["pool_bytes"] / device["total_bytes"], late and not options
    print(f"{device['name']}: JAX's pool is {share:.1%} of the card")
    assert {finding["kind"] for finding in alarms(project, report)} == (
        {"preallocation", "late-setting"} if takes_all else set()
    )
    assert share > 0.7 if takes_all else share < 0.1


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_no_context_is_made_for_a_program_that_makes_none(on, framework):
    project = on(framework)
    report = project.judge(f"""
        import os, {framework}
        from pace import paced
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        list(paced(300, 3))
        print("/dev/nvidia" in open("/proc/self/maps").read())
    """)
    assert (project.done.stdout, report["devices"], report["findings"]) == ("False\n", [], [])


def test_governor_scope_and_top_without_the_launcher(on):
    project = on("torch")
    project.write("""
        import gc, caulk, torch
        from pace import paced
        gc.disable()
        weights = torch.ones(100_000_000, device="cuda")
        assert caulk.top(1)[0][1:3] == ("cuda:0", "weights")
        with caulk.scope(force=True) as scope:
            scope.own(weights)
        assert torch.cuda.memory_allocated() == 0
        with caulk.Governor() as governor, caulk.monitor() as run:
            for step in paced(400, 8):
                looped = [torch.ones(5_000_000, device="cuda")]
                looped.append(looped)
                governor.step()
        assert torch.cuda.max_memory_allocated() < 2e9, governor  # of 8 GB
        assert run.as_json()["devices"][0]["memory"] == "cuda:0"
    """)
    done = project.python("train.py")
    assert done.returncode == 0, done.stderr
