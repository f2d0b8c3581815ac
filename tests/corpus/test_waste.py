"""Edges of the kinds that tests/cases has one plain example of, and what must not be mistaken for them."""

import pytest

from caulk.record import store

FRAMES = """
    import collections
    import numpy as np
    from pace import paced
    rng, obs = np.random.default_rng(0), np.zeros((4, 84, 84), np.uint8)
    {make}
    for step in paced(1200):
        next_obs = np.concatenate([obs[1:], {frame}])
        {add}
        obs = next_obs
"""
NOISE, STILL = "rng.integers(0, 256, (1, 84, 84), np.uint8)", "np.full((1, 84, 84), 7, np.uint8)"
TABLES = "first, second = np.zeros((8000, 4, 84, 84), np.uint8), np.zeros((8000, 4, 84, 84), np.uint8)"


def kinds(report, *severities):
    return [
        finding["kind"] for finding in report["findings"] if finding["severity"] in (severities or ("leak", "waste"))
    ]


def test_copies_in_a_deque_are_redundant_at_the_size_that_it_will_reach(project):
    make, add = "memory = collections.deque(maxlen=10_000)", "memory.append((obs.copy(), 0, next_obs.copy()))"
    report = project.judge(FRAMES.format(make=make, frame=NOISE, add=add))
    finding = report["findings"][0]
    assert kinds(report) == ["redundant"] and finding["holder"].startswith("memory")
    assert "when full, and could be 71 MB" in finding["evidence"][0] and "stored twice" in " ".join(finding["evidence"])
    assert "replace memory with caulk.rl.CompactDeque(maxlen=...)" in finding["fix"]


@pytest.mark.parametrize(
    "make, frame, add",
    [
        (TABLES, STILL, "first[step], second[step] = obs, next_obs"),
        (TABLES, NOISE, "first[step], second[step] = rng.integers(0, 256, (2, 4, 84, 84), np.uint8)"),
        ("memory = np.zeros((20_000, 84, 84), np.float32)", NOISE, "memory[step] = rng.random((84, 84))"),
        (
            "stacks = np.lib.stride_tricks.sliding_window_view(frames := np.zeros((40_000, 84, 84), np.uint8), 4, 0)",
            NOISE,
            "frames[step] = next_obs[-1]",
        ),
    ],
    ids=["a still scene", "no repeats", "true floats", "stacks that are views"],
)
def test_buffer_is_not_redundant(project, make, frame, add):
    report = project.judge(FRAMES.format(make=make, frame=frame, add=add))
    assert report["verdict"] in ("bounded", "steady") and "redundant" not in kinds(report, "waste", "note")


def test_reading_rows_brings_in_no_page_and_stores_no_contents(project):
    source = FRAMES.format(
        make="import mmap; shared = np.frombuffer(mmap.mmap(-1, 20_000 * obs.size), np.uint8).reshape(-1, 4, 84, 84)",
        frame=NOISE,
        add="shared[step] = next_obs",
    )
    report = project.judge(
        source + "    print([line.split()[1] for line in open('/proc/self/status') if 'RssShmem' in line][0])"
    )
    assert kinds(report) == ["redundant"] and int(project.done.stdout) * 1024 < 1200 * 4 * 84 * 84 + 20_000
    assert "caulk.rl.CompactArray(shape, dtype)" in report["findings"][0]["fix"]
    [censuses] = store.read(next(project.folder.glob(".caulk/*/*.sqlite"))).censuses.values()
    assert {repeats[1:] for census in censuses for repeats in census.repeats} == {(28_224, 4, 1, 1, False, 0)}


STATISTICS = """
    import numpy as np
    from pace import paced
    class Normalizer:
        def __init__(self, rollout):
            self.samples = rollout
            self.mean = self.samples.mean(0)
        {method}
    def main():
        {start}
        for step in paced(500, 2.5):
            {each}
    main()
"""
ROLLOUT = "np.ones((6000, 1000))"


