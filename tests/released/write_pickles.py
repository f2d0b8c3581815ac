"""Writes pickles of all that a user can get from caulk and save, into a folder named after the version.

Run it with the Python of a release's checkout: `RELEASE/.venv/bin/python tests/released/write_pickles.py 0.1.0`.
Commit e5d17ba wrote 0.1.0. A folder is never written again, since it stands for the files that users have.

A scope, and a Logger that writes to TensorBoard, cannot be pickled. What cloudpickle stores as bytecode is left out,
since only the same Python can load that.
"""

import contextlib
import gzip
import inspect
import io
import json
import os
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from released_toys import Counter, frame, policy, recurrent_policy
from stable_baselines3.common import buffers
from tensordict import TensorDict
from torchrl.data import TensorDictReplayBuffer

import caulk
from caulk import rl

try:
    from caulk.rl._adapters.sb3_stand_ins import stand_in_for
except ImportError:
    from caulk.rl._sb3_stand_ins import stand_in_for

HERE = Path(__file__).resolve().parent
STEPS = 5
FRAMES = gymnasium.spaces.Box(0, 255, (8, 8), np.uint8)
cache = {"episodes": [np.ones(3_000_000, np.uint8)]}


def by_reference(*things):
    """Classes, functions and methods. cloudpickle saves a bound method as its function, by that function's name."""
    found = {}
    for thing in things:
        found[thing.__qualname__] = thing
        for name, member in vars(thing).items() if inspect.isclass(thing) else ():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function) and (name == "__call__" or not name.startswith("_")):
                with contextlib.suppress(pickle.PicklingError):  # a class method's function has no name of its own
                    pickle.dumps(function)
                    found[f"{thing.__qualname__}.{name}"] = function
    return found


def api():
    yield "references", by_reference(*(getattr(caulk, name) for name in caulk.__all__))
    yield "governor", caulk.Governor(budget=0.02, limit="2GB")
    yield "metrics", caulk.metrics()
    yield "why", caulk.why(cache["episodes"][0])
    yield "expect_freed", caulk.expect_freed([1, 2])
    rows = caulk.top(1000)
    rows[:] = [row for row in rows if "episodes" in row.holder]
    yield "top", rows
    with working_in(HERE / "records"):
        runs = {name: caulk.open_run(name) for name in ("format-2", "format-3")}
    yield from ((f"open_run-{name}", run) for name, run in runs.items())
    yield "verdict", runs["format-3"].verdict
    with caulk.monitor(out="monitored", quiet=True) as monitor:
        caulk.step()
    monitor._file, monitor._verdict = Path("run/record.sqlite"), runs["format-2"].verdict  # its own have local paths
    yield "monitor", monitor


def parts():
    adapters = {"SB3ReplayBuffer", "TorchRLStorage"}
    yield "references", by_reference(*(getattr(rl, name) for name in rl.__all__ if name not in adapters))
    yield "errors", [rl.BudgetError("too small", 123), rl.CheckpointError("cut short")]
    for name, alpha in ("replay", None), ("replay-prioritized", 0.6):
        buffer = rl.ReplayBuffer(8, alpha=alpha, seed=0)
        for step in range(STEPS):
            buffer.add(frame(step), step, float(step), frame(step + 1), False, False)
        yield name, buffer
    yield "batch", buffer.sample(4)
    normalizer = rl.ObservationNormalizer((2,))
    normalizer.update(np.array([[0.0, 2.0], [2.0, 6.0]]))
    yield "normalizer", normalizer
    yield "normalizer-update", normalizer.update
    logger = rl.Logger("log", window=3, console=False, extra=caulk.metrics)
    logger.log(loss=1.0)
    logger.write(1)
    logger.log(loss=3.0)
    logger._table._path = Path("progress.csv")  # in place of a local path
    yield "logger", logger
    vector, modes = gymnasium.vector, gymnasium.vector.AutoresetMode
    envs = {
        "plain": Counter(),
        "vector": vector.SyncVectorEnv([Counter] * 2),
        "same-step": vector.SyncVectorEnv([Counter] * 2, autoreset_mode=modes.SAME_STEP),
        "next-step": vector.VectorWrapper(vector.SyncVectorEnv([Counter] * 2)),
    }
    for name, env in envs.items():
        collector = rl.Collector(env, recurrent_policy, 2, state=np.zeros(getattr(env, "num_envs", 1)))
        rollout = collector.collect()
        yield f"collector-{name}", collector
    yield "rollout", rollout
    recorder = rl.Recorder(Counter(), policy, 10, episodes=2)
    yield "evaluation", recorder.step(0)
    yield "recorder", recorder


def filled(buffer):
    for step in range(STEPS):
        obs = [frame(step)[None], frame(step + 1)[None]]
        if isinstance(buffer.observation_space, gymnasium.spaces.Dict):
            obs = [{"image": part} for part in obs]
        buffer.add(*obs, np.array([step % 2]), np.array([float(step)]), np.array([False]), [{}])
    return buffer


def for_sb3():
    yield "references", by_reference(rl.SB3ReplayBuffer)
    actions, in_dict = Counter.action_space, gymnasium.spaces.Dict({"image": FRAMES})
    yield "buffer", filled(rl.SB3ReplayBuffer(8, FRAMES, actions, "cpu"))
    stock = {
        "fix": buffers.ReplayBuffer(1, FRAMES, actions, "cpu"),
        "fix-dict": buffers.DictReplayBuffer(1, in_dict, actions, "cpu"),
        "fix-n-step": buffers.NStepReplayBuffer(1, FRAMES, actions, "cpu", n_steps=2),
    }
    yield from ((name, filled(stand_in_for(buffer, 8))) for name, buffer in stock.items())


def for_torchrl():
    yield "references", by_reference(rl.TorchRLStorage)
    buffer = TensorDictReplayBuffer(storage=rl.TorchRLStorage(8))
    frames = torch.as_tensor(np.stack([frame(step) for step in range(STEPS + 1)]))
    buffer.extend(TensorDict({"pixels": frames[:-1], ("next", "pixels"): frames[1:]}, [STEPS]))
    yield "storage", buffer.storage
    yield "buffer", buffer
    yield "slice", buffer.storage[:]


def write_model(path):
    settings = {"buffer_size": 8, "replay_buffer_class": rl.SB3ReplayBuffer, "policy_kwargs": {"net_arch": []}}
    sb3.DQN("MlpPolicy", Counter(), device="cpu", **settings).save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in set(old.namelist()) - {"system_info.txt"}:
            content = old.read(name)
            if name == "data":  # beside each pickle is a description, which loading ignores, with addresses and paths
                data = json.loads(content)
                for key, value in data.items():
                    if isinstance(value, dict) and ":serialized:" in value:
                        data[key] = {part: value[part] for part in (":type:", ":serialized:")}
                content = json.dumps(data)
            new.writestr(name, content)


@contextlib.contextmanager
def working_in(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def main(version):
    out = HERE / "pickles" / version
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, working_in(scratch):
        for group, things in ("api", api()), ("rl", parts()), ("sb3", for_sb3()), ("torchrl", for_torchrl()):
            for name, thing in things:
                dumps = cloudpickle.dumps if inspect.ismethod(thing) else pickle.dumps
                (out / f"{group}-{name}.pickle.gz").write_bytes(gzip.compress(dumps(thing, 4), mtime=0))
        write_model(out / "sb3-model.zip")


if __name__ == "__main__":
    main(sys.argv[1])
