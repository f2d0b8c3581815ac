"""Pickles that released versions wrote open whole, and still work. write_pickles.py says how each was made."""

import dataclasses
import gzip
import importlib
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from paths import RELEASED, RELEASED_RECORDS
from released_toys import Counter, frame

import caulk
from caulk import old_names, rl
from caulk.rl import _old_names as old_rl_names

PICKLES = RELEASED / "pickles" / "0.1.0"
MOVED = old_names.MOVED | old_rl_names.MOVED
STEPS = 5


def load(name):
    return pickle.loads(gzip.decompress((PICKLES / f"{name}.pickle.gz").read_bytes()))


def assert_whole(thing):
    """Each dataclass in it has today's fields, and no others. A field with a default may be newer than the pickle."""

    class Checker(pickle.Pickler):
        def reducer_override(self, part):
            if dataclasses.is_dataclass(type(part)):
                names = {field.name for field in dataclasses.fields(part)}
                assert vars(part).keys() <= names and all(hasattr(part, name) for name in names), type(part)
            return NotImplemented

    Checker(io.BytesIO()).dump(thing)


def assert_are_todays(references, package):
    for name, thing in references.items():
        today = package
        for part in name.split("."):
            today = getattr(today, part)
        assert thing is today, name


def test_classes_functions_and_methods_that_were_saved_by_name():
    assert_are_todays(references := load("api-references"), caulk)
    assert {"scope", "scope.own", "why", "top", "monitor", "Governor.step"} <= references.keys()
    assert_are_todays(references := load("rl-references"), rl)
    assert {"ReplayBuffer.add", "Collector.collect", "Logger.log", "Recorder.step"} <= references.keys()


def test_governor():
    with load("api-governor") as governor:
        assert type(governor) is caulk.Governor and (governor._budget, governor._limit) == (0.02, 2_000_000_000)
        governor.step()
        assert governor.summary()["look"]["runs"] == 1


def test_answers_of_why_top_and_metrics():
    assert_whole(path := load("api-why"))
    assert path.holder == 'cache["episodes"][*]' and "ndarray uint8 (3000000,)" in repr(path)
    (row,) = rows = load("api-top")
    assert (row.memory, row.bytes // 10**6) == ("host", 3) and row.holder in repr(rows)
    assert load("api-metrics").keys() == {"memory/host_mb"}


def test_expect_freed():
    with pytest.raises(TypeError, match="nothing else refers to this container"), load("api-expect_freed"):
        pass


@pytest.mark.parametrize("record", ["format-2", "format-3"])
def test_opened_run(record):
    """Only what the record itself says is compared with today's, since the rules of a diagnosis may change."""
    assert_whole(old := load(f"api-open_run-{record}"))
    new = caulk.open_run(RELEASED_RECORDS / record)
    assert type(old) is type(new) and sorted(old.names) == sorted(new.names)
    assert old.verdict.steps == new.verdict.steps and old.as_json().keys() == new.as_json().keys()
    for name in old.names:
        assert old.series(name)["memory"] == new.series(name)["memory"]
    assert old.verdict.findings and old.verdict.findings[0].holder in json.dumps(old.as_json())
    assert repr(old).startswith("Memory is growing")


def test_verdict_of_several_records():
    assert_whole(verdict := load("api-verdict"))
    assert [machine.host for machine in verdict.nodes] == ["example"] and verdict == load(
        "api-open_run-format-3"
    ).verdict


def test_monitor():
    assert_whole(monitor := load("api-monitor"))
    assert type(monitor) is caulk.monitor and monitor.as_json() == load("api-open_run-format-2").as_json()
    assert repr(monitor).startswith("Memory is growing")


def test_errors():
    budget, checkpoint = load("rl-errors")
    assert (type(budget), str(budget), budget.needed) == (rl.BudgetError, "too small", 123)
    assert (type(checkpoint), str(checkpoint)) == (rl.CheckpointError, "cut short")


@pytest.mark.parametrize("name", ["rl-replay", "rl-replay-prioritized"])
def test_replay_buffer(name):
    buffer = load(name)
    buffer.add(frame(STEPS), STEPS, float(STEPS), frame(STEPS + 1), False, False)
    assert buffer.get().action.tolist() == list(range(STEPS + 1))
    for batch in buffer.get(), buffer.sample(8), load("rl-batch"):
        assert type(batch) is rl.Batch
        assert (batch.obs == [frame(step) for step in batch.action]).all() and (batch.next_obs == batch.obs + 1).all()


def test_normalizer():
    update = load("rl-normalizer-update")  # a bound method, saved by cloudpickle
    update(np.array([4.0, 1.0]))
    assert update.__self__.mean.tolist() == [2, 3]
    assert load("rl-normalizer")(np.array([2.0, 2.0])) == pytest.approx([1, -1])


def test_logger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with load("rl-logger") as logger:
        logger.log(loss=5.0)
        assert logger.write(2)["loss"] == 3
    assert Path("progress.csv").read_text().startswith("step,loss,memory/host_mb\n2,3.0,")


@pytest.mark.parametrize("env", ["plain", "vector", "same-step", "next-step"])
def test_collector_goes_on_in_the_middle_of_an_episode(env):
    with load(f"rl-collector-{env}") as collector:
        rollout = collector.collect()
    assert rollout.next_obs[0, 0].tolist() == [3, 1] and rollout.terminated[:, 0].tolist() == [True, False]
    assert rollout.state[:, 0].tolist() == [2, 0] and rollout.extras["value"][0, 0] == 2 and set(rollout.returns) == {3}
    assert rollout.valid[1, 0] == (env != "next-step")


def test_rollout():
    assert_whole(rollout := load("rl-rollout"))
    rollout.add_to(buffer := rl.ReplayBuffer(8, n_envs=2))
    assert buffer.get().next_obs[:, 0].tolist() == [1, 1, 2, 2]


def test_recorder():
    with load("rl-recorder") as recorder:
        assert recorder.step(9) is None
        assert recorder.step(10) == load("rl-evaluation")._replace(step=10)
    assert load("rl-evaluation").mean_return == 3


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["buffer", "fix", "fix-dict", "fix-n-step"])
def test_sb3_buffer(name):
    pytest.importorskip("stable_baselines3")
    assert_are_todays(load("sb3-references"), rl)
    buffer = load(f"sb3-{name}")
    assert isinstance(buffer, rl.SB3ReplayBuffer) and buffer.size() == STEPS
    obs = [{"image": part} if name == "fix-dict" else part for part in (frame(STEPS)[None], frame(STEPS + 1)[None])]
    buffer.add(*obs, np.array([1]), np.array([float(STEPS)]), np.array([False]), [{}])
    assert len(buffer.sample(8).rewards) == 8
    observations = buffer.observations  # a stand-in turns into the stock buffer here
    frames = observations["image"] if name == "fix-dict" else observations
    assert (frames[: STEPS + 1, 0] == [frame(step) for step in range(STEPS + 1)]).all()
    assert isinstance(buffer, rl.SB3ReplayBuffer) == (name == "buffer")


