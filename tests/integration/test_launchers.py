"""torchrun for real, Slurm by its variables and signals, and the merge of several records."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import sys
import time
from pathlib import Path

import pytest
from project import Project

import caulk
from caulk.record import downsample, store
from caulk.record.mirror import Mirror, Original
from caulk.record.run import Header, Reading
from caulk.record.writer import Writer
from caulk.supervisor.launchers import rank_in, task_of

RANKS = """
    import torch, torch.distributed as dist
    from pace import paced
    dist.init_process_group("gloo")
    kept = []
    for step in paced(1000, 5):
        gradient = torch.ones(5000)
        dist.all_reduce(gradient)
        if dist.get_rank() == 1:
            kept.append(gradient)
    dist.destroy_process_group()
"""
TASK = """
    import os, signal, sys
    from pace import paced
    signal.signal(signal.SIGTERM, lambda *_: (print("checkpoint", flush=True), sys.exit(0)))
    kept, size = [], [10_000, 10_000, 50_000, 0][int(os.environ["SLURM_PROCID"])]
    for step in paced(10**6, 2500):
        if size:
            kept.append(b"x" * (size + step % 2))
        if step == 1800:
            print("ready", flush=True)
"""


@pytest.mark.frameworks
def test_torchrun_names_the_rank_that_leaks(project):
    project.environment["GLOO_SOCKET_IFNAME"] = "lo"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    done = project.caulk("run", "--", *launcher, project.write(RANKS))
    assert done.returncode == 0, done.stderr
    [leak] = [finding for finding in project.report()["findings"] if finding["severity"] == "leak"]
    assert (leak["rank"], leak["holder"], leak["site"]["line"], leak["spared"]) == (1, "kept[*]", 6, 1)
    assert f"rank 1 (pid {leak['pid']}) on {leak['host']}, and not in the other one" in done.stderr


def slurm(task, job="77"):
    numbers = {"PROCID": task, "STEP_NUM_TASKS": 4, "JOB_ID": job, "STEP_ID": 0, "MEM_PER_NODE": 2000}
    return {f"SLURM_{name}": str(value) for name, value in numbers.items()}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Four tasks on one node, which the scheduler then ends as it does at the time limit."""
    project, tasks = Project(tmp_path_factory.mktemp("slurm")), []
    plain, script = project.environment, project.write(TASK)
    try:
        for task in range(4):
            project.environment = plain | slurm(task)
            tasks.append(project.start("run", "--out", "shared", script))
        assert all(task.stdout.readline() == "ready\n" for task in tasks)
    finally:
        for task in tasks:
            os.killpg(task.pid, signal.SIGTERM)
    project.environment, project.outputs = plain, [(*task.communicate(), task.returncode) for task in tasks]
    return project


def test_each_task_gets_one_sigterm_and_prints_one_line(job):
    for task, (output, errors, status) in enumerate(job.outputs):
        assert (output, status) == ("checkpoint\n", 0)
        assert errors.splitlines()[-1].startswith(f"caulk: task {task} on ") and "\n\n" not in errors


def test_one_finding_has_the_count_the_spread_and_the_odd_one_out(job):
    report = job.report("shared")
    [leak] = [finding for finding in report["findings"] if finding["severity"] == "leak"]
    assert (sorted(worker["rank"] for worker in leak["workers"]), leak["spared"]) == ([0, 1, 2], 1)
    assert [worker["rank"] for worker in leak["odd"]] == [2]
    assert leak["spread"]["most"] == pytest.approx(5 * leak["spread"]["median"], rel=0.2)
    assert leak["bytes_per_step"] == pytest.approx(70_000 / 4, rel=0.15)
    text = " ".join(job.caulk("report", "shared").stdout.split())
    assert "3 of 4 workers" in text and "Odd one out: rank 2" in text and "Not in rank 3" in text


def test_tasks_on_one_node_share_its_limit(job):
    report = job.report("shared")
    forecast, rate = report["forecast"], report["findings"][0]["bytes_per_second"]
    assert (forecast["limit_source"], forecast["limit_bytes"]) == ("Slurm", 2000 * 2**20)
    assert forecast["seconds_left"] == pytest.approx((2000 * 2**20 - report["peak_bytes"]) / rate, rel=0.1)


