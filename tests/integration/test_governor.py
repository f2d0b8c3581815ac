"""The governor, by itself and under `caulk run --fix`. A budget of a fifth keeps a busy machine out of the results."""

import json
import pickle

import pytest
from paths import CASES

import caulk
from caulk.record import store

HEADER = """
import gc, json, os, time, weakref
import numpy as np, caulk
from pace import paced
class Episode:
    def __init__(self, size):
        self.frames, self.me = np.ones(size, np.uint8), self
def resident():
    with open("/proc/self/statm") as file:
        _, pages, of_files, *_ = map(int, file.read().split())
    return 4096 * (pages - of_files)
def hole(kept):
    for block in [np.ones(80_000, np.uint8) for _ in range(3)]:  # some of the holes are used again
        block.resize(8, refcheck=False)
        kept.append(block)
gc.disable()
"""
FIRST_LINE = HEADER.count("\n")


def outcome(project, source):
    project.write(HEADER + source)
    done = project.python("train.py")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def governed(project, each, budget=0.2, steps=2000):
    return outcome(
        project,
        f"""
kept, governor, start, peak, began = [], caulk.Governor(budget={budget}), resident(), 0, time.monotonic()
for step in paced({steps}, 2):
    {each}
    governor.step()
    peak = max(peak, resident() - start)
print(json.dumps([governor.summary(), peak, time.monotonic() - began]))
""",
    )


@pytest.mark.parametrize("each, action", [("Episode(100_000)", "collect"), ("hole(kept)", "trim")])
def test_growth_calls_for_the_action_that_pays(project, each, action):
    summary, peak, _ = governed(project, each)
    assert peak < summary[action]["bytes"] / 3 and 100e6 < summary[action]["bytes"] < 500e6
    assert summary[action]["paid"] >= summary[action]["runs"] - 1
    assert sum(figures["paid"] for name, figures in summary.items() if name != action) <= 2


def test_flat_run_gets_no_action(project):
    assert list(governed(project, "np.ones(100_000)")[0]) == ["look"]


def test_actions_that_do_not_pay_back_off(project):
    summary, peak, _ = governed(project, "kept.append(np.ones(100_000, np.uint8))")
    assert peak > 190e6 and not any(figures["paid"] for figures in summary.values())
    assert 1 <= summary["collect"]["runs"] <= 7  # not one for each 6 MB


def test_room_that_each_update_takes_back_is_left_alone(project):
    update = "[np.ones(100_000, np.uint8) for _ in range(400)], kept.append(np.ones(20_000))"
    summary, _, _ = governed(project, f"step % 50 == 25 and len(({update}))")
    assert summary.get("trim", {"runs": 0})["runs"] <= 6  # of 40 updates


def test_it_spends_no_more_than_its_budget(project):
    """By a clock of the test's own, on which a step takes a millisecond and a collection twenty."""
    summary, elapsed = outcome(
        project,
        """
now = 0
time.monotonic = time.thread_time = lambda: now
def on_collection(phase, info):
    global now
    now += 0.01
gc.callbacks.append(on_collection)
governor = caulk.Governor()
for step in range(20_000):
    now += 0.001
    Episode(20_000)
    governor.step()
print(json.dumps([governor.summary(), now]))
""",
    )
    assert 0.007 < sum(figures["seconds"] for figures in summary.values()) / elapsed < 0.011


def test_start_up_objects_are_not_walked_and_all_is_thawed_at_the_end(project):
    walked, frozen = outcome(
        project,
        """
start_up, walked, before = [[] for _ in range(300_000)], [], gc.get_freeze_count()
gc.callbacks.append(lambda phase, info: walked.append(len(gc.get_objects())))
with caulk.Governor(budget=0.2) as governor:
    for step in paced(200, 0.5):
        Episode(100_000)
        governor.step()
governor.step()
print(json.dumps([walked, gc.get_freeze_count() - before]))
""",
    )
    assert walked and max(walked) < 5000 and frozen <= 0


def test_sweeps_dropped_models_are_freed_though_they_were_frozen(project):
    alive, most, summary = outcome(
        project,
        """
governor, models, most = caulk.Governor(budget=0.2), [], 0
for trial in range(6):
    model = Episode(40_000_000)
    model.layers = [[] for _ in range(20_000)]
    models.append(weakref.ref(model))
    for step in paced(100, 0.6):
        governor.step()
    most = max(most, sum(model() is not None for model in models))
print(json.dumps([[model() is not None for model in models], most, governor.summary()]))
""",
    )
    assert not alive[0] and most <= 2 and summary["full-collect"]["paid"]


