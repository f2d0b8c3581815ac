"""On an NVIDIA GPU (`make test-gpu`) or the stand-in (`make test-card`). A test skips if its framework has neither."""

import functools
import subprocess
import sys

import pytest
from gpu_tools import IS_STAND_IN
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
def on(project, request):
    def with_framework(framework):
        if IS_STAND_IN and framework == "torch":
            request.getfixturevalue("torch_on_a_card")
        elif not can_use_a_gpu(framework):
            pytest.skip(f"{framework} has no GPU here")
        project.environment = {k: v for k, v in project.environment.items() if not k.startswith(("JAX_", "XLA_"))}
        return project

    return with_framework


def blind_spots(report):
    """Those that are caulk's fault. In a container the driver may name no process."""
    return [spot for spot in report["blind_spots"] if not spot.startswith("The GPU driver did not say which processes")]


def alarms(project, report):
    print(project.done.stderr)
    assert blind_spots(report) == []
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
        before = set(sys.modules)
        kept = [torch.ones(500_000, device="cuda") for _ in range(3)]
        if core := sys.modules.get("caulk.native._core"):
            core.force_censuses(8)
        caulk.step()
        print("_inductor" in vars(torch), sorted(name for name in set(sys.modules) - before if "caulk" not in name))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kept[0] += 1
            caulk.step()
            kept[0] *= 3
        graph.replay()
        print(kept[0][0].item(), torch.cuda.memory_stats())
    """)
    assert assert_same(project, "train.py").startswith("False")
    assert blind_spots(project.report()) == []


def test_allocators_history_and_profiler_are_the_programs_own(on):
    project = on("torch")
    project.write("""
        import caulk, torch
        def frames():
            segments = torch.cuda.memory._snapshot()["segments"]
            return [len(block["frames"]) for segment in segments for block in segment["blocks"]]
        first = torch.ones(500_000, device="cuda")
        caulk.step(), print(any(frames()))
        torch.cuda.memory._record_memory_history(stacks="python")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            second = torch.empty(500_000, device="cuda")
        caulk.step(), print(any(frames()), max(event.device_memory_usage for event in profile.events()))
    """)
    watched = project.caulk("run", "train.py")
    assert watched.stdout == "False\nTrue 2000384\n", watched.stderr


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
        import os, re, {framework}
        from pace import paced
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        list(paced(300, 3))
        print(bool(re.search("/dev/nvidia|/nvidia[0-9]", open("/proc/self/maps").read())))
    """)
    assert (project.done.stdout, report["devices"], report["findings"]) == ("False\n", [], [])


