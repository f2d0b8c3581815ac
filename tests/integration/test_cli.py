import sqlite3

import pytest

LEAK = "from pace import paced\nkept = []\nfor step in paced(): kept.append(b'x' * (5000 + step % 2))"
HEALTHY = "from pace import paced\nreturns = []\nfor step in paced(): returns.append(step / 2)"
FOR_EVER = """
    import time, caulk
    try:
        while True:
            caulk.step()
            time.sleep(0.002)
    except KeyboardInterrupt:
        print("saved")
        raise
"""


@pytest.mark.parametrize(
    "arguments, advice",
    [
        ([], "--help"),
        (["train.py"], "`caulk run train.py`"),
        (["reprot"], "try `caulk report`"),
        (["--verbose", "run", "train.py"], "the command comes before '--verbose'"),
        (["run"], "name what to run"),
        (["run", "missing.py"], "check the path"),
        (["run", "-m", "missing.module"], "no module"),
        (["run", "--", "missing-command"], "PATH"),
        (["run", "sh", "-c", "true"], "caulk run -- sh"),
        (["run", "--limit", "lots", "train.py"], "like 16GB"),
        (["run", "--limit", "16", "train.py"], "like 16GB"),
        (["run", "--for", "soon", "train.py"], "like 90s"),
        (["run", "--steps=0", "train.py"], "like 5000"),
        (["run", "--out=", "train.py"], "name a folder"),
        (["run", "--fail", "train.py"], "caulk run --help"),
        (["run", "train.ipynb"], "caulk.monitor()"),
        (["env"], "required: ENV_ID;"),
        (["run", "--out", "train.py", "train.py"], "another --out"),
        (["run", "--out", "/proc/caulk", "train.py"], "another --out"),
        (["report"], "caulk run"),
        (["report", "."], "holds no caulk record"),
        (["report", "no\x1b[2Jwhere"], "does not exist"),
        (["report", "train.py"], "not a readable caulk record"),
        (["patch", "train.py"], "record it first, with `caulk run`"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_runs(project, arguments, advice):
    project.write("print('ran')"), project.write("{}", "train.ipynb")
    done = project.caulk(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert advice in done.stderr and done.stderr.count("\n") == 1 and "\x1b" not in done.stderr
    assert not (project.folder / ".caulk").exists()


def test_record_is_never_overwritten(project):
    project.caulk("run", "--out", "run", project.write("print('ran')"))
    [record] = (project.folder / "run").iterdir()
    before = record.read_bytes()
    again = project.caulk("run", "--out", "run", "train.py")
    assert (again.returncode, again.stdout) == (2, "") and "never overwritten" in again.stderr
    assert record.read_bytes() == before


def test_record_from_a_newer_caulk_says_to_upgrade(project):
    project.caulk("run", "--out", "run", project.write("pass"))
    sqlite3.connect(next((project.folder / "run").iterdir())).execute("PRAGMA user_version = 99")
    done = project.caulk("report", "run")
    assert done.returncode == 2 and "upgrade caulk" in done.stderr


def test_report_takes_the_newest_run_and_repeats_its_verdict(project):
    project.judge("import caulk; caulk.step(1)")
    assert project.judge("import caulk; caulk.step(2)")["steps"] == 2
    assert project.caulk("report").stdout == project.done.stderr.removeprefix("\n")


def test_short_run_is_inconclusive_and_says_how_much_longer(project):
    report = project.judge("kept = [bytes(9999) for _ in range(999)]")
    assert report["verdict"] == "inconclusive" and report["seconds_needed"] > 0
    assert "longer" in project.done.stderr
    assert report["steps"] is report["ledger"]["growth_bytes"] is None


@pytest.mark.parametrize(
    "source, status", [(LEAK, 3), (HEALTHY, 0), ("pass", 125), ("exit(9)", 9), ("bytes(2**60)", 3)]
)
def test_fail_on_leak(project, source, status):
    assert project.caulk("run", "--fail-on-leak", project.write(source)).returncode == status


def test_program_that_fails_at_once_is_not_told_to_run_longer(project):
    done = project.caulk("run", project.write("import no_such_module"))
    assert done.returncode == 1 and "fix that first" in done.stderr and project.report()["seconds_needed"] is None


@pytest.mark.parametrize("option, field, least", [(["--for", "2s"], "seconds", 2), (["--steps", "500"], "steps", 500)])
def test_budget_interrupts_as_ctrl_c_would(project, option, field, least):
    assert project.judge(FOR_EVER, *option)[field] >= least
    assert project.done.stdout == "saved\n" and "as asked" in project.done.stderr


def test_accepted_fingerprint_is_a_note_even_after_lines_move(project):
    fingerprint = project.only_leak(LEAK)["fingerprint"]
    project.write(f'[tool.caulk]\nignore = ["{fingerprint}"]', "pyproject.toml")
    report = project.judge("import os\n\n" + LEAK, "--fail-on-leak")
    assert [(finding["fingerprint"], finding["severity"]) for finding in report["findings"]] == [(fingerprint, "note")]
    assert report["forecast"]["seconds_left"] > 0 and "accepted" in project.done.stderr


@pytest.mark.parametrize("settings", ['[tool.caulk]\nignore = "abc"', "[tool.caulk]\nignor = []", "[tool.caulk\n"])
def test_bad_settings_are_refused_before_the_run(project, settings):
    project.write(settings, "pyproject.toml")
    done = project.caulk("run", project.write("print('ran')"))
    assert (done.returncode, done.stdout) == (2, "") and "pyproject.toml" in done.stderr


def test_names_from_the_program_cannot_steer_the_terminal(project):
    """A variable with such a name is left out of the record. A file's name and a comment are kept, and escaped."""
    source = """
        from pace import paced
        globals()["kept\\x1b[2J\\n"] = []
        for step in paced():
            globals()["kept\\x1b[2J\\n"].append(b"x" * (5000 + step % 2))  # \x1b[31m
    """
    done = project.caulk("run", project.write(source, "train\x1b[2J\n.py"))
    [leak] = project.report()["findings"]
    assert (leak["severity"], leak["holder"], leak["site"]["file"]) == ("leak", "<name 1>[*]", "train\x1b[2J\n.py")
    assert "\x1b" not in done.stderr and "train\\x1b[2J\\n.py" in done.stderr and "# \\x1b[31m" in done.stderr
