"""`caulk attach`: what it finds in a process that was started plainly, and what it says when it cannot get in."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from attach_tools import ENV_LOOP, attach, in_process, until_holders, wait_until
from isolation import UNSHARE

from caulk.workflows.attach import obstacles

WORKERS = """
    import multiprocessing, time
    import gymnasium

    def work(kept=[]):
        env = gymnasium.make("CartPole-v1")
        while True:
            env.reset(), env.step(0)
            kept.append(bytearray(50_000))
            time.sleep(0.01)

    if __name__ == "__main__":
        multiprocessing.get_context("fork").Process(target=work).start()
        print(flush=True)
        input()
        multiprocessing.get_context("spawn").Process(target=work).start()
        while True:
            time.sleep(0.01)
"""


def test_leak_gets_its_line_holder_and_steps_and_the_attach_ends_by_itself(project):
    loop = ENV_LOOP.format(
        start="import collections; history, replay = [], collections.deque(maxlen=100_000)",
        each="history.append(numpy.ones(2500)); replay.append(bytearray(1000))",
    )
    process = project.start_plainly(loop)
    done = project.caulk("attach", str(process.pid), "--fail-on-leak", "--json")
    report = json.loads(done.stdout)
    leak, buffer = report["findings"]
    assert (done.returncode, report["verdict"], report["ended"], process.poll()) == (3, "growing", "running", None)
    assert (leak["kind"], leak["holder"], leak["may_be_bounded"]) == ("retained", "history[*]", False)
    assert "history.append" in leak["site"]["source"] and leak["bytes_per_step"] == pytest.approx(20_000, rel=0.1)
    assert (buffer["kind"], buffer["capacity"]) == ("filling", 100_000)
    assert report["age_seconds"] > 0 and report["steps"] > 100 and report["episodes"] > 1
    assert "has changed" not in done.stdout
    assert "what holds the most memory now" in done.stderr and "inside 1 of 1 processes" in done.stderr
    assert project.report() == report
    assert project.caulk("report", "--html", "page.html").returncode == 0
    assert "when caulk attached" in (project.folder / "page.html").read_text()


def test_second_attach_counts_steps_on_a_class_made_in_between_and_ctrl_c_ends_it(project):
    start = "table = bytearray(b'x' * 30_000_000)"
    each = "if os.path.exists('swap'): os.unlink('swap'); env = later()"
    source = ENV_LOOP.format(start=start, each=each).replace(
        "print(flush=True)",
        "def later():\n    class Later(gymnasium.Env):\n"
        "        def step(self, action): return 0, 0, False, False, {}\n    return Later()\nprint(flush=True)",
    )
    process = project.start_plainly(source)
    for _ in range(2):
        caulk = project.start("attach", str(process.pid), "--json")
        assert "30 MB  table" in until_holders(caulk)
        caulk.send_signal(signal.SIGINT)
        report = json.loads(caulk.communicate()[0])
        assert (caulk.returncode, process.poll()) == (0, None) and report["steps"] > 0
        (project.folder / "swap").touch()
        wait_until(lambda: not (project.folder / "swap").exists())
    assert report["episodes"] == 0


def test_script_that_was_edited_since_the_start_is_told_of(project):
    process = project.start_plainly(ENV_LOOP.format(start="kept = []", each="kept.append(numpy.ones(2500))"))
    os.utime(project.folder / "train.py", (time.time() + 60,) * 2)
    assert "train.py has changed since" in json.loads(attach(project, process).stdout)["blind_spots"][0]


def test_workers_get_the_probe_whether_they_started_before_or_after(project):
    process = project.start_plainly(WORKERS)
    caulk = project.start("attach", str(process.pid), "--for", "5m", "--out", "run")
    until_holders(caulk)
    print(file=process.stdin, flush=True)
    report = project.wait_for(lambda report: any(len(found["pids"]) == 2 for found in report["findings"]), "run")
    [leak] = [found for found in report["findings"] if len(found["pids"]) == 2]
    assert process.pid not in leak["pids"] and "bytearray(50_000)" in leak["site"]["source"]
    live = project.start("report", "run", "--live")
    caulk.terminate()
    assert "LEAK  retained" in live.communicate()[0]


def reason(done):
    """The one line on why there is no probe. The outside view must follow."""
    [line] = [line for line in done.stderr.splitlines() if "outside only" in line]
    report = json.loads(done.stdout)
    assert done.returncode == 0 and report["peak_bytes"] and not report["python"]
    return line


def test_what_is_not_python_gets_the_outside_view(project):
    process = project.start_command("sleep", "300")
    assert obstacles.NO_PYTHON in reason(attach(project, process))


def test_main_thread_that_does_not_come_back_is_told_and_goes_on_unharmed(project):
    process = project.start_plainly("import os\nprint(flush=True)\nprint([os.read(0, 2) for _ in range(1)])")
    wait_until(lambda: "State:\tS" in open(f"/proc/{process.pid}/status").read())
    assert "has not let caulk in" in reason(attach(project, process))
    assert (process.communicate("go"), process.returncode) == (("[b'go']\n", ""), 0)


def test_python_with_no_probe_built_is_told_what_to_install(project):
    process = project.start_plainly(ENV_LOOP.format(start="", each="pass"))
    line = reason(in_process(project, process, "caulk.native.FOLDER = '.'"))
    assert "it runs Python {}.{}: install caulk for that version".format(*sys.version_info) in line


def test_process_that_may_not_be_traced_gets_the_remedy(project):
    process = project.start_plainly(ENV_LOOP.format(start="import ctypes; ctypes.CDLL(None).prctl(4, 0)", each="pass"))
    imports = "import encodings.idna, locale, shutil, urllib.parse"  # another user may not be able to read them
    as_nobody = f"{imports}; os.chmod('.', 0o777); os.geteuid() or os.setuid(65534)"
    assert "sudo" in reason(in_process(project, process, as_nobody))


@pytest.mark.parametrize("scope, remedy", [(1, "ptrace_scope=0"), (3, "`caulk run`")])
def test_yama_is_named_with_its_remedy(tmp_path, monkeypatch, scope, remedy):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (tmp_path / "scope").write_text(f"{scope}\n")
    line = obstacles.no_permission(1000, tmp_path / "scope")
    assert f"ptrace_scope is {scope}" in line and remedy in line


def test_process_in_a_container_gets_the_remedy(project):
    apart = [*UNSHARE[:3], "--net"]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("no namespace can be made here")
    process = project.start_plainly(ENV_LOOP.format(start="", each="pass"), [*apart, sys.executable])
    assert obstacles.IN_A_CONTAINER in reason(attach(project, process))


def test_process_under_caulk_run_is_left_to_that(project):
    run = project.start("run", project.write(ENV_LOOP.format(start="print(os.getpid())", each="pass")))
    done = project.caulk("attach", run.stdout.readline().strip(), "--for", "1s", "--json", "--out", "attached")
    assert "caulk is inside it already" in reason(done)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs sys.remote_exec")
def test_remote_exec_is_used_unless_it_is_switched_off(project):
    source = ENV_LOOP.format(start="", each="pass")
    no_trap = "import caulk.workflows.attach.entry as entry; entry.Trap = None"
    assert json.loads(in_process(project, project.start_plainly(source), no_trap).stdout)["steps"]
    process = project.start_plainly(source, [sys.executable, "-X", "disable-remote-debug"])
    assert obstacles.FORBIDDEN in reason(attach(project, process))


@pytest.mark.parametrize("word, message", [("train.py", "is not a process id"), ("4194304", "no running process")])
def test_bad_pid_is_refused(project, word, message):
    done = project.caulk("attach", word)
    assert done.returncode == 2 and message in done.stderr and not (project.folder / ".caulk").exists()
