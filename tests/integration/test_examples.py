"""Short runs of the three agents. Each is stopped, resumed, and judged by what it learned and stored."""

import csv
import math

import numpy as np
import pytest
from paths import ROOT

from caulk.rl import ReplayBuffer

pytestmark = pytest.mark.frameworks

EXAMPLES = ROOT / "examples"


def train(project, name, options):
    project.environment["SDL_VIDEODRIVER"] = "dummy"
    done = project.python(EXAMPLES / name, "--out", "out", *options.split())
    assert done.returncode == 0 and "outlives" not in done.stderr, done.stderr


def column(project, name):
    with open(project.folder / "out" / "progress.csv", newline="") as file:
        return [(int(row["step"]), float(row[name])) for row in csv.DictReader(file) if row[name]]


@pytest.mark.slow
def test_dqn_learns_to_stay_in_the_air_and_resumes(project):
    options = "--capacity 6000 --warm-up 1000 --explore 4000 --width 64 --batch 64 --every 4000"
    train(project, "dqn_flappy.py", f"{options} --steps 4000")
    assert "--resume" in project.python(EXAMPLES / "dqn_flappy.py", "--out", "out").stderr
    train(project, "dqn_flappy.py", f"{options} --steps 12000 --resume")
    steps, returns = zip(*column(project, "eval/return"), strict=True)
    assert steps == (0, 4000, 4000, 8000, 12_000) and returns[1] == returns[2]
    assert returns[0] < 0 < 3 < max(returns[-2:])  # untrained, it flaps against the ceiling
    held = ReplayBuffer.load(project.folder / "out" / "replay.caulk").get()
    assert held.index.tolist() == list(range(6000, 12_000)) and (held.reward[held.terminated] == -1).all()


@pytest.mark.slow
def test_dqn_from_pixels_stores_its_frames_small_and_films_itself(project):
    train(project, "dqn_flappy.py", "--pixels --video --steps 400 --warm-up 360 --batch 8 --every 1000")
    replay = ReplayBuffer.load(project.folder / "out" / "replay.caulk")
    held = replay.get()
    assert (
        held.obs.shape == (400, 4, 84, 84) and (held.obs[:, 1:] == held.next_obs[:, :-1]).all() and held.obs.std() > 5
    )
    assert replay.nbytes < held.obs.nbytes / 4 and math.isfinite(column(project, "train/loss")[0][1])
    assert [video.stat().st_size > 1000 for video in (project.folder / "out" / "videos").iterdir()] == [True, True]


@pytest.mark.slow
def test_crossq_updates_and_resumes(project):
    options = "--warm-up 100 --width 32 --batch 32 --every 200 --capacity 1000"
    train(project, "crossq_halfcheetah.py", f"{options} --steps 200")
    train(project, "crossq_halfcheetah.py", f"{options} --steps 300 --resume")
    steps, returns = zip(*column(project, "eval/return"), strict=True)
    assert steps == (0, 200, 200, 300) and returns[0] != returns[1] == returns[2] != returns[3]
    project.write("""
        import pickle
        replay = pickle.load(open("out/replay.pkl", "rb"))
        print(type(replay).__name__, replay.size(), replay.rewards[:300].all())
    """)
    assert project.python("train.py").stdout == "SB3ReplayBuffer 300 True\n"


@pytest.mark.slow
def test_dreamers_world_model_learns_and_it_resumes(project):
    options = "--width 32 --latent 8 --batch 8 --length 8 --updates 12 --every 100000"
    train(project, "dreamer.py", f"{options} --steps 1100")
    project.caulk("run", EXAMPLES / "dreamer.py", "--out", "out", *f"{options} --steps 1800 --resume".split())
    assert project.report()["steps"] == 700 + 2 * 5 * 200  # with the evaluations, and without what it imagines
    losses = [loss for _, loss in column(project, "loss/world")]
    assert losses[-1] < losses[0] / 2 and all(size > 100 for _, size in column(project, "memory/host_mb"))
    held = ReplayBuffer.load(project.folder / "out" / "replay.caulk").get()
    assert np.flatnonzero(held.truncated).tolist() == [199, 399, 599, 799, 999, 1099, 1299, 1499, 1699]