@pytest.mark.parametrize(
    "method, start, each, holder",
    [
        ("pass", f"normalizer = Normalizer({ROLLOUT})", "normalizer.mean", "main() local normalizer.samples"),
        ("def draw(self): return self.samples[0]", f"normalizer = Normalizer({ROLLOUT})", "normalizer.draw()", None),
        ("pass", f"data = {ROLLOUT}; flat = data[:, 0].copy(); mean = flat.mean()", "mean", "main() local data"),
        ("pass", f"data = {ROLLOUT}; mean = data.mean()", "data[step]", None),
        ("pass", f"data = {ROLLOUT}; mean = data.mean(); draw = lambda: data[0]", "draw()", None),
        ("pass", f"data = {ROLLOUT}; mean = data.mean(); pool = [[data[:]]]", "pool[0]", None),
        ("pass", f"data = {ROLLOUT}", "pass", None),
    ],
    ids=["attribute", "read by a method", "local", "read in the loop", "closure", "view in use", "no statistics"],
)
def test_rollout_is_unreleased_only_if_nothing_can_read_it(project, method, start, each, holder):
    report = project.judge(STATISTICS.format(method=method, start=start, each=each))
    assert [(finding["kind"], finding["holder"]) for finding in report["findings"]] == [("unreleased", holder)] * bool(
        holder
    )


@pytest.mark.parametrize(
    "after, each, found",
    [
        ("", "pass", True),
        ("env.reset()", "pass", False),
        ("", "env.table[0]", False),
        ("kept = [[env.table]]", "pass", False),
    ],
    ids=["closed", "opened again", "still read", "held by another"],
)
def test_closed_env_is_unreleased_only_with_what_is_its_alone(project, after, each, found):
    report = project.judge(f"""
        import gymnasium as gym, numpy as np
        from pace import paced
        env = gym.make("CartPole-v1").unwrapped
        env.table = np.ones(6_000_000)
        env.close()
        {after}
        for step in paced(500, 2.5):
            {each}
    """)
    assert kinds(report) == ["unreleased"] * found


def test_short_first_phase_with_many_censuses_is_not_taken_for_the_training(project):
    report = project.judge("""
        import gymnasium as gym, numpy as np
        from pace import paced
        def pretrain(env):
            env.seen = [np.ones(1000) for _ in paced(6000, 1.5)]
            env.close()
        def train(steps):
            list(paced(steps, 8))
        env = gym.make("CartPole-v1").unwrapped
        pretrain(env), train(20_000)
    """)
    assert (report["verdict"], kinds(report)) == ("steady", ["unreleased"])


def test_stored_exception_that_keeps_a_rollout_is_unreleased(project):
    [finding] = project.judge("""
        import numpy as np
        from pace import paced
        def calibrate():
            global last_error
            rollout = np.ones(6_000_000)
            try: import no_such_module
            except ImportError as error: last_error = error
        calibrate()
        list(paced(500, 2.5))
    """)["findings"]
    assert finding["kind"] == "unreleased" and finding["holder"].endswith("local rollout")


@pytest.mark.parametrize("limit, severity", [("330MB", "waste"), ("5GB", "note")])
def test_spike_between_two_samples_has_its_line_and_height(project, limit, severity):
    source = """
        import numpy as np
        from pace import paced
        replay = np.ones(10_000_000)
        for step in paced(500, 3):
            if step == 300:
                np.ones(25_000_000).sum()
    """
    report = project.judge(source, "--limit", limit)
    [finding] = report["findings"]
    assert (finding["kind"], finding["severity"], finding["site"]["line"]) == ("spike", severity, 6)
    assert finding["bytes"] == pytest.approx(200e6, rel=0.05) and report["peak_bytes"] > 280e6


@pytest.mark.parametrize("statement", ["np.zeros(100_000_000)", "data = None"], ids=["never written", "freed"])
def test_this_is_no_spike(project, statement):
    source = f"""
        import numpy as np
        from pace import paced
        data = np.ones(15_000_000)
        for step in paced(500, 5):
            if step == 400: {statement}
    """
    assert project.judge(source, "--limit", "170MB")["findings"] == []


def test_ramp_that_is_freed_at_the_end_is_no_spike(project):
    source = "from pace import paced\nlen([b'x' * (400_000 + step) for step in paced(1000, 6)])"
    assert "spike" not in kinds(project.judge(source, "--limit", "450MB"), "waste", "note")


def test_each_call_site_of_collect_is_accounted_for(project):
    report = project.judge("""
        import gc, pickle
        from pace import paced
        def litter():
            loop = [b"x" * 10_000_000 + b"y"]
            loop.append(loop)
        for step in paced(300, 2.5):
            if step % 3 == 0: gc.collect(generation=0)
        gc.disable(), litter()
        print(gc.collect() > 0, gc.collect, pickle.loads(pickle.dumps(gc.collect)) is gc.collect)
    """)
    cleanups = {cleanup["site"]["line"]: cleanup for cleanup in report["cleanups"]}
    assert {line: cleanup["calls"] for line, cleanup in cleanups.items()} == {7: 100, 9: 1}
    assert cleanups[9]["bytes_freed"] == pytest.approx(10e6, rel=0.05) and cleanups[7]["bytes_freed"] < 1e6
    assert cleanups[7]["share"] == pytest.approx(cleanups[7]["seconds"] / report["seconds"], rel=0.2)
    assert project.done.stdout == "True <built-in function collect> True\n"