def test_another_job_is_refused_the_folder_and_a_requeued_one_gets_its_own(job):
    script = job.write("pass", "empty.py")
    for variables in (slurm(9, job="78"), slurm(0), {}):
        done = job.caulk("run", "--out", "shared", script, env=job.environment | variables)
        assert done.returncode == 2 and "already holds a record" in done.stderr
    again = job.environment | slurm(0) | {"SLURM_RESTART_COUNT": "1"}
    assert job.caulk("run", "--out", "shared", script, env=again).returncode == 0
    assert len(store.find_all(job.folder / "shared")) == 4 and store.find_all(job.folder / "shared" / "restart-1")


def test_tasks_with_no_out_share_a_folder_that_is_the_newest(project):
    project.caulk("run", project.write("pass"))
    time.sleep(1)
    for task in (0, 1):
        project.caulk("run", "train.py", env=project.environment | slurm(task))
    assert project.report()["nodes"][0]["processes"] == 2


def on_hosts(job, folder, **headers):
    """The job's records, as if each task had had a machine to itself, with a clock that is hours off."""
    folder.mkdir()
    for task, file in enumerate(store.find_all(job.folder / "shared")):
        with contextlib.closing(sqlite3.connect(shutil.copy(file, folder / f"record-n{task}.sqlite"))) as db, db:
            header = json.loads(db.execute("SELECT json FROM header").fetchone()[0])
            header |= {name: header[name] + (task - 2) * 7200 for name in ("started", "heartbeat")}
            db.execute("DELETE FROM conclusion")
            db.execute("UPDATE header SET json = ?", [json.dumps(header | {"host": f"n{task}"} | headers)])
    return str(folder)


def test_the_conclusions_that_tasks_leave_are_what_a_diagnosis_gives(job, tmp_path):
    shutil.copytree(job.folder / "shared", tmp_path / "run")
    for file in store.find_all(tmp_path / "run"):
        with contextlib.closing(sqlite3.connect(file)) as db, db:
            assert db.execute("UPDATE conclusion SET json = '{\"verdict\": 3}'").rowcount == 1
    report = job.report("shared")
    assert job.report(str(tmp_path / "run")) == report
    Path(tmp_path, "pyproject.toml").write_text(f"tool.caulk.ignore = ['{report['findings'][0]['fingerprint']}']")
    assert (
        json.loads(job.caulk("report", str(job.folder / "shared"), "--json", cwd=tmp_path).stdout)["verdict"]
        == "steady"
    )


def test_a_conclusion_is_reused_only_by_the_code_that_made_it(job, tmp_path):
    def steps_after(statement):
        for file in store.find_all(tmp_path / "run"):
            with contextlib.closing(sqlite3.connect(file)) as db, db:
                assert db.execute(statement).rowcount == 1
        return job.report(str(tmp_path / "run"))["steps"]

    shutil.copytree(job.folder / "shared", tmp_path / "run")
    honest = job.report("shared")["steps"]
    assert steps_after("UPDATE conclusion SET json = json_set(json, '$.verdict.steps', 1)") == 4 != honest
    assert steps_after("UPDATE conclusion SET basis = replace(basis, 'code:', 'code:0')") == honest
    assert steps_after(f"UPDATE conclusion SET basis = '{caulk.__version__}'") == honest


def test_the_page_has_every_node_and_redaction_hides_their_names(job, tmp_path):
    run = on_hosts(job, tmp_path / "run")
    pages = []
    for options in ([], ["--redact"]):
        assert job.caulk("report", run, "--html", str(tmp_path / "page.html"), *options).returncode == 0
        pages.append((tmp_path / "page.html").read_text())
    assert all(f"<td>n{task}</td>" in pages[0] for task in range(4)) and "Odd one out: rank 2" in pages[1]
    assert not re.search(r"\bn[0-3]\b", pages[1].partition("<body>")[2].rpartition("<script>")[0])


