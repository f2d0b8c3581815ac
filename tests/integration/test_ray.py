"""Real Ray, always inside a network namespace that has only loopback."""

import importlib.util
import json
import tempfile
import textwrap

import manual
import pytest
from isolation import isolated, search_path
from releases import installed

pytestmark = [pytest.mark.ray, pytest.mark.frameworks]

START = "ray start --num-cpus 2 --object-store-memory 200000000 --node-ip-address 127.0.0.1 --disable-usage-stats"
# The second node has its own name, temporary folder and view of the disk, in which the project's folder is empty.
TWO_NODES = f"""
    ray get-auth-token --generate > /dev/null
    {START} --head --port 6379 --include-dashboard false > head.log
    export PROJECT=$PWD; mkdir $TMPDIR/far
    (cd /; TMPDIR=$TMPDIR/far unshare --uts --mount sh -ec 'hostname far; mount -t tmpfs none $PROJECT
        {START} --address 127.0.0.1:6379 --resources {{\\"far\\":9}}') > far.log
"""
ROLLER = """
    import os, time, numpy as np, psutil, ray, caulk

    @ray.remote(num_cpus=0)
    class Roller:
        def __init__(self, leaks):
            self.leaks, self.frames, self.ring, self.position = leaks, [], [], 0

        def roll(self, size=20_000):
            for _ in range(100):
                frame = np.ones(size, np.uint8)
                if self.leaks:
                    self.frames.append(frame)
                if len(self.ring) < 100_000:
                    self.ring.append(None)
                self.ring[self.position] = bytes(1000 + self.position % 2)
                self.position = (self.position + 1) % 100_000
                caulk.step()
                time.sleep(0.001)
            return os.getppid(), os.environ.get("THEIR_HOOK"), os.environ.get("THEIR_VARIABLE")
"""


@pytest.fixture
def cluster(project):
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs Ray")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # a socket's path has at most 107 letters
        project.environment |= {"HOME": short, "TMPDIR": short, "RAY_TMPDIR": short, "PATH": search_path()}
        project.environment |= {"RAY_USAGE_STATS_ENABLED": "0"}
        project.environment.pop("RAY_ADDRESS", None)

        def run(script, *sources, status=0):
            project.write("".join(textwrap.dedent(source).lstrip("\n") for source in sources))
            project.done = project.execute(*isolated(textwrap.dedent(script)))
            assert project.done.returncode == status, project.done.stderr
            return project.report()

        project.run = run
        yield project


def leaks(report):
    return [finding for finding in report["findings"] if finding["severity"] == "leak"]


def test_a_leak_on_another_node_and_then_that_node_is_killed(cluster):
    main = """
        def hook():
            os.environ["THEIR_HOOK"] = "ran"

        theirs = {"worker_process_setup_hook": hook, "env_vars": {"THEIR_VARIABLE": "kept"}}
        ray.init(address="127.0.0.1:6379", runtime_env=caulk.ray_runtime_env(theirs))
        near = Roller.options(resources={"node:__internal_head__": 0.01}).remote(False)
        far = [Roller.options(name=f"far-{n}", resources={"far": 1}).remote(n == 1) for n in range(2)]
        for _ in range(70):
            answers = ray.get([actor.roll.remote() for actor in (near, *far)])
        assert all(answer[1:] == ("ran", "kept") for answer in answers)
        raylet = psutil.Process(answers[1][0])
        for process in (raylet, *raylet.children(recursive=True)):
            process.kill()
        while all(node["Alive"] for node in ray.nodes()):
            ray.get(near.roll.remote())
            print("rolled")
        ray.shutdown()
    """
    report = cluster.run(TWO_NODES + "    python -m caulk run train.py", ROLLER, main)
    [leak], nodes = leaks(report), {node["host"]: node for node in report["nodes"]}
    assert (leak["host"], leak["role"], leak["workers"][0]["name"], leak["spared"]) == (
        "far",
        "actor Roller",
        "far-1",
        2,
    )
    assert (leak["holder"], leak["site"]["line"]) == ("Roller.frames[*]", 10)
    assert leak["site"]["source"] == "frame = np.ones(size, np.uint8)"
    assert [finding["kind"] for finding in report["findings"] if ".ring" in (finding["holder"] or "")] == ["filling"]
    assert (report["ended"], nodes["head"]["ended"], nodes["far"]["ended"]) == ("exited", "exited", "lost")
    assert nodes["head"]["steps"] == 7000 + 100 * cluster.done.stdout.count("rolled")
    assert 7000 <= nodes["far"]["steps"] <= 14_000
    assert f"Went silent: {leak['node']} after" in cluster.done.stderr and not report["blind_spots"]