@pytest.mark.frameworks
@pytest.mark.parametrize("length, severity", [("step + 3", "leak"), ("32 * (step + 1)", "note")])
def test_new_shapes_are_a_leak_unless_they_are_buckets(project, length, severity):
    [finding] = project.judge(f"""
        import jax, numpy as np
        from pace import paced
        discount = jax.jit(lambda rewards: jax.numpy.cumsum(rewards[::-1]) / (1 + rewards.std()))
        for step in paced(20, 6):
            discount(np.ones({length}, np.float32))
    """)["findings"]
    assert (finding["kind"], finding["severity"], finding["site"]["line"]) == ("recompile", severity, 5)
    assert "compiled 20 times: the shape of rewards changes" in finding["evidence"][0]


def test_costly_collections_that_keep_memory_flat_are_a_leak_unless_a_library_makes_them(project):
    source = """
        import gc, tidy
        from pace import paced
        many = [[] for _ in range(300_000)]
        for step in paced(60, 2.5):
            loop = [b"x" * (2_000_000 + step % 2)]
            loop.append(loop)
            {}.collect()
    """
    project.write("import gc\ndef collect(): gc.collect()", "site-packages/tidy.py")
    project.environment["PYTHONPATH"] = f"site-packages:{project.environment.get('PYTHONPATH', '')}".rstrip(":")
    assert "remove the gc.collect() call" in project.only_leak(source.format("gc"))["fix"]
    [note] = project.judge(source.format("tidy"))["findings"]
    assert (note["kind"], note["severity"]) == ("cycle", "note") and "tidy.py:2" in note["fix"]


def test_garbage_that_frequent_collections_keep_clearing_is_no_pile(project):
    project.write("import gc\ndef collect(): gc.collect()", "site-packages/tidy.py")
    project.environment["PYTHONPATH"] = f"site-packages:{project.environment.get('PYTHONPATH', '')}".rstrip(":")
    [finding] = project.judge("""
        import gc, tidy
        from pace import paced
        gc.disable()
        for step in paced(240, 4):
            loop = [b"x" * (12_000_000 + step % 2)]
            loop.append(loop)
            if step % 8 == 0: tidy.collect()
    """)["findings"]
    assert (finding["kind"], finding["severity"]) == ("cycle", "note")
    assert finding["bytes"] == pytest.approx(8 * 12e6, rel=0.1)


def test_pile_that_collections_do_not_reach_is_one_leak(project):
    finding = project.only_leak("""
        import gc
        from pace import paced
        class Episode:
            def __init__(self, size): self.frames, self.me = b"x" * size, self
        gc.disable()
        for step in paced(200, 4):
            older = Episode(1_000_000 + step % 2)
            Episode(500_000 + step % 2)
            gc.collect(0)
    """)
    assert finding["kind"] == "cycle" and finding["bytes_per_step"] == pytest.approx(1e6, rel=0.2)


def test_collect_in_short_lived_workers_is_no_alarm(project):
    report = project.judge("""
        import gc, multiprocessing
        from pace import paced
        for step in paced(12, 4):
            worker = multiprocessing.get_context("fork").Process(target=gc.collect)
            worker.start(), worker.join()
    """)
    [cleanup] = report["cleanups"]
    assert report["findings"] == [] and cleanup["calls"] == 12 and cleanup["share"] < 0.5


@pytest.mark.frameworks
@pytest.mark.slow_when_live
def test_sweep_of_sb3_models_is_a_cycle_until_each_trial_collects(project):
    source = """
        import gc
        from stable_baselines3 import DQN
        for trial in range(12):
            model = DQN("MlpPolicy", "CartPole-v1", learning_starts=10**6, policy_kwargs={{"net_arch": [1400, 1400]}})
            model.learn(4000, callback=lambda variables, _: variables["num_collected_steps"] > 1 or gc.collect(1) >= 0)
            model.env.close()
            del model
            {}
    """
    finding = project.only_leak(source.format(""))
    assert finding["kind"] == "cycle" and "gc.collect() once after each DQN" in finding["fix"]
    assert kinds(project.judge(source.format("gc.collect()")), "leak") == []
