"""`caulk patch` on the known-answer scripts, and what it does to files."""

import json
import os
import shutil
import subprocess

import pytest
from known_answers import TRUTHS, case
from paths import CASES, CORPUS_RECORDS
from stored_runs import StoredProject

NEW_LINES = {
    "a2c_collect_cartpole.py": [],
    "bandit_breakout.py": ["patches.append(frame[188:192, 76:84].copy())"],
    "curiosity_mountaincar.py": ["novelties.append(bonus.item())", "novelty={novelties[-1] / scale"],
    "float_replay_pong.py": ["import caulk.rl", "caulk.rl.CompactDeque(maxlen=5000)"],
    "gru_policy_cartpole.py": ["self.hidden * (not first)).detach()"],
    "history_replay_pong.py": ["import caulk.rl", "observations = caulk.rl.CompactArray((CAPACITY,"],
    "mppi_pendulum.py": ["self.chosen.append(best.tolist())", "torch.tensor(sum(controller.chosen[-5:], []))"],
    "plots_mountaincar.py": ["plt.close(figure)"],
    "stacked_buffer_breakout.py": [
        "import caulk.rl",
        "CompactArray",
        "CompactArray",
        "torch.from_numpy(self.obs[rows])",
    ],
}
LONG_AGO = (1, 1)


@pytest.fixture
def ran(project):
    """Gives a script of cases/ its run. A stored one is older than its file, and has no digest of that."""

    def ran(name, source=None):
        if isinstance(project, StoredProject):
            project.archives = CORPUS_RECORDS / "cases"
        project.write((CASES / name).read_text(), name)
        assert project.caulk("run", *TRUTHS[name].get("options", []), name, "1").returncode == 0
        os.utime(project.folder / name, LONG_AGO)
        return project.folder / name

    return ran


def added_lines(diff):
    return [line[1:] for line in diff.splitlines() if line.startswith("+") and not line.startswith("+++")]


def test_every_script_of_a_mechanical_kind_has_its_patch_here():
    kinds = {"autograd", "view", "redundant", "wasted-cleanup", "late-setting"}
    assert {name for name, truth in TRUTHS.items() if kinds & set(truth["kinds"])} <= set(NEW_LINES)


