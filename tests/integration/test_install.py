"""Each way to install, into a clean venv outside the checkout. The slow tests need a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from paths import ROOT

import caulk

CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV", "CC")}
LEAK = """
    from pace import paced
    kept = []
    for step in paced():
        kept.append(b"x" * (20_000 + step % 2))
"""
SUITE = """
    import pytest
    kept = []
    @pytest.mark.no_leak
    def test_leaks():
        kept.append(bytearray(200_000))
    @pytest.mark.no_leak
    def test_is_flat():
        bytearray(200_000)
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **{"env": CLEAN} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_venv(folder, python=sys.executable):
    call(python, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, as it would be committed."""
    copy = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    tools = new_venv(tmp_path_factory.mktemp("tools"))
    call(tools / "pip", "install", "build")
    return tools


@pytest.fixture(scope="module")
def sdist(repository, tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    call(tools / "python", "-m", "build", "--sdist", "--outdir", folder, repository)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist, tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(tools / "pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", folder, sdist)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_wheel_has_the_types_the_licences_and_all_of_the_c(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        licences = "".join(archive.read(name).decode() for name in names if re.search(r"info/licenses/.*\w$", name))
    assert {"caulk/py.typed", "caulk/native/_core.pyi", "caulk/boot/site/sitecustomize.py"} <= set(names)
    assert "The caulk authors" in licences and "Leon Sorokin" in licences
    built = {Path(name).name.partition(".")[0] for name in names if name.endswith(".so")}
    assert built == {"_core", "_preload", "_operators", "_c_codec", "_c_plain"}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installation_finds_a_leak_draws_its_page_and_fails_a_leaking_test(project, request, way):
    source = request.getfixturevalue("wheel") if way == "wheel" else request.getfixturevalue("repository")
    venv = new_venv(project.folder / "my énv")
    call(venv / "pip", "install", source if way == "wheel" else f"git+{source.as_uri()}")
    project.environment = CLEAN | {"TMPDIR": str(project.folder)}
    assert project.execute(venv / "python", "-c", "import caulk; print(caulk.__file__)").stdout.startswith(
        str(venv.parent)
    )
    assert project.execute(venv / "caulk", "run", "--fail-on-leak", project.write(LEAK)).returncode == 3
    report = json.loads(project.execute(venv / "caulk", "report", "--json").stdout)
    leak = report["findings"][0]
    assert (leak["holder"], leak["site"]["line"], report["blind_spots"]) == ("kept[*]", 4, [])
    assert project.execute(venv / "caulk", "report", "--html", "report.html").returncode == 0
    page = (project.folder / "report.html").read_text()
    assert "kept" in page and "uPlot" in page
    call(venv / "pip", "install", "pytest")
    done = project.execute(venv / "pytest", "--caulk", project.write(SUITE, "test_mine.py"))
    assert "FAILED test_mine.py::test_leaks" in done.stdout and "1 failed, 1 passed" in done.stdout


@pytest.mark.slow
def test_without_a_compiler_the_error_says_what_to_install(project, sdist):
    venv = new_venv(project.folder / "venv")
    done = project.execute(venv / "pip", "install", "--no-deps", sdist, env=CLEAN | {"PATH": str(venv)})
    assert done.returncode == 1
    assert "caulk needs a C compiler" in done.stderr and "apt install gcc" in done.stderr


def python_without_headers(prefix):
    """This Python, moved to a prefix that has no include folder."""
    original = Path(sysconfig.get_path("stdlib"))
    stdlib = prefix / original.relative_to(sys.base_prefix)
    stdlib.mkdir(parents=True)
    for entry in original.iterdir():
        if entry.name.startswith("_sysconfigdata"):
            (stdlib / entry.name).write_text(entry.read_text().replace(sys.base_prefix, str(prefix)))
        elif entry.name not in ("__pycache__", "site-packages"):
            (stdlib / entry.name).symlink_to(entry)
    for library in original.parent.glob("libpython*"):
        (stdlib.parent / library.name).symlink_to(library)
    (prefix / "bin").mkdir()
    return shutil.copy(os.path.realpath(sys.executable), prefix / "bin")


@pytest.mark.slow
def test_without_python_headers_the_error_says_what_to_install(project, sdist):
    venv = new_venv(project.folder / "venv", python_without_headers(project.folder / "python"))
    done = project.execute(venv / "pip", "install", "--no-deps", sdist, env=CLEAN)
    assert done.returncode == 1
    assert f"apt install python{sysconfig.get_python_version()}-dev" in done.stderr


def test_make_wheels_fetches_every_dependency():
    dependencies = re.search(r"(?ms)^dependencies = \[(.*?)^]", (ROOT / "pyproject.toml").read_text())[1]
    names = set(re.findall(r'"([\w-]+)', dependencies))
    assert "psutil" in names and names <= set(call("make", "--dry-run", "wheels", cwd=ROOT).split())


def test_the_version_is_the_same_everywhere():
    assert f'\nversion = "{caulk.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
    assert re.search(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1] == caulk.__version__
