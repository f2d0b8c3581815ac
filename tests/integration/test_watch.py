"""The outside view: `caulk watch`, and programs that have no probe."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from paths import SUPPORT

from caulk.supervisor.proc import split_mappings

LOOP = "import os, sys, time\n{start}\nprint(flush=True)\nfor step in range({steps}):\n    {each}\n    time.sleep(0.01)"


@pytest.fixture
def target(project):
    def start(start="kept = []", each="pass", steps=100_000):
        command = [sys.executable, "-c", LOOP.format(start=start, each=each, steps=steps)]
        project.started.append(subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True))
        project.started[-1].stdout.readline()
        return project.started[-1]

    return start


def watch(project, process, *options, status=0):
    done = project.caulk("watch", str(process.pid), "--json", *options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_growth_has_a_rate_a_forecast_and_no_invented_cause(project, target):
    process = target(each="kept.append(b'x' * (200_000 + step % 2))")
    report = watch(project, process, "--for", "6s", "--limit", "5GB", "--fail-on-leak", status=3)
    [finding] = report["findings"]
    assert (report["verdict"], report["ended"], process.poll()) == ("growing", "running", None)
    assert (finding["kind"], finding["pid"], finding["site"], finding["holder"]) == (
        "unattributed",
        process.pid,
        None,
        None,
    )
    left = (5e9 - report["peak_bytes"]) / finding["bytes_per_second"]
    assert report["forecast"]["seconds_left"] == pytest.approx(left, rel=0.1)
    assert "From inside, caulk would name the line" in report["blind_spots"][0]
    assert project.report() == report
    text = " ".join(project.caulk("report").stdout.split())
    assert "GROWTH unattributed" in text and "LEAK" not in text and f"`caulk attach {process.pid}`" in text
    assert (finding["severity"], finding["may_be_bounded"]) == ("leak", True)


def test_flat_process_is_steady_and_its_end_ends_the_watch(project, target):
    report = watch(project, target("data = b'x' * 50_000_000", steps=800))
    assert (report["verdict"], report["ended"], report["exit_status"], report["findings"]) == (
        "steady",
        "exited",
        None,
        [],
    )


def test_reserved_memory_that_fills_is_no_leak(project, target):
    start = "import mmap; buffer = mmap.mmap(-1, 2 * 10**9, mmap.MAP_PRIVATE)"
    report = watch(project, target(start, "buffer.write(b'x' * 200_000)"), "--for", "6s")
    assert (report["verdict"], report["findings"][0]["kind"]) == ("bounded", "filling")
    assert report["forecast"]["plateau_bytes"] == pytest.approx(2e9, rel=0.05)


def test_descriptors_are_forecast_against_the_targets_own_limit(project, target):
    start = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (900, 900))"
    report = watch(project, target(start, "step % 4 or os.dup(1)"), "--for", "8s")
    [[handles]] = [finding["handles"] for finding in report["findings"]]
    assert (handles["what"], handles["limit"]) == ("descriptors", 900)
    assert handles["seconds_left"] == pytest.approx((900 - handles["count"]) / handles["per_second"])


def test_ctrl_c_ends_the_watch_and_not_the_process(project, target):
    process = target()
    watcher = project.start("watch", str(process.pid))
    assert "watching" in watcher.stderr.readline()
    watcher.send_signal(signal.SIGINT)
    assert "it is still running" in watcher.communicate()[0]
    assert (watcher.returncode, process.poll()) == (0, None)


@pytest.mark.parametrize("word", ["train.py", "-5", "0", "1.5", "", "9" * 30])
def test_what_is_no_pid_is_refused(project, word):
    done = project.caulk("watch", word)
    assert done.returncode == 2 and "is not a process id" in done.stderr


def test_process_that_is_gone_is_refused_and_leaves_no_record(project, target):
    process = target(steps=0)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    for _ in ("a zombie", "reaped"):
        done = project.caulk("watch", str(process.pid))
        assert done.returncode == 2 and "no running process" in done.stderr
        process.wait()
    assert not (project.folder / ".caulk").exists()


def test_process_that_is_not_ours_to_read_is_refused(project, target):
    process = target("import ctypes; ctypes.CDLL(None).prctl(4, 0)")  # no longer dumpable, as a set-uid program is
    as_nobody = "import locale, os, shutil; os.geteuid() or os.setuid(65534)"
    done = project.python(
        "-c", f"import caulk.cli.watch; {as_nobody}; exit(caulk.cli.main(['watch', '{process.pid}']))"
    )
    assert done.returncode == 2 and "is not ours to read" in done.stderr


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
@pytest.mark.parametrize("mode, verdict", [("leak", "growing"), ("heap", "inconclusive"), ("reuse", "steady")])
@pytest.mark.slow
def test_java(project, mode, verdict):
    assert project.execute("javac", "-d", ".", SUPPORT / "java" / "Rollouts.java").returncode == 0
    done = project.caulk("run", "--", "java", "-Xmx512m", "Rollouts", mode)
    report = project.report()
    assert (done.returncode, report["verdict"]) == (0, verdict), done.stderr
    assert [finding["kind"] for finding in report["findings"]] == ["native"] * (mode == "leak")
    assert mode == "reuse" or ("Java heap" == next(iter(report["ledger"]["parts"]))) == (mode == "heap")


def test_mappings_are_split_by_part():
    def mapping(start, end, permissions, name, resident):
        figures = f"Size: 0 kB\nRss: {resident} kB\nAnonymous: {resident * (name[:1] != '/')} kB\nSwap: 0 kB\n"
        return f"{start:x}-{end:x} {permissions} 00000000 00:00 0    {name}\n{figures}"

    arena = 0x7F0004000000
    smaps = [
        mapping(0xE0000000, 0xF0000000, "rw-p", "", 1),
        mapping(0x550000000000, 0x550000100000, "rw-p", "[heap]", 10),
        mapping(arena, arena + 0x100000, "rw-p", "", 100),
        mapping(arena + 0x100000, arena + 0x4000000, "---p", "", 0),
        mapping(0x7F0009001000, 0x7F0009100000, "rw-p", "", 1000),
        mapping(0x7F000A001000, 0x7F000A100000, "rw-s", "/dev/shm/a b (deleted)", 10_000),
        mapping(0x7F000B001000, 0x7F000B100000, "r-xp", "/usr/lib/libjvm.so", 100_000),
    ]
    resident = {part: sizes[0] // 1024 for part, sizes in split_mappings("".join(smaps)).items()}
    assert resident == {"Java heap": 1, "malloc heap": 110, "native mappings": 1000, "shared memory": 10_000}