def test_frozen_garbage_is_freed_now_and_then_and_near_the_limit(project):
    assert outcome(
        project,
        """
def survives(governor, wait):
    model = Episode(100)
    alive = weakref.ref(model)
    governor.step()
    del model
    clock = time.monotonic
    time.monotonic = lambda: clock() + wait
    ballast = np.ones(20_000_000, np.uint8)
    governor.step()
    governor.close()
    return alive() is not None
near = caulk.Governor(limit=resident() + 15_000_000)
print(json.dumps([survives(near, 10), survives(caulk.Governor(), 10), survives(caulk.Governor(), 400)]))
""",
    ) == [False, True, False]


def test_programs_own_collection_freeze_and_finalizers_work_as_without_it(project):
    freed, frozen = outcome(
        project,
        """
gc.enable()
governor, model = caulk.Governor(), Episode(100)
alive = weakref.ref(model)
governor.step()
del model
gc.collect()
freed = alive() is None
governor.close()
gc.freeze()
before = gc.get_freeze_count()
with caulk.Governor(limit="1MB") as governor:
    governor.step()
print(json.dumps([freed, gc.get_freeze_count() / before]))
gc.unfreeze()
log = Episode(1)
Episode.__del__ = lambda self, rename=os.rename: rename("pace.py", "finalized")
(governor := caulk.Governor()).step()
del log
""",
    )
    assert freed and frozen > 0.99 and (project.folder / "finalized").exists()


def test_ctrl_c_during_a_collection_is_not_swallowed(project):
    """The finalizer is C, so the signal is still pending when the collector calls its callbacks."""
    assert outcome(
        project,
        """
import _thread
(governor := caulk.Governor()).step()
Episode.__del__ = staticmethod(_thread.interrupt_main)
try:
    Episode(1)
    gc.collect(0)
    time.sleep(0.1)
    print("false")
except KeyboardInterrupt:
    print("true")
""",
    )


def test_bad_arguments_and_pickling():
    for options in ({"budget": 0}, {"budget": 5}, {"budget": "1%"}, {"limit": "lots"}, {"limit": 16}):
        with pytest.raises(ValueError, match=next(iter(options))):
            caulk.Governor(**options)
    assert "found no memory to free" in repr(pickle.loads(pickle.dumps(caulk.Governor(limit="2GB"))))


def growth(project):
    readings = store.read(sorted(project.folder.glob(".caulk/*/*.sqlite"))[-1]).readings
    sizes = [reading.bytes for reading in readings if reading.steps and reading.bytes]
    return max(sizes) - sizes[0]


def test_fix_names_the_cycle_that_it_collects_and_hides_no_leak(project):
    set_up = "kept = []; time.sleep(3)"  # its share of the budget pays for the governor's start, on a busy machine too
    source = f"{HEADER}{set_up}\nfor step in paced(2000, 6):\n    Episode(100_000)\n    kept.append(np.ones(250))"
    leak = project.only_leak(source, "--fix")
    assert (leak["kind"], leak["holder"], leak["site"]["line"]) == ("retained", "kept[*]", FIRST_LINE + 3)
    assert leak["bytes_per_step"] == pytest.approx(2100, rel=0.1)
    report = project.report()
    (cycle,) = [finding for finding in report["findings"] if finding["governed"]]
    assert (cycle["kind"], cycle["site"]["line"]) == ("cycle", 6) and "Episode.me" in cycle["fix"]
    (collections,) = [action for action in report["governor"]["actions"] if action["action"] == "collect"]
    assert collections["bytes"] > 100e6 and report["cleanups"] == []
    assert "collections gave back" in project.done.stderr and "Episode.me closes" in project.done.stderr
    assert "--fix left finding 1 (retained)" in project.done.stderr


def test_fix_names_the_fragmentation_that_it_trims(project):
    report = project.judge(f"{HEADER}kept = []\nfor step in paced(2000, 6):\n    hole(kept)", "--fix")
    (finding,) = [finding for finding in report["findings"] if finding["kind"] == "fragmentation"]
    assert finding["holder"] == "kept[*]" and "calls of malloc_trim(), which gave back" in " ".join(finding["evidence"])


