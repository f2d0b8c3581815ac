"""The user's modules and the ones that caulk needs are never taken for each other."""

import importlib.metadata
import importlib.util
import os
import sys
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from test_bisect import wheel

import caulk
from caulk.boot.fix import REPLAY_MODULES
from caulk.rl._adapters.substitute import MODULES

DEPENDENCIES = ["jinja2", "lz4", "markupsafe", "packaging", "psutil", "pynvml", "rich", "tomli"]
# As the `caulk` script does, once it has imported what it needs itself.
SCRIPT = "import sys; from caulk.cli import main; sys.exit(main())"
LEAK = """
    import time, caulk
    kept = []
    while "ledger/growth_mb" not in caulk.metrics():
        caulk.step()
        kept.append(b"x" * (2000 + len(kept) % 2))
        time.sleep(0.002)
"""


def plant(project, folder, spared=()):
    """A module for every name that caulk could want, which fails and leaves its name if it is imported."""
    for name in sorted({*sys.stdlib_module_names, *DEPENDENCIES, "org"} - set(spared)):
        source = f"open({str(project.folder / 'imported')!r}, 'a').write('{name} ')\nraise SystemExit('{name}')"
        project.write(source, f"{folder}/{name}/__init__.py" if name in DEPENDENCIES else f"{folder}/{name}.py")


def needed_for(project, source):
    """The modules that plain Python loads for that."""
    listing = f"{source}\nimport sys; print(*{{name.partition('.')[0] for name in sys.modules}})"
    return project.python("-c", listing).stdout.split()


def assert_none_was_imported(project):
    assert not (project.folder / "imported").exists(), (project.folder / "imported").read_text()


@pytest.mark.parametrize("launcher", [["-c", SCRIPT], pytest.param(["-m", "caulk"], marks=pytest.mark.slow)])
def test_no_command_imports_a_module_of_the_users(project, launcher):
    plant(project, ".", needed_for(project, "import runpy" if "-m" in launcher else ""))
    project.environment["PYTHONPATH"] = "."
    project.write("""
        import os, sys, caulk
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        caulk.step()
        print(os.environ["PYTHONPATH"].split(":")[1:], os.getcwd() in sys.path)
    """)
    done = project.python(*launcher, "run", "--fix", "--out", "run", "train.py")
    assert (done.stdout, done.returncode) == ("['.'] True\n", 0), done.stderr
    for words in (["report", "run", "--html", "page.html"], ["check", "train.py"], ["--help"]):
        assert project.python(*launcher, *words).returncode == 0
    assert project.python(*launcher, "compare", "run", "run").returncode == 125
    assert_none_was_imported(project)


def test_program_gets_its_own_modules_whenever_the_probe_needs_the_real_ones(project):
    for name in ("typing", "dataclasses", "ctypes", "threading"):
        project.write(f"print('my {name}')", f"{name}.py")
    project.write("""
        import os, sys, time, caulk
        os.environ["MALLOC_ARENA_MAX"] = "2"
        import ctypes
        while "CAULK_FIX" in os.environ and "caulk.remedy.governor" not in sys.modules:
            caulk.step()
            time.sleep(0.001)
        print("trained")
        import typing, dataclasses, threading
        print(sys.modules["ctypes"] is ctypes)
        threading._shutdown = list
    """)
    plain = project.python("train.py")
    watched = project.python("-c", f"import sys; del sys.path[0]; {SCRIPT}", "run", "--fix", "train.py")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0) and "switched itself off" not in watched.stderr


def test_fix_knows_the_modules_that_have_buffers():
    assert REPLAY_MODULES == MODULES


def test_monitors_supervisor_imports_no_module_of_the_users(project):
    plant(project, "mine")
    done = project.python(
        project.write("""
            import os, sys, caulk
            watching = caulk.monitor(quiet=True)
            import caulk.probe, _json, ctypes
            sys.path.insert(0, os.path.abspath("mine"))
            os.environ["PYTHONPATH"] = sys.path[0]
            with watching:
                del sys.path[0]
            print(watching.verdict.verdict)
        """)
    )
    assert done.stdout == "inconclusive\n", done.stderr
    assert_none_was_imported(project)


def test_env_of_the_users_is_found_beside_modules_that_caulk_must_not_import(project):
    spared = needed_for(project, "import runpy, gymnasium; gymnasium.make('CartPole-v1').reset()")
    tried = [name for name in ("org", *sys.stdlib_module_names) if not importlib.util.find_spec(name)]
    plant(project, ".", spared + tried)
    project.write("import gymnasium as gym\ngym.register('Mine-v0', gym.spec('CartPole-v1').entry_point)", "mine.py")
    done = project.caulk("env", "mine:Mine-v0", "--phase", "reset", "--calls", "200")
    assert done.returncode == 0, done.stdout + done.stderr
    assert_none_was_imported(project)


@pytest.mark.slow
def test_bisect_and_its_installer_import_no_module_of_the_users(project):
    for version in ("1.0", "1.1"):
        wheel(project.folder / "index", "envlib", version, "print('imported')")
    plant(project, ".", needed_for(project, "import runpy"))
    project.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(project.folder / "index"), "PYTHONPATH": "."}
    project.caulk("bisect", "envlib", "1.0", "1.1", "--", sys.executable, project.write("import envlib"))
    assert next(project.folder.glob(".caulk/bisect-*/*/output.log")).read_text().startswith("imported\n")
    assert_none_was_imported(project)


def link_dependencies(folder, name, with_metadata):
    for requirement in map(Requirement, importlib.metadata.requires(name) or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            package = importlib.metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__", *os.listdir(folder)}:
                if with_metadata or not top.endswith(".dist-info"):
                    (folder / top).symlink_to(package.locate_file(top))
            link_dependencies(folder, requirement.name, with_metadata)


@pytest.mark.parametrize("with_metadata", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_caulk_and_its_dependencies_may_be_on_pythonpath_alone(project, tmp_path_factory, with_metadata):
    """The ledger comes from a judge, which is a process of its own."""
    bare, target = tmp_path_factory.mktemp("bare"), tmp_path_factory.mktemp("target")
    venv.create(bare, symlinks=True)
    link_dependencies(target, "caulk", with_metadata)
    project.write("raise SystemExit('a backport')", str(target / "secrets.py"))
    if with_metadata:
        project.write("raise SystemExit('mine')", "mine/psutil.py")
    path = ["mine", str(Path(caulk.__file__).parents[1]), str(target)]
    project.environment["PYTHONPATH"] = os.pathsep.join(path)
    done = project.execute(bare / "bin/python", "-m", "caulk", "run", project.write(LEAK))
    assert done.returncode == 0 and "More: caulk report" in done.stderr, done.stderr