@pytest.mark.frameworks
def test_sb3_model():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.DQN.load(PICKLES / "sb3-model.zip", Counter(), device="cpu").learn(4)
    assert type(model.replay_buffer) is rl.SB3ReplayBuffer and model.replay_buffer.size() == 4


@pytest.mark.frameworks
def test_torchrl_storage():
    pytest.importorskip("torchrl")
    assert_are_todays(load("torchrl-references"), rl)
    buffer, frames = load("torchrl-buffer"), [frame(step) for step in range(STEPS)]
    for items in buffer[:], load("torchrl-storage")[:], load("torchrl-slice"):
        assert (items["pixels"].numpy() == frames).all() and (items["next", "pixels"] == items["pixels"] + 1).all()
    buffer.extend(buffer[:2].clone())
    assert len(buffer) == STEPS + 2 and buffer.sample(3)["pixels"].shape == (3, 8, 8)


@pytest.mark.parametrize(
    "old",
    [pytest.param(old, marks=pytest.mark.frameworks) if "sb3" in old or "torchrl" in old else old for old in MOVED],
)
def test_each_old_name_leads_to_todays(old):
    """Also those that no stored pickle has, such as a collector's tracks on a GPU."""
    new, names = MOVED[old]
    for name in names.split():
        assert getattr(importlib.import_module(old), name) is getattr(importlib.import_module(new), name)


def test_old_names_load_in_a_new_process_and_cost_nothing_until_then(project):
    script = """
        import importlib.util, inspect, pickle, sys
        import caulk
        assert not set(sys.argv[1:]) & sys.modules.keys()
        for module in map(importlib.import_module, sys.argv[1:]):
            assert importlib.util.find_spec(module.__name__) and inspect.getmembers(module)
            assert not any(hasattr(module, name) for name in ("__file__", "__path__", "__all__", "torch"))
        assert "numpy" not in sys.modules and "caulk.workflows.api" not in sys.modules
    """
    done = project.python(project.write(script), *MOVED)
    assert done.returncode == 0, done.stderr
    script = "import gzip, pickle, sys; [pickle.load(gzip.open(file)) for file in sys.argv[1:]]"
    done = project.python("-c", script, *PICKLES.glob("api-*"), PICKLES / "rl-replay.pickle.gz")
    assert done.returncode == 0, done.stderr