@pytest.mark.slow
def test_the_manuals_snippet_reaches_the_workers(cluster):
    [snippet] = manual.blocks(manual.sections(manual.DOCS / "guide" / "gpus-and-clusters.md")["Ray"], "python")
    main = """
        ray.get(Roller.remote(False).roll.remote())
        ray.shutdown()
    """
    head = f"ray get-auth-token --generate > /dev/null; {START} --head --include-dashboard false > head.log"
    assert cluster.run(f"{head}; python train.py", snippet, ROLLER, main)["steps"] == 100


@pytest.mark.slow
def test_a_driver_that_is_not_under_caulk_run_gets_the_verdict(cluster):
    main = """
        ray.init(address="127.0.0.1:6379", runtime_env=caulk.ray_runtime_env(limit="2GB"))
        actors = [Roller.options(resources={where: 0.01}).remote(True) for where in ("node:__internal_head__", "far")]
        for _ in range(50):
            ray.get([actor.roll.remote(size) for actor, size in zip(actors, (20_000, 40_000))])
    """
    left = "sleep 1; test -z \"$(find $TMPDIR -name 'caulk-ray-*')\"; ! pgrep -f 'cluster[.]node'"
    report = cluster.run(TWO_NODES + f"    python train.py; {left}", ROLLER, main)
    [leak] = leaks(report)
    assert [worker["host"] for worker in leak["workers"]] == ["far", "head"] and report["steps"] == 10_000
    assert leak["bytes_per_step"] == pytest.approx(30_000, rel=0.15)
    assert (report["forecast"]["node"], report["forecast"]["limit_bytes"]) == (leak["node"], 2 * 10**9)
    assert "2 workers on 2 nodes" in cluster.done.stderr and "not inside Ray's driver" in report["blind_spots"][0]


@pytest.mark.slow
def test_a_local_ray_keeps_its_allocator_and_pins_are_charged_to_their_holders(cluster):
    report = cluster.run(
        "python -m caulk run train.py",
        """
        import json, time, numpy as np, psutil, ray, caulk
        seen = []

        @ray.remote
        def roll():
            seen.append(np.ones(300_000, np.uint8))
            for _ in range(50):
                caulk.step(), time.sleep(0.001)
            return np.ones(1_000_000, np.uint8)

        @ray.remote(num_cpus=0)
        class Reader:
            def __init__(self):
                self.batches = []

            def read(self, references):
                batch = ray.get(references[0])
                self.batches.append(batch[:10])
                caulk.step()

        ray.init(num_cpus=1, include_dashboard=False, object_store_memory=400_000_000)
        readers, weights = [Reader.remote() for _ in "ab"], []
        for _ in range(100):
            weights.append(ray.put(np.ones(500_000, np.uint8)))
            rollout = [roll.remote()]
            ray.get([reader.read.remote(rollout) for reader in readers])
        maps = {p.name(): "".join(m.path for m in p.memory_maps()) for p in psutil.Process().children(recursive=True)}
        print(json.dumps({name: ["jemalloc" in text, "_preload" in text] for name, text in maps.items()}))
        """,
    )
    loaded = json.loads(cluster.done.stdout.splitlines()[-1])
    assert (loaded["raylet"], loaded["gcs_server"], loaded["ray::Reader"]) == (
        [True, False],
        [True, False],
        [False, True],
    )
    found = {leak["holder"]: leak for leak in leaks(report)}
    assert {holder: (leak["role"], leak["site"]["line"]) for holder, leak in found.items()} == {
        "seen[*]": ("task roll", 6),
        "Reader.batches[*]": ("actor Reader", 17),
        "weights[*]": (None, 24),
    }
    assert found["weights[*]"]["bytes_per_step"] == pytest.approx(500_000 / 52, rel=0.15)
    assert "object store of 400 MB" in " ".join(found["weights[*]"]["evidence"]) and not report["blind_spots"]
    # Both readers pin the same objects, and the store has each of them once.
    assert report["ledger"]["growth_bytes"] < 0.85 * report["ledger"]["parts"]["retained"]


