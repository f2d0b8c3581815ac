"""caulk in an environment of its own runs the user's code with the user's Python.

The one here borrows this one's packages, and has uv's receipt. test_dist.py uses pipx and uv themselves.
"""

import json
import os
import shutil
import site
import sys
import venv
from pathlib import Path

import pytest

from caulk.cli.patch import _lack_of_caulk
from caulk.patch.patch import Change, Patch
from caulk.workflows import user_python

WHERE = "import sys, mine; print(sys.prefix)"
LEAK = """
    import importlib.util, mine
    from pace import paced
    print([name for name in ("psutil", "rich", "lz4", "numpy") if importlib.util.find_spec(name)])
    kept = []
    for step in paced():
        kept.append(b"x" * (20_000 + step % 2))
"""
BORROW = f"import site; [*map(site.addsitedir, {site.getsitepackages()!r})]\n"
ACTIVATION = ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYTHONPATH")


def environment(folder):
    """Makes an empty one, and returns its site-packages."""
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/python*/site-packages"))


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tool")
    (environment(folder) / "borrowed.pth").write_text(BORROW)
    (folder / "uv-receipt.toml").touch()
    return folder


@pytest.fixture
def user(project, tool, tmp_path_factory):
    """The user's environment, which is active and has one module. `project.tool` runs caulk."""
    folder = tmp_path_factory.mktemp("my énv")
    project.packages = environment(folder)
    (project.packages / "mine.py").touch()
    project.environment = {name: value for name, value in project.environment.items() if name not in ACTIVATION}
    project.environment |= {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}:{os.defpath}"}
    project.environment["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    project.tool = lambda *words, **options: project.execute(tool / "bin" / "python", "-m", "caulk", *words, **options)
    return folder


def test_a_leak_gets_its_line_and_the_program_gets_none_of_caulks_packages(project, user):
    done = project.tool("run", project.write(LEAK))
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr
    report = project.report()
    leak = report["findings"][0]
    assert (leak["holder"], leak["site"]["line"], report["steps"], report["blind_spots"]) == ("kept[*]", 6, 2000, [])


def test_a_module_is_looked_for_in_the_users_environment(project, user):
    (project.packages / "trainer.py").write_text(WHERE)
    assert project.tool("run", "-m", "trainer").stdout == f"{user}\n"
    done = project.tool("run", "-m", "rich")
    assert done.returncode == 2 and str(user / "bin" / "python") in done.stderr


def test_plan_uses_the_users_python(project, user):
    assert f"{user}\n" in project.tool("plan", "--steps", "1000", project.write(WHERE)).stderr


def test_fix_reads_the_users_module_and_says_that_it_needs_lz4(project, user):
    (project.packages / "stable_baselines3.py").touch()
    (project.packages / "trainer.py").write_text("import os\nos.environ['MALLOC_ARENA_MAX'] = '2'\n")
    said = project.tool("run", "--fix", "-m", "trainer").stderr
    assert "MALLOC_ARENA_MAX=2" in said and said.splitlines()[0].endswith("bin/python' lz4")


def test_the_users_plugin_is_found(project, user):
    (project.packages / "plugin.py").write_text("def attach(module): print('attached')")
    project.write("[caulk.libraries]\nmine = plugin:attach", project.packages / "plugin-1.dist-info/entry_points.txt")
    assert project.tool("run", project.write("import mine")).stdout == "attached\n"


def test_the_programs_own_calls_work_or_say_what_to_install(project, user):
    source = """
        import caulk, caulk.rl
        kept = []
        print(caulk.why(kept).holder)
        try:
            caulk.rl.ReplayBuffer
        except ImportError as error:
            print(error)
        with caulk.monitor(quiet=True), caulk.scope("part"):
            pass
        caulk.assert_flat(lambda: kept.append(bytearray(200_000)))
    """
    done = project.tool("run", project.write(source))
    assert done.stdout.startswith("kept\n") and done.stdout.endswith("pip install numpy lz4\n"), done.stderr
    assert "ModuleNotFoundError" not in done.stderr


def test_env_uses_the_users_gymnasium(project, user):
    done = project.tool("env", "CartPole-v1")
    assert done.returncode == 2 and str(user / "bin" / "python") in done.stderr
    for name in ("gymnasium", "numpy", "cloudpickle", "farama_notifications", "typing_extensions"):
        file = Path(pytest.importorskip(name).__file__)
        package = file.parent if file.name == "__init__.py" else file
        (project.packages / package.name).symlink_to(package)
    done = project.tool("env", "CartPole-v1", "--phase", "step", "--calls", "500", "--json")
    assert json.loads(done.stdout)["verdict"] == "steady", done.stderr


def test_a_caulk_beside_the_program_takes_over(project, user):
    project.write("__version__ = '9.0'", project.packages / "caulk/__init__.py")
    project.write("import sys\ndef main(): print(sys.argv[1:], input()); return 7", project.packages / "caulk/cli.py")
    project.write("", project.packages / "caulk-9.0.dist-info/METADATA")
    assert project.tool("run", project.write(WHERE)).stdout == f"{user}\n"  # so far, another project of that name
    project.write("", project.packages / "caulk/boot/site/sitecustomize.py")
    done = project.tool("run", "--for", "1m", "train.py", "--", "-x", input="typed")
    assert (done.returncode, done.stdout) == (7, "['run', '--for', '1m', 'train.py', '--', '-x'] typed\n")
    assert "caulk 9.0" in done.stderr


def test_with_no_environment_it_names_the_python_on_the_path(project, user):
    del project.environment["VIRTUAL_ENV"]
    done = project.tool("run", project.write(WHERE))
    assert done.stdout == f"{user}\n" and str(user / "bin" / "python") in done.stderr.splitlines()[0]


def test_a_wrapper_of_caulks_own_python_is_not_handed_over_to(project, user, tool):
    (python := user / "bin" / "python").unlink()
    python.write_text(f'#!/bin/sh\nexec {tool}/bin/python "$@"\n')
    python.chmod(0o755)
    assert project.tool("run", project.write("import sys; print(sys.prefix)")).stdout == f"{tool}\n"


@pytest.mark.parametrize(
    ("version", "advice"),
    [((3, 9, 18), "install CPython 3.10 to 3.14"), ((3, 13 if sys.version_info[1] == 12 else 12, 1), "install gcc")],
)
def test_without_a_probe_the_first_line_says_what_to_install(project, user, version, advice):
    suffix = ".cpython-{}{}-{}-linux-gnu.so".format(*version[:2], os.uname().machine)
    pose = f"import sys, _imp; sys.version_info = {version}; _imp.extension_suffixes = lambda: [{suffix!r}]"
    (project.packages / "pose.pth").write_text(pose)
    project.environment |= {"PATH": str(user / "bin"), "CC": ""}
    done = project.tool("run", project.write(WHERE))
    assert (done.returncode, done.stdout) == (0, f"{user}\n")
    assert advice in done.stderr.splitlines()[0]
    done = project.tool("env", "CartPole-v1")
    assert done.returncode == 2 and advice in done.stderr


@pytest.fixture
def as_a_tool(monkeypatch, tool):
    for name in ACTIVATION:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "prefix", str(tool))
    monkeypatch.setattr(sys, "executable", str(tool / "bin" / "python"))
    user_python.is_a_tool.cache_clear()
    yield
    user_python.is_a_tool.cache_clear()