def test_the_forecast_is_for_the_node_that_fills_first_whatever_the_clocks_say(job, tmp_path):
    report = job.report(on_hosts(job, tmp_path / "run", ended="running"))
    assert (report["ended"], report["forecast"]["node"]) == ("running", "n2")
    left = {node["name"]: node["forecast"]["seconds_left"] for node in report["nodes"]}
    assert left["n3"] is None and left["n0"] > 4 * left["n2"] == 4 * report["forecast"]["seconds_left"]


def test_a_silent_node_is_named_and_a_damaged_record_takes_no_other_with_it(job, tmp_path):
    run = on_hosts(job, tmp_path / "run", ended="running")
    os.utime(Path(run, "record-n2.sqlite"), (time.time() - 300,) * 2)
    Path(run, "record-n3.sqlite").write_bytes(b"SQLite format 3\0" + bytes(5000))
    report = job.report(run)
    assert [node["ended"] for node in report["nodes"]] == ["running", "running", "lost"]
    assert report["findings"][0]["host"] == "n2" != report["forecast"]["node"]
    assert "record-n3.sqlite" in report["blind_spots"][0] and "Went silent: n2 after" in job.caulk("report", run).stdout


def test_a_large_running_job_is_read_from_earlier_conclusions_and_says_so(job, tmp_path):
    (tmp_path / "run").mkdir()
    for number in range(6):
        file = shutil.copy(store.find_all(job.folder / "shared")[0], tmp_path / "run" / f"record-{number}.sqlite")
        with contextlib.closing(sqlite3.connect(file)) as db, db:
            db.execute("UPDATE header SET json = json_set(json, '$.ended', 'running', '$.host', ?)", [f"n{number}"])
            db.execute(
                "UPDATE conclusion SET json = json_set(json, '$.verdict.ended', 'running', '$.verdict.seconds', 1)"
            )
    report = job.report(str(tmp_path / "run"))
    assert (report["verdict"], report["ended"]) == ("growing", "running") and "of 4 records" in report["blind_spots"][0]


def reading(moment):
    return Reading(moment, 1, 2, "x" * 2000, 1, 0, 0, 0, 0, {})


def test_a_record_needs_no_locks_and_is_read_as_it_was_at_its_last_commit(tmp_path):
    header = Header("train.py", "/", "host", 0, 0, "", "0")
    writer = Writer(tmp_path, header)
    with contextlib.closing(sqlite3.connect(writer.path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        writer.add_reading(reading(0))
        writer.commit(header, [])
        size = writer.path.stat().st_size
        for moment in range(1, 3000):  # more than SQLite keeps in memory, so the file itself is changed
            writer.add_reading(reading(moment))
        assert writer.path.stat().st_size > size and len(store.read(writer.path).readings) == 1
        writer.commit(header, [])
        assert store.read(writer.path).readings[-1].time == 2999


def test_a_mirror_follows_new_changed_and_thinned_rows(tmp_path):
    header = Header("train.py", "/", "host", 0, 0, "", "0")
    writer = Writer(tmp_path, header)
    original, mirror = Original(writer.path), Mirror(tmp_path / "copy")
    for start in range(0, downsample.MOST_READINGS + 20, downsample.MOST_READINGS // 2 + 10):
        for moment in range(start, start + downsample.MOST_READINGS // 2 + 10):
            writer.add_reading(reading(moment))
        header.seconds = start
        writer.commit(header, [])
        mirror.apply(original.changes(everything=False), everything=False)
        assert store.read(mirror.path) == store.read(writer.path)
    assert not any(rows for pair in original.changes(everything=False).values() for rows in pair)
    mirror.close("lost")
    assert store.read_header(mirror.path).ended == "lost"


def test_what_the_launchers_variables_mean():
    inside = slurm(2) | {"RANK": "17", "WORLD_SIZE": "32"}
    assert [rank_in(variables, "python\0train.py\0") for variables in (inside, slurm(2), {"RANK": "1"})] == [
        17,
        2,
        None,
    ]
    assert rank_in(slurm(2), "python\0/env/bin/torchrun\0train.py\0") is None
    assert task_of({}, ["torchrun", "--nnodes", "2", "--node_rank=1", "train.py"]) == ("task 1", "", 0)
    assert task_of(slurm(0) | {"SLURM_STEP_NUM_TASKS": "1"}, ["python"]) is None