def test_governor_scope_and_top_without_the_launcher(on):
    project = on("torch")
    project.write("""
        import gc, caulk, torch
        from pace import paced
        gc.disable()
        weights = torch.ones(100_000_000, device="cuda")
        assert caulk.top(1)[0][:3] == (400_000_000, "cuda:0", "weights")
        assert caulk.metrics()["memory/cuda:0_mb"] == torch.cuda.memory_allocated() / 1e6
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


def test_scope_names_a_survivor_and_frees_only_what_is_safe(on):
    project = on("torch")
    project.write("""
        import warnings, caulk, torch
        log, weights = [], torch.ones(1000, device="cuda", requires_grad=True)
        with warnings.catch_warnings(record=True) as said, caulk.scope() as scope:
            warnings.simplefilter("always")
            log.append(scope.own(torch.ones(1000, device="cuda")))
        assert "log" in str(said[0].message), said
        with warnings.catch_warnings(record=True), caulk.scope(force=True) as scope:
            viewed, saved, alone = scope.own([torch.ones(1000, device="cuda") for _ in range(3)])
            view, loss = viewed[:4], (saved * weights).sum()
            before = torch.cuda.memory_allocated()
        assert before - torch.cuda.memory_allocated() == 4096
        loss.backward(), view.cpu()
        try:
            with caulk.scope(strict=True):
                stray = torch.ones(1000, device="cuda")
        except RuntimeError as error:
            print("stray" in str(error))
    """)
    done = project.python("train.py")
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_assert_flat_sees_a_leak_on_the_card_and_passes_its_twin(on):
    project = on("torch")
    project.write("""
        import caulk, torch
        net, batch, kept = torch.nn.Linear(10, 1000).cuda(), torch.ones(100, 10, device="cuda"), []
        caulk.assert_flat(lambda: net(batch).sum().backward())
        try:
            caulk.assert_flat(lambda: kept.append(net(batch).detach()))
        except AssertionError as error:
            print(error)
    """)
    done = project.python("train.py")
    assert done.returncode == 0 and all(word in done.stdout for word in ("cuda:0", "kept", "train.py:5")), done


def test_rl_parts_keep_their_values_and_their_memory_on_a_card(on):
    """Only copies touch the values, so the stand-in can keep them too."""
    pytest.importorskip("gymnasium")
    project = on("torch")
    project.environment["CARD_KEEPS_COPIES"] = "1"
    project.write("""
        import gymnasium as gym, numpy as np, torch
        from caulk.rl import Collector, Logger, ObservationNormalizer, Recorder, ReplayBuffer
        seen = set()
        def policy(obs):
            seen.add(str(obs.device))
            return torch.ones(len(obs), dtype=torch.int64).to(obs.device)
        def collector(**devices):
            return Collector(gym.make_vec("CartPole-v1", 2, "sync"), policy, 16, output="torch", seed=0, **devices)
        with collector() as plain:
            expected = plain.collect()
        seen.clear()
        with collector(policy_device="cuda:0", storing_device="cuda:0") as on_card:
            rollout = on_card.collect()
            for name in ("obs", "action", "reward", "next_obs", "terminated"):
                got = getattr(rollout, name)
                assert got.is_cuda and torch.equal(got.cpu(), getattr(expected, name)), name
            buffers = [ReplayBuffer(999, n_envs=2, output="torch", device=name, seed=0) for name in ("cuda:0", "cpu")]
            rollout.add_to(buffers[0]), expected.add_to(buffers[1])
            batch, twin = (buffer.sample(8, n_step=3) for buffer in buffers)
            assert batch.obs.is_cuda and batch.discount.is_cuda and torch.equal(batch.obs.cpu(), twin.obs)

            normalizer, logger, in_use = ObservationNormalizer([4]), Logger(console=False), set()
            normalizer.update(batch.obs)
            assert np.allclose(normalizer.mean, twin.obs.numpy().mean(0), atol=1e-3)
            recorder = Recorder(gym.make("CartPole-v1"), policy, every=5, output="torch", policy_device="cuda:0")
            for step in range(20):
                rollout = on_card.collect()
                rollout.add_to(buffers[0]), recorder.step(step)
                normalized = normalizer(buffers[0].sample(8).obs)
                logger.log(loss=normalized.requires_grad_().sum())
                in_use |= {torch.cuda.memory_allocated()} if step > 2 else set()
        assert normalized.is_cuda and seen == {"cuda:0"} and len(in_use) == 1, (seen, in_use)
    """)
    done = project.python("train.py")
    assert done.returncode == 0, done.stderr


def test_sb3_trains_on_a_card_with_the_compact_buffer(on):
    pytest.importorskip("stable_baselines3")
    project = on("torch")
    report = project.judge("""
        import stable_baselines3 as sb3
        from caulk.rl import SB3ReplayBuffer
        model = sb3.DQN("MlpPolicy", "CartPole-v1", device="cuda", replay_buffer_class=SB3ReplayBuffer, seed=0)
        model.learn(4000)
        assert all(part.is_cuda for part in model.replay_buffer.sample(8)[:5])
    """)
    assert alarms(project, report) == [] and report["devices"][0]["processes"][0]["held_bytes"] > 0