@pytest.mark.parametrize(
    ("variables", "path", "chosen"),
    [
        ({"VIRTUAL_ENV": "venv"}, ["system"], "venv"),
        ({"CONDA_PREFIX": "conda"}, ["system"], "conda"),
        ({"VIRTUAL_ENV": "venv", "CONDA_PREFIX": "conda"}, ["venv", "conda"], "venv"),
        ({"VIRTUAL_ENV": "venv", "CONDA_PREFIX": "conda"}, ["conda", "venv"], "conda"),
        ({"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "base"}, ["venv", "conda"], "venv"),
        ({"VIRTUAL_ENV": "deleted"}, ["system"], "system"),
        ({}, ["tool", "system"], "system"),
        ({"VIRTUAL_ENV": "tool"}, ["system"], "tool"),
        ({}, ["deleted"], "tool"),
    ],
)
def test_which_python_is_the_users(as_a_tool, monkeypatch, tmp_path, tool, variables, path, chosen):
    prefixes = {name: tmp_path / name for name in ("venv", "conda", "system", "deleted")} | {"tool": tool}
    for name in ("venv", "conda", "system"):
        (prefixes[name] / "bin").mkdir(parents=True)
        (prefixes[name] / "bin" / "python").symlink_to(shutil.which("true"))
    for name, value in variables.items():
        monkeypatch.setenv(name, str(prefixes.get(value, value)))
    monkeypatch.setenv("PATH", os.pathsep.join(str(prefixes[name] / "bin") for name in path))
    assert user_python.default() == str(prefixes[chosen] / "bin" / "python")


def test_beside_the_training_code_an_active_environment_changes_nothing(project, user):
    assert project.caulk("run", project.write("import sys; print(sys.prefix)")).stdout == f"{sys.prefix}\n"


def test_a_patch_that_imports_caulk_says_how_to_install_it(as_a_tool, user):
    command = [str(user / "bin" / "python"), "train.py"]
    plain, importing = (Patch([], [Change(Path("train.py"), b"", new)]) for new in (b"pass", b"import caulk.rl"))
    assert _lack_of_caulk(plain, command) is None
    assert "pip install" in _lack_of_caulk(importing, command)
