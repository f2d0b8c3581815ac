"""caulk bisect, with real pip and uv on a folder of wheels."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import manual
import psutil
import pytest
from paths import ROOT

from caulk.errors import UsageError
from caulk.workflows.scratch import Original

HEALTHY = "def step(number):\n    pass\n"
LEAKS = "import envhelp\nseen = []\ndef step(number):\n    seen.append(b'x' * (20_000 + number % 2))\n"
TRAIN = """
    import sys, envlib
    from pace import paced
    for file in ("checkpoint.txt", "linked/checkpoint.txt", sys.argv[1].partition("=")[2]):
        open(file, "w").write("overwritten")
    for step in paced(10**6, 1500):
        envlib.step(step)
"""


def wheel(folder, name, version, source, needs=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        info = f"{name}-{version}.dist-info"
        archive.writestr(f"{name}.py", source)
        archive.writestr(f"{info}/METADATA", metadata + f"Requires-Dist: {needs}\n" * bool(needs))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", f"{name}.py,,\n")


@pytest.fixture
def published(project, tmp_path_factory):
    index, project.elsewhere, project.temporary = (tmp_path_factory.mktemp(name) for name in ("index", "far", "tmp"))
    wheel(index, "envhelp", "1.0", "")
    wheel(index, "envlib", "1.0", HEALTHY)
    wheel(index, "envlib", "1.1", HEALTHY, needs="no-such-package")
    wheel(index, "envlib", "1.2", "raise ImportError('a broken release')")
    wheel(index, "envlib", "1.9", HEALTHY)
    wheel(index, "envlib", "1.10rc1", LEAKS)
    wheel(index, "envlib", "1.10", LEAKS, needs="envhelp")
    (project.folder / "linked").symlink_to(project.elsewhere)
    for file in ("checkpoint.txt", "linked/checkpoint.txt", "named.txt"):
        project.write("precious", file)
    (index / "uv.toml").write_text(f'no-index = true\nfind-links = ["{index}"]\n')
    project.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index), "UV_CONFIG_FILE": str(index / "uv.toml")}
    project.environment["TMPDIR"] = str(project.temporary)
    project.words = [project.write(TRAIN), f"--save={project.folder / 'named.txt'}"]
    return project


def check_the_search(project, python, installer):
    done = project.caulk("bisect", "envlib", "1.0", "1.10", "--for", "4s", "--json", "--", python, *project.words)
    assert done.returncode == 0 and f"through {installer}" in done.stderr, done.stderr
    result = json.loads(done.stdout)
    manual.check_json("caulk bisect", [result])
    assert (result["change"], result["release"], result["release_before"]) == ("worse", "1.10", "1.9")
    skipped = {trial["version"]: trial["skipped"] for trial in result["trials"] if trial["skipped"]}
    assert list(skipped) == ["1.1", "1.2"] and "does not install" in skipped["1.1"]
    assert skipped["1.2"] == "it does not run (ImportError: a broken release)"
    assert [entry["name"] for entry in result["comparison"]["differences"]] == ["envhelp", "envlib"]
    assert project.report(result["trials"][-1]["run"])["findings"][0]["holder"] == "envlib.seen[*]"
    for file in ("checkpoint.txt", "linked/checkpoint.txt", "named.txt"):
        assert (project.folder / file).read_text() == "precious"
    assert project.execute(python, "-c", "import envlib").returncode == 1
    assert not list(project.temporary.glob("caulk-*"))


def test_it_finds_the_release_skips_broken_ones_and_touches_nothing(published):
    check_the_search(published, sys.executable, "pip")


def test_the_line_in_a_verdict_finds_the_release_that_mends_the_library(published):
    index = Path(published.environment["PIP_FIND_LINKS"])
    wheel(index, "envlib", "2.0", HEALTHY)
    wheel(index, "envlib", "2.1rc1", LEAKS)
    installed = published.elsewhere / "site-packages"
    published.python("-m", "pip", "install", "--target", installed, "envlib==1.10")
    published.environment["PYTHONPATH"] = str(installed)
    published.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    leak = published.only_leak("import envlib\nfrom pace import paced\nfor step in paced():\n    envlib.step(step)")
    [line] = re.findall("`caulk (bisect .*?)`", leak["fix"])
    done = published.caulk(*shlex.split(line.replace(" -- ", " --json -- ")))
    result = json.loads(done.stdout)
    assert (result["change"], result["release"], result["release_before"]) == ("better", "2.0", "1.10"), done.stderr


@pytest.mark.slow
def test_it_uses_uv_in_an_environment_with_no_pip(published):
    published.environment["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    if not shutil.which("uv", path=published.environment["PATH"]):
        pytest.skip("needs uv")
    published.python("-m", "venv", "--without-pip", ".venv")
    check_the_search(published, ".venv/bin/python", "uv")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_search_leaves_no_trial_behind(published, number):
    published.write(f"import time; print(file=open('{published.elsewhere}/pipe', 'w'), flush=True); time.sleep(200)")
    os.mkfifo(published.elsewhere / "pipe")
    process = published.start("bisect", "envlib", "1.0", "1.10", "--", "train.py")
    with open(published.elsewhere / "pipe") as pipe:
        pipe.readline()
    trial = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert process.wait() == 128 + number
    assert all(alive.status() == psutil.STATUS_ZOMBIE for alive in psutil.wait_procs(trial, timeout=20)[1])
    assert not list(published.temporary.glob("caulk-*"))


@pytest.mark.slow
@pytest.mark.frameworks
def test_the_release_of_gymnasium_that_cured_record_video(project):
    """It downloads from the package index."""
    project.python("-m", "venv", ".venv")
    installed = project.execute(".venv/bin/pip", "install", "gymnasium==1.4.0", "moviepy==2.2.1", "pygame")
    assert installed.returncode == 0, installed.stderr
    shutil.copy(ROOT / "examples" / "record_video.py", project.folder)
    done = project.caulk("bisect", "gymnasium", "1.4.0", "1.1.1", "--json", "--", ".venv/bin/python", "record_video.py")
    result = json.loads(done.stdout)
    assert (result["change"], result["release"], result["release_before"]) == ("better", "1.2.0", "1.1.1")
    [leak] = [
        finding for finding in project.report(result["trials"][0]["run"])["findings"] if finding["severity"] == "leak"
    ]
    assert leak["kind"] == "cycle" and "ImageSequenceClip" in leak["holder"] and "moviepy" in leak["fix"]
    compared = project.caulk("compare", result["trials"][-1]["run"], result["trials"][0]["run"])
    assert compared.returncode == 3 and "gymnasium  1.4.0 -> 1.1.1" in compared.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("envlib 1.0 1.10", "after `--`"),
        ("envlib 1.0 1.10 -- missing.py", "no script 'missing.py'"),
        ("envlib==1.0 1.0 1.10 -- train.py", "not a package's name"),
        ("envlib old 1.10 -- train.py", "'old' is not a version"),
        ("envlib 1.0 1.0.0 -- train.py", "name two that differ"),
        ("envlib 1.0 1.3 -- train.py", "has no envlib 1.3 for this Python; between the two it has 1.0, 1.1, 1.2"),
        ("envlib latest 1.10 -- train.py", "no envlib newer than 1.10 for this Python: in place of `latest`, name an"),
        ("envlib latest latest -- train.py", "name two that differ"),
        ("envlob 1.0 1.10 -- train.py", "no releases of envlob"),
    ],
)
def test_bad_input_is_refused_before_any_trial(published, words, message):
    done = published.caulk("bisect", *words.split())
    assert done.returncode == 2 and message in done.stderr
    assert not (published.folder / ".caulk").exists()


def test_the_copy_has_a_limit_and_leaves_out_environments_and_loops(project, tmp_path_factory):
    for name in ("data/big.bin", "env/lib/big.bin", ".git/big.bin"):
        project.write("x" * 2_000_000, name)
    project.write("", "env/pyvenv.cfg")
    (project.folder / "data" / "loop").symlink_to(project.folder)
    (project.folder / "dangling").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"2 MB is over the limit of 1 MB.*data \(2 MB\)"):
        Original(project.folder, 10**6, [])
    copy = tmp_path_factory.mktemp("copy") / "work"
    Original(project.folder, 10**6, ["*.bin"]).copy_to(copy)
    assert sorted(str(path.relative_to(copy)) for path in copy.rglob("*")) == ["data", "pace.py"]
