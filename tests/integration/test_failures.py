"""An ordinary failure of the system gives one line that says what to do, and does not stop a program that could run."""

import os
import shutil
import subprocess

import pytest
from paths import RELEASED_RECORDS
from project import CAULK

RECORD = str(RELEASED_RECORDS / "format-3")
slow = pytest.mark.slow
COMMANDS = [
    ["report", RECORD],
    ["--help"],
    pytest.param(["report", RECORD, "--live"], marks=slow),
    pytest.param(["compare", RECORD, RECORD], marks=slow),
    pytest.param(["check", __file__, "--json"], marks=slow),
    pytest.param(["watch", str(os.getpid()), "--for", "0.1s", "--out", "{folder}/watched"], marks=slow),
    pytest.param(["env", "CartPole-v1", "--phase", "reset", "--calls", "200"], marks=slow),
]
IN_A_DELETED_FOLDER = "mkdir gone; cd gone; rmdir ../gone; {}"


def in_shell(project, script, *words):
    """`{}` in the script is caulk with those words."""
    words = [word.format(folder=project.folder) for word in words]
    return project.execute("bash", "-c", script.format('"$@"'), "bash", *CAULK, *words)


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
@pytest.mark.parametrize("script, reason", [("{} >/dev/full", "No space left"), ("{} >&-", "stdout is closed")])
def test_output_that_cannot_be_written(project, words, script, reason):
    done = in_shell(project, script, *words)
    lines = done.stderr.splitlines()
    assert done.returncode == 2 and reason in lines[-1] and all(line.startswith("caulk: ") for line in lines)


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
def test_reader_that_has_gone_is_no_error(project, words):
    reading, writing = os.pipe()
    os.close(reading)
    words = [word.format(folder=project.folder) for word in words]
    done = project.caulk(*words, capture_output=False, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 141 and all(line.startswith("caulk: watching") for line in done.stderr.splitlines())


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
@pytest.mark.parametrize("script", [IN_A_DELETED_FOLDER, pytest.param("{} 2>&-", marks=slow)])
def test_command_works_with_no_working_folder_or_no_stderr(project, words, script):
    done = in_shell(project, script, *words)
    assert done.returncode in (0, 125) and done.stdout and "Traceback" not in done.stderr


@pytest.mark.parametrize("script", ["{} 2>/dev/full", "{} 2>&-"])
def test_stderr_that_cannot_be_written_changes_no_status_and_no_output(project, script):
    done = in_shell(project, script, "report", "nowhere")
    assert (done.stdout, done.returncode) == ("", 2)
    done = in_shell(project, script, "run", project.write("print('trained'); exit(5)"))
    assert (done.stdout, done.returncode) == ("trained\n", 5)


@pytest.mark.parametrize(
    "script, reason", [(IN_A_DELETED_FOLDER, "has been deleted"), ("touch .caulk; {}", "it is not a folder")]
)
def test_record_goes_to_the_temporary_folder_if_the_working_one_cannot_take_it(project, script, reason):
    project.environment["TMPDIR"] = str(project.folder)
    project.write("print('trained'); exit(5)")
    done = in_shell(project, script, "run", "{folder}/train.py")
    [folder] = project.folder.glob("caulk-*")
    assert (done.stdout, done.returncode) == ("trained\n", 5)
    assert reason in done.stderr.splitlines()[0] and str(folder) in done.stderr.splitlines()[0]
    assert project.report(str(folder))["ended"] == "exited"


@pytest.mark.parametrize("words", [["run", "--out", "run", "--", "true"], ["bisect", "a", "1", "2", "--", "true"]])
def test_command_that_needs_the_deleted_working_folder_says_so(project, words):
    done = in_shell(project, IN_A_DELETED_FOLDER, *words)
    assert done.returncode == 2 and "has been deleted" in done.stderr and done.stderr.count("\n") == 1


def test_program_that_removes_its_record_keeps_its_status(project):
    process = project.start("run", project.write("print(flush=True); input(); exit(5)"))
    process.stdout.readline()
    shutil.rmtree(project.folder / ".caulk", ignore_errors=True)
    errors = process.communicate("\n")[1]
    assert process.returncode == 5 and "was removed during the run" in errors and errors.count("\n") == 1
