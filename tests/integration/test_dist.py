"""What `make dist` has built, installed as a user would install it. `make test-dist` runs these."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from paths import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.dist]

TOOLS = ROOT / ".venv-dist" / "bin"
PYTHONS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "caulk-dist")  # tools/dist.py made them
VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
INHERITED = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CC")
LEAKS = """
    import ctypes, sys
    from pace import paced
    libc, kept = ctypes.CDLL(None), []
    libc.malloc.restype = ctypes.c_void_p
    for step in paced():
        kept.append(b"x" * (20_000 + step % 2))
        ctypes.memset(libc.malloc(30_000), 1, 30_000)
    print(sys.prefix)
"""
FOREVER = """
    import time
    kept = []
    print("ready", flush=True)
    while True:
        kept.append(b"x" * (20_000 + len(kept) % 2))
        info = {"rewards": [(0.5 * len(kept), str(len(kept)))]}  # an attach comes in as such objects are freed
        time.sleep(0.002)
"""


def call(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in INHERITED}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python_of(version):
    return PYTHONS / f"python{version}" / "bin" / "python"


def wheel_for(version):
    (wheel,) = (ROOT / "dist").glob(f"*-cp{version.replace('.', '')}-*.whl")
    return wheel


def activate(project, version, *options):
    """Makes a clean environment. Its own programs are then the only ones on PATH, so there is no compiler."""
    folder = project.folder.parent / f"{project.folder.name}-venv"
    call(python_of(version), "-m", "venv", *options, folder)
    project.environment = {name: value for name, value in project.environment.items() if name not in INHERITED}
    project.environment |= {"VIRTUAL_ENV": str(folder), "PATH": str(folder / "bin")}
    project.environment["XDG_CACHE_HOME"] = str(folder / "cache")
    return folder


def require_both_leaks(project, caulk, venv):
    done = project.execute(caulk, "run", "--fail-on-leak", project.write(LEAKS))
    assert (done.returncode, done.stdout) == (3, f"{venv}\n"), done.stderr
    report = json.loads(project.execute(caulk, "report", "--json").stdout)
    leaks = {leak["kind"]: leak for leak in report["findings"]}
    assert {kind: leak["site"]["line"] for kind, leak in leaks.items()} == {"retained": 6, "native": 7}, done.stderr
    assert (leaks["retained"]["holder"], report["steps"], report["blind_spots"]) == ("kept[*]", 2000, [])
    assert leaks["retained"]["bytes_per_step"] == pytest.approx(20_000, rel=0.1)
    assert project.execute(venv / "bin" / "python", "-V").stdout.split()[1] == report["python"]
    return done.stderr


def install_tool(installer, source, folder):
    """Installs it with Python 3.12, and returns the command."""
    if installer == "pipx":
        places = {f"PIPX_{name}": folder / name for name in ("HOME", "MAN_DIR")} | {"PIPX_BIN_DIR": folder}
        call(TOOLS / "pipx", "install", "--python", python_of("3.12"), source, **places)
    else:
        places = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder, "UV_CACHE_DIR": folder / "cache"}
        call(TOOLS / "uv", "tool", "install", "--python", python_of("3.12"), source, **places)
    return folder / "caulk"


@pytest.fixture(scope="module")
def tool_from_wheel(tmp_path_factory):
    return install_tool("uv", wheel_for("3.12"), tmp_path_factory.mktemp("uv"))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wheel_is_manylinux_and_has_no_search_path(version, tmp_path):
    assert '"manylinux_2_17_x86_64"' in call(TOOLS / "auditwheel", "show", wheel_for(version))
    with zipfile.ZipFile(wheel_for(version)) as archive:
        libraries = [archive.extract(name, tmp_path) for name in archive.namelist() if name.endswith(".so")]
    assert len(libraries) == 2 + 3 * len(VERSIONS)
    assert {call(TOOLS / "patchelf", "--print-rpath", library).strip() for library in libraries} == {""}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wheel_installs_with_no_compiler_and_finds_leaks(project, version):
    venv = activate(project, version)
    done = project.execute("pip", "install", "--no-compile", wheel_for(version))
    assert done.returncode == 0, done.stderr
    require_both_leaks(project, "caulk", venv)
    assert project.execute("python", "-c", "import caulk.rl._c_codec, caulk.rl._c_plain").returncode == 0


@pytest.mark.parametrize("version", VERSIONS)
def test_a_tool_from_a_wheel_looks_into_each_python_with_no_compiler(project, tool_from_wheel, version):
    venv = activate(project, version, "--without-pip")
    require_both_leaks(project, tool_from_wheel, venv)
    process = project.start_plainly(FOREVER, ["python"])
    done = project.execute(tool_from_wheel, "attach", str(process.pid), "--for", "6s", "--json")
    assert json.loads(done.stdout)["findings"][0]["holder"] == "kept[*]", done.stderr


def test_a_tool_from_the_sdist_compiles_for_another_python_once(project, tmp_path_factory):
    caulk = install_tool("pipx", next((ROOT / "dist").glob("*.tar.gz")), tmp_path_factory.mktemp("pipx"))
    venv = activate(project, "3.10", "--without-pip")
    assert "install gcc" in project.execute(caulk, "run", project.write("")).stderr.splitlines()[0]
    project.environment["PATH"] += os.pathsep + os.environ["PATH"]
    assert "compiling" in require_both_leaks(project, caulk, venv).splitlines()[0]
    project.environment["PATH"] = str(venv / "bin")
    assert "compiling" not in require_both_leaks(project, caulk, venv)
