"""caulk compare."""

import dataclasses
import json
import shutil

import pytest
from paths import RELEASED_RECORDS
from project import CAULK, Project

from caulk.diagnosis.compare import compare
from caulk.diagnosis.verdict import Forecast
from caulk.workflows.runs.merge import diagnose_run

TRAIN = """
import envlib
from pace import paced
for step in paced():
    envlib.step(step)
"""
LIBRARY = "seen = []\ndef step(number):\n    seen.append(b'x' * ({size} + number % 2))\n    {also}"


def install(folder, name, version, source=""):
    (folder / f"{name}-{version}.dist-info").mkdir(parents=True)
    (folder / f"{name}.py").write_text(source)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`old` is healthy. `new` and `moved` leak in a later release of a library, and the second has more lines."""
    project = Project(tmp_path_factory.mktemp("compare"))
    leaks = LIBRARY.format(size=20_000, also="")
    for name, version, source, settings in (
        ("old", "1.0", LIBRARY.format(size=20_000, also="seen.clear()"), {}),
        ("new", "2.0", leaks, {"MALLOC_ARENA_MAX": "2", "SECRET_TOKEN": "hunter2"}),
        ("moved", "2.0", f"\n\n{leaks}", {"MALLOC_ARENA_MAX": "2"}),
    ):
        site = project.folder / f"{name}-env" / "site-packages"
        install(site, "envlib", version, source)
        install(site, "Never_Imported", version)
        environment = project.environment | settings
        environment["PYTHONPATH"] = f"{site}:{environment.get('PYTHONPATH', '')}"
        script = project.write("# a comment\n" * (name == "moved") + TRAIN.lstrip())
        assert project.caulk("run", "--out", name, script, env=environment).returncode == 0
    return project


def compared(runs, before, after):
    done = runs.caulk("compare", before, after, "--json")
    return done.returncode, json.loads(done.stdout)


def test_a_new_leak_is_worse_and_comes_with_what_differs(runs):
    status, result = compared(runs, "old", "new")
    assert (status, result["result"]) == (3, "worse")
    assert [finding["holder"] for finding in result["findings"]["new"]] == ["envlib.seen[*]"]
    assert (result["a"]["leak_bytes_per_step"], result["b"]["leak_bytes_per_step"]) == (0, pytest.approx(20_000, 0.1))
    assert [tuple(difference.values()) for difference in result["differences"]] == [
        ("package", "envlib", "1.0", "2.0", True),
        ("package", "never-imported", "1.0", "2.0", False),
        ("setting", "MALLOC_ARENA_MAX", None, "2", True),
    ]
    text = runs.caulk("compare", "old", "new").stdout
    assert text.startswith("B is worse. It has a new leak (retained).")
    assert "envlib            1.0 -> 2.0" in text and "1 package that neither run imported" in text
    assert all(row in text for row in ("Growth per step", "Peak", "Steps per second"))
    assert b"hunter2" not in next((runs.folder / "new").iterdir()).read_bytes()


def test_a_leak_that_is_gone_is_better(runs):
    status, result = compared(runs, "new", "old")
    assert (status, result["result"], len(result["findings"]["gone"])) == (0, "better", 1)


def test_the_same_leak_on_moved_lines_is_no_change(runs):
    status, result = compared(runs, "new", "moved")
    assert (status, result["result"], result["differences"]) == (0, "same", [])
    [pair] = result["findings"]["same"]
    assert (pair["a"]["site"]["line"], pair["b"]["site"]["line"]) == (4, 5)


def test_a_record_from_before_packages_were_kept_is_compared_without_them(runs):
    done = runs.caulk("compare", str(RELEASED_RECORDS / "format-1"), "old")
    assert "The packages of A were not recorded" in done.stdout and "gone  leak  retained" in done.stdout


def test_a_run_too_short_to_judge_settles_nothing(runs):
    runs.caulk("run", "--out", "short", runs.write("pass", "short.py"))
    for pair in (("short", "new"), ("new", "short")):
        status, result = compared(runs, *pair)
        assert (status, result["result"]) == (125, "inconclusive")


@pytest.mark.parametrize(("run", "words"), [("nowhere", "does not exist"), ("pace.py", "not a"), ("", "is empty")])
def test_what_is_no_record_is_refused(runs, run, words):
    done = runs.caulk("compare", "old", run)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def changed(verdict, **fields):
    return dataclasses.replace(verdict, findings=(dataclasses.replace(verdict.findings[0], **fields),))


def test_what_counts_as_a_change(runs):
    healthy, leaking = (diagnose_run(runs.folder / name, frozenset()) for name in ("old", "new"))
    rate, replace = leaking.findings[0].bytes_per_step, dataclasses.replace
    large = replace(healthy, peak_bytes=10**9, usual_bytes=10**9)
    filling = replace(healthy, verdict="bounded", forecast=Forecast(plateau_bytes=4 * 10**9))
    collected = changed(leaking, kind="cycle", graded_by_rate=False, accumulates=False)
    for before, after, expected in (
        (collected, changed(leaking, kind="cycle"), "worse"),
        (leaking, changed(leaking, bytes_per_step=1.3 * rate), "same"),
        (leaking, changed(leaking, bytes_per_step=2 * rate), "worse"),
        (leaking, changed(leaking, bytes_per_step=rate / 2), "better"),
        (leaking, changed(leaking, fingerprint="renamed"), "same"),
        (leaking, changed(leaking, severity="note", governed=True), "better"),
        (leaking, replace(leaking, steps=9 * leaking.steps, peak_bytes=9 * leaking.peak_bytes), "same"),
        (healthy, replace(healthy, steps_per_second=1), "same"),
        (healthy, replace(healthy, findings=changed(leaking, severity="note").findings), "same"),
        (large, replace(large, peak_bytes=14 * 10**8, usual_bytes=11 * 10**8), "same"),
        (large, replace(large, peak_bytes=13 * 10**8, usual_bytes=13 * 10**8), "worse"),
        (healthy, replace(healthy, peak_bytes=5 * healthy.peak_bytes), "same"),
        (large, replace(large, peak_bytes=15 * 10**8), "worse"),
        (filling, replace(filling, peak_bytes=2 * 10**9), "same"),
        (filling, replace(filling, forecast=Forecast(plateau_bytes=8 * 10**9)), "worse"),
        (leaking, filling, "better"),
        (leaking, replace(healthy, status=1), "inconclusive"),
        (leaking, replace(healthy, status=-2), "better"),
        (leaking, changed(leaking, bytes_per_step=rate / 2, spared=leaking.findings[0].workers), "same"),
        (leaking, replace(leaking, ended="out-of-memory"), "worse"),
    ):
        assert compare(before, after).result == expected, after


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_bisect_finds_the_commit_that_leaks(project):
    def git(*words):
        return project.execute("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words)

    git("init")
    for number in range(6):
        source = LIBRARY.format(size=20_000, also="seen.clear()" * (number < 4))
        project.write(f"{source}\n{'#' * number}", "envlib.py")
        git("add", "envlib.py", "pace.py", project.write(TRAIN))
        git("commit", "-m", f"Change {number}")
    git("bisect", "start", "HEAD", "HEAD~5")
    done = git("bisect", "run", *CAULK, "run", "--fail-on-leak", "train.py")
    assert done.returncode == 0 and "Change 4" in done.stdout.partition("is the first bad commit")[2]