@pytest.mark.slow
def test_async_and_threaded_actors_and_one_with_a_path_of_its_own_are_judged(cluster):
    report = cluster.run(
        "python -m caulk run train.py",
        """
        import asyncio, time, numpy as np, ray

        class Keeper:
            def __init__(self):
                self.seen = []

            def add(self):
                self.seen.append(np.ones(200_000, np.uint8))
                time.sleep(0.03)

        class Threaded(Keeper): ...
        class OwnPath(Keeper): ...
        class Async(Keeper):
            async def wait(self):
                await asyncio.sleep(0)

        ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000)
        options = {Threaded: {"max_concurrency": 2}, OwnPath: {"runtime_env": {"env_vars": {"PYTHONPATH": "/x"}}}}
        actors = [ray.remote(sort).options(num_cpus=0, **options.get(sort, {})).remote() for sort in (*options, Async)]
        for _ in range(400):
            ray.get([actor.add.remote() for actor in actors])
        """,
    )
    assert {leak["holder"] for leak in leaks(report)} == {
        f"{name}.seen[*]" for name in ("Async", "Threaded", "OwnPath")
    }
    assert report["ledger"]["parts"]["retained"] > report["ledger"]["growth_bytes"] / 2


@pytest.mark.slow
def test_starting_ray_is_no_leak(cluster):
    source = "import ray\nray.init(num_cpus=2, include_dashboard=False)\nray.get(ray.remote(lambda: 1).remote())"
    assert not leaks(cluster.run("python -m caulk run train.py", source))


@pytest.mark.slow
@pytest.mark.parametrize(
    "release, is_caught", [(None, False), (None, True), ("2.40.0", True), ("2.53.0", False), ("2.55.1", True)]
)
def test_a_worker_that_the_memory_monitor_kills_gets_a_post_mortem(cluster, release, is_caught):
    if release:  # each has its own words for a kill
        cluster.environment["PYTHONPATH"] = installed(f"ray=={release}")
    main = f"""
        memory = psutil.virtual_memory()
        os.environ["RAY_memory_usage_threshold"] = str((memory.total - memory.available + 2e9) / memory.total)
        ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000)
        actor = Roller.options(name="greedy").remote(True)
        try:
            for _ in range(200):
                ray.get(actor.roll.remote(300_000))
        except {"ray.exceptions.RayError" if is_caught else "KeyError"}:
            time.sleep(1)
    """
    report = cluster.run("python -m caulk run train.py", ROLLER, main, status=int(not is_caught))
    assert (report["ended"], report["post_mortem"]["for_memory"]) == ("exited" if is_caught else "out-of-memory", True)
    assert report["post_mortem"]["evidence"][0].startswith("Ray's memory monitor killed actor Roller 'greedy'")
    assert report["post_mortem"]["evidence"][1].startswith("The node was using")
    assert report["post_mortem"]["held"][0]["holder"] == leaks(report)[0]["holder"] == "Roller.frames[*]"
    assert report["forecast"]["limit_source"] == "Ray's memory monitor"


@pytest.mark.slow
def test_rllib_has_its_steps_counted_and_no_false_alarm(cluster):
    if not all(map(importlib.util.find_spec, ("tree", "ormsgpack", "pandas"))):
        pytest.skip("needs RLlib, which pins its own Gymnasium: make test-ray")
    report = cluster.run(
        "python -m caulk run train.py",
        """
        import ray
        from ray.rllib.algorithms.ppo import PPOConfig

        ray.init(num_cpus=3, include_dashboard=False, object_store_memory=200_000_000)
        config = PPOConfig().environment("CartPole-v1").debugging(seed=0)
        config = config.env_runners(num_env_runners=2, num_envs_per_env_runner=2)
        algorithm = config.training(train_batch_size_per_learner=2000, num_epochs=2).build_algo()
        for _ in range(25):
            result = algorithm.train()
        print(int(result["num_env_steps_sampled_lifetime"]))
        algorithm.stop()
        """,
    )
    assert report["steps"] == pytest.approx(int(cluster.done.stdout.split()[-1]), rel=0.002)
    assert report["verdict"] in ("steady", "bounded"), cluster.done.stderr
    assert not [finding for finding in report["findings"] if finding["severity"] != "note"]


def test_the_runtime_env_is_checked_before_ray_starts(cluster):
    source = """
        import caulk
        for arguments in ({"runtime_env": "env.yaml"}, {"limit": "lots"}, {"out": "train.py"}):
            try:
                caulk.ray_runtime_env(**arguments)
            except (TypeError, ValueError) as error:
                print(error)
    """
    cluster.write(source)
    lines = cluster.execute(*isolated("python train.py")).stdout.splitlines()
    assert [line[:16] for line in lines] == ["runtime_env is a", "limit is a size ", "cannot write a r"]