def test_fix_governs_a_program_with_no_steps_or_updates(project):
    loop = "for batch in range(1500):\n    Episode(100_000)\n    time.sleep(0.003)"
    report = project.judge(f"{HEADER}gc.enable()\ngc.set_threshold(100_000)\n{loop}", "--fix")
    assert report["steps"] is None and report["governor"]["actions"][0]["bytes"] > 50e6
    assert [(finding["kind"], finding["governed"]) for finding in report["findings"]] == [("cycle", True)]
    assert "--fix left no leak and no waste." in project.done.stderr


def test_fix_collects_nothing_between_steps_once_gc_is_disabled_and_says_so(project):
    project.judge(f"{HEADER}for batch in range(500):\n    Episode(100_000)\n    time.sleep(0.003)", "--fix")
    assert "as the run goes, did not run" in project.done.stderr


def test_what_the_program_froze_in_a_governed_set_up_stays_frozen(project):
    source = f"""{HEADER}
gc.enable()
for batch in range(500):
    Episode(100_000)
    time.sleep(0.003)
assert gc.get_freeze_count() > 2000
gc.freeze()
mark = []
for step in paced(100, 1):
    pass
print(any(one is mark for one in gc.get_objects()), gc.get_freeze_count() > 2000)
"""
    project.judge(source, "--fix")
    assert project.done.stdout == "True True\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_fix_governs_workers(project, method):
    report = project.judge(
        f"""{HEADER}
import multiprocessing
def work():
    for step in paced(1500, 4):
        Episode(100_000)
if __name__ == "__main__":
    caulk.step()
    (governor := caulk.Governor()).step()
    worker = multiprocessing.get_context("{method}").Process(target=work)
    worker.start()
    worker.join()
    print(worker.pid)
""",
        "--fix",
    )
    (cycle,) = report["findings"]
    assert (cycle["kind"], cycle["pid"]) == ("cycle", int(project.done.stdout))
    assert report["governor"]["processes"] == 2 and report["governor"]["actions"][0]["bytes"] > 50e6


def test_fix_runs_no_finalizer_of_the_parents_in_a_forked_worker(project):
    source = f"""{HEADER}
Episode.__del__ = lambda self, write=os.write: write(1, b"finalized ")
Episode(1)
if not os.fork():
    kept = [np.ones(100_000) for step in paced(300, 3)]
    os._exit(0)
os.wait()
os._exit(0)
"""
    assert project.judge(source, "--fix", "--limit", "100MB")["governor"]["actions"]
    assert project.done.stdout == ""


def test_without_fix_nothing_is_governed_but_the_programs_own_governor_is_listed(project):
    source = f"{HEADER}governor = caulk.Governor(budget=0.2)\nfor step in paced(500, 1):\n    Episode(100_000)\n"
    assert project.judge(f"{source}assert gc.get_freeze_count() < 2000")["governor"] is None
    report = project.judge(f"{source}    governor.step()\nprint(governor.summary()['collect']['runs'])", "--fix")
    assert report["governor"]["actions"][0]["runs"] == int(project.done.stdout)


@pytest.mark.frameworks
@pytest.mark.slow
def test_fix_changes_no_seeded_result(project):
    project.write(f"""{HEADER}
import hashlib, random, torch
from stable_baselines3 import PPO
def on_step(variables, _):
    Episode(100_000)
    return True
model = PPO("MlpPolicy", "CartPole-v1", seed=0, n_steps=256, n_epochs=2).learn(1024, on_step)
weights = hashlib.sha256(model.policy.parameters_to_vector().tobytes()).hexdigest()
print(weights, random.random(), np.random.rand(), torch.rand(1).item())
""")
    assert project.caulk("run", "--fix", "train.py").stdout == project.python("train.py").stdout != ""
    assert project.report()["governor"]["actions"][0]["paid"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, kind", [("montecarlo_pendulum.py", "cycle"), ("particles_mountaincar.py", "fragmentation")]
)
def test_fix_takes_three_quarters_off_a_known_case(project, name, kind):
    source = (CASES / name).read_text()
    project.judge(source)
    before = growth(project)
    report = project.judge(source, "--fix")
    assert growth(project) < before / 4 and kind in [finding["kind"] for finding in report["findings"]]