@pytest.mark.slow_when_live
@pytest.mark.parametrize("name", [case(name) for name in NEW_LINES])
def test_the_diff_is_the_edit_and_no_more(project, ran, name):
    script = ran(name)
    done = project.caulk("patch")
    assert done.returncode == 0 and "Patched: " in done.stderr and "--apply" in done.stderr, done.stderr
    assert all(part in line for part, line in zip(NEW_LINES[name], added_lines(done.stdout), strict=True))
    assert script.read_text() == (CASES / name).read_text()
    subprocess.run(["git", "apply"], input=done.stdout, text=True, cwd=project.folder, check=True)
    assert script.read_text() != (CASES / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", [case(name) for name in NEW_LINES])
def test_the_patch_verifies(project, ran, request, name):
    if not request.config.getoption("--live"):
        pytest.skip("it runs the script: add --live")
    ran(name)
    done = project.caulk("patch", "--verify", "--", name, "1")
    print(done.stderr)
    assert done.returncode == 0 and "The output is the same.\nVerified.\n" in done.stderr


@pytest.mark.slow_when_live
@pytest.mark.parametrize(
    "name", [case(name) for name in ["cem_pendulum.py", "render_gridworld.py", "linked_steps_pendulum.py"]]
)
def test_a_decision_gets_its_advice_and_no_diff(project, ran, name):
    ran(name)
    done = project.caulk("patch", "--apply")
    assert (done.returncode, done.stdout) == (1, "") and "is yours to make" in done.stderr
    assert project.report()["findings"][0]["fix"] in " ".join(done.stderr.split())
    assert "caulk patch" not in project.caulk("report").stdout


@pytest.mark.slow_when_live
def test_a_healthy_run_has_nothing_to_patch(project, ran):
    ran("qtable_blackjack.py")
    done = project.caulk("patch")
    assert (done.returncode, done.stdout) == (0, "") and "nothing to patch" in done.stderr


@pytest.mark.slow_when_live
@pytest.mark.frameworks
def test_the_verdict_ends_with_the_command_and_its_json_is_as_it_was(project, ran):
    ran("bandit_breakout.py")
    assert ": caulk patch .caulk/" in project.caulk("report").stdout.splitlines()[-1]
    assert "cure" not in json.dumps(list(project.report()["findings"][0]))


@pytest.mark.slow_when_live
@pytest.mark.frameworks
def test_apply_writes_through_a_link_keeps_the_mode_and_is_then_refused(project, ran):
    script = ran("bandit_breakout.py")
    real = shutil.move(script, project.folder / "real.py")
    script.symlink_to(real)
    real.chmod(0o750)
    assert project.caulk("patch", "--apply").returncode == 0
    assert script.is_symlink() and ".copy()" in real.read_text() and real.stat().st_mode & 0o777 == 0o750
    assert not list(project.folder.glob(".caulk-*"))
    again = project.caulk("patch", "--apply")
    assert (again.returncode, again.stdout) == (2, "") and "has changed since the run" in again.stderr


@pytest.mark.slow_when_live
@pytest.mark.frameworks
def test_an_installed_file_is_never_touched(project, ran):
    script = ran("bandit_breakout.py")
    (project.folder / "site-packages").mkdir()
    script.symlink_to(shutil.move(script, project.folder / "site-packages"))
    done = project.caulk("patch", "--apply")
    assert (done.returncode, done.stdout) == (1, "") and "of your own" in done.stderr


@pytest.mark.slow_when_live
@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--verify"], "--verify -- python bandit_breakout.py ARGS..."),
        (["--for", "5s"], "add --verify"),
        (["--verify", "--exclude", "*.py", "--", "bandit_breakout.py"], "is not in the copy"),
    ],
)
def test_what_verify_lacks_is_said_before_anything_runs(project, ran, words, said):
    ran("bandit_breakout.py")
    done = project.caulk("patch", *words)
    assert done.returncode == 2 and said in done.stderr and not list(project.folder.glob(".caulk/patch-*"))


RECURRENT = """
import torch
from pace import paced

cell, critic = torch.nn.LSTMCell(4, 128), torch.nn.Sequential(*(torch.nn.Linear(n, m) for n, m in ((4, 999), (999, 1))))
state, values = None, []
for step in paced(3000, 5):
    state = cell(torch.ones(1, 4), state)
    values.append(critic(torch.ones(4)))
"""


@pytest.mark.slow_when_live
@pytest.mark.frameworks
def test_a_chain_beside_a_list_of_other_graphs_has_its_own_finding_and_edit(project):
    findings = project.judge(RECURRENT)["findings"]
    assert [(found["holder"][:5], found["site"]["line"]) for found in findings] == [("state", 7), ("value", 8)]
    assert added_lines(project.caulk("patch").stdout) == [
        "    state = tuple(part.detach() for part in state)",
        "    values.append(critic(torch.ones(4)).item())",
    ]


HANGING = """
import torch
from pace import paced

cell, head = torch.nn.GRUCell(4, 128), torch.nn.Sequential(torch.nn.Linear(128, 999), torch.nn.Linear(999, 1))
hidden, values = torch.zeros(1, 128), []
for step in paced(3000, 5):
    hidden = cell(torch.ones(1, 4), {})
    values.append(head(hidden).sum())
"""


@pytest.mark.slow_when_live
@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("last", "holders"), [("hidden", ["hidden", "values[*]"]), ("hidden if step % 333 else None", ["values[*]"])]
)
def test_a_chain_that_a_list_hangs_on_is_a_finding_only_if_it_is_never_cut(project, last, holders):
    assert sorted(found["holder"] for found in project.judge(HANGING.format(last))["findings"]) == holders
    assert len(added_lines(project.caulk("patch").stdout)) == len(holders)
