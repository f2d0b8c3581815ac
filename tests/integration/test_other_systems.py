"""What works on macOS and Windows, as far as tests/support/other_systems.py can make this machine like them."""

import contextlib
import json
import shutil
import sqlite3

import pytest
from paths import RELEASED_RECORDS, SUPPORT
from stored_runs import caulk_in_process

pytestmark = pytest.mark.parametrize("system", ["darwin", "win32"])

# One process for all the commands, since most of the time goes on imports.
COMMANDS = """
    import json, sys
    sys.path.append(sys.argv[1])
    from stored_runs import caulk_in_process
    def attempt(words):
        try:
            done = caulk_in_process(*words)
        except SystemExit as exit:
            return [exit.code, "", ""]
        return [done.returncode, done.stdout, done.stderr]
    print(json.dumps([attempt(words) for words in json.loads(sys.argv[2])]))
"""
PARTS = """
    import pickle, sys
    import gymnasium as gym, numpy as np
    import caulk
    from caulk import rl

    frames = np.random.default_rng(0).integers(0, 255, (301, 64, 64), np.uint8)
    buffer = rl.ReplayBuffer(300, max_bytes="700kB", spill_dir="spill")
    for step in range(300):
        buffer.add(frames[step], step, 1.0, frames[step + 1], False, False)
    buffer.save("buffer")
    for copy in buffer, rl.ReplayBuffer.load("buffer", spill_dir="spill"), pickle.loads(pickle.dumps(buffer)):
        batch = copy.sample(32)
        assert (batch.obs == frames[batch.action]).all() and (batch.next_obs == frames[batch.action + 1]).all()
    array, deque = rl.CompactArray((4, 64, 64), np.uint8), rl.CompactDeque(maxlen=4)
    array[1] = frames[1]
    deque.append((frames[2], 1.0))
    assert (array[1] == frames[1]).all() and (deque[0][0] == frames[2]).all()

    caulk.step()
    assert not caulk.near_limit()
    try:
        env = rl.RecycledEnv(lambda: gym.make("CartPole-v1"), max_growth="64MB")
    except NotImplementedError as error:
        sys.exit(print(error))
    assert (env.reset(seed=1)[0] == gym.make("CartPole-v1").reset(seed=1)[0]).all()
    env.close()
    print("recycled")
"""


def elsewhere(project, system, *commands):
    script = project.write(COMMANDS, "commands.py")
    done = project.python(SUPPORT / "other_systems.py", system, script, SUPPORT, json.dumps(commands))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def record_ended_by(number, folder):
    shutil.copytree(RELEASED_RECORDS / "format-2", folder)
    with contextlib.closing(sqlite3.connect(next(folder.iterdir()), isolation_level=None)) as db:
        header = json.loads(db.execute("SELECT json FROM header").fetchone()[0])
        db.execute("UPDATE header SET json = ?", [json.dumps(header | {"ended": "signalled", "status": -number})])
    return folder.name


def test_records_and_source_are_read_as_on_linux(project, system, monkeypatch):
    monkeypatch.chdir(project.folder)
    bus, usr1 = record_ended_by(7, project.folder / "bus"), record_ended_by(10, project.folder / "usr1")
    script = project.write("import os\nos.environ['MALLOC_ARENA_MAX'] = '2'")
    commands = [
        ["report", bus],
        ["report", usr1, "--markdown"],
        ["report", usr1, "--json", "--redact"],
        ["report", str(RELEASED_RECORDS / "format-3"), "--json"],
        ["compare", bus, usr1],
        ["plan", "--steps", "1M", usr1],
        ["check", script],
    ]
    *there, page, usage = elsewhere(project, system, *commands, ["report", bus, "--html", "page.html"], ["--help"])
    here = [caulk_in_process(*words) for words in commands]
    assert there == [[done.returncode, done.stdout, done.stderr] for done in here]
    assert "SIGBUS" in there[0][1] and "SIGUSR1" in there[1][1] and "MALLOC_ARENA_MAX" in there[-1][1]
    assert (page[0], usage[0]) == (0, 0) and "uPlot" in (project.folder / "page.html").read_text()


def test_the_other_commands_say_that_they_need_linux(project, system):
    script = project.write("print('ran')")
    commands = [
        ["run", script],
        ["plan", "--steps", "1M", script],
        ["attach", "1"],
        ["watch", "1"],
        ["env", "CartPole-v1"],
        ["bisect", "gymnasium", "1.0", "1.1", "--", script],
    ]
    for words, (status, _, said) in zip(commands, elsewhere(project, system, *commands), strict=True):
        assert status == 2 and "needs Linux" in said and said.count("\n") == 1, (words, said)


def test_the_training_parts_work(project, system):
    done = project.python(SUPPORT / "other_systems.py", system, project.write(PARTS))
    assert done.returncode == 0, done.stderr
    assert ("recycled" if system == "darwin" else "WSL") in done.stdout
