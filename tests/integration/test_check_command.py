"""`caulk check` as a user meets it: files, notebooks, output and exit statuses."""

import codecs
import importlib.util
import json
import os
import re
import sys

import pytest

FAULTY = """\
import gc
for step in range(100):
    print("é"); gc.collect()
"""
NOTED = "import os, jax\nos.environ['XLA_CLIENT_MEM_FRACTION'] = '.5'\n"
posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and free file names")


def checked(project, *paths):
    done = project.caulk("check", *paths, "--json")
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def places(report):
    return [(f["site"]["file"], f["site"]["cell"], f["site"]["line"], f["site"]["column"]) for f in report["findings"]]


def notebook(*cells, language="python"):
    cells = [cell if isinstance(cell, dict) else {"cell_type": "code", "source": cell} for cell in cells]
    return json.dumps({"nbformat": 4, "metadata": {"kernelspec": {"language": language}}, "cells": cells})


def test_a_finding_is_one_line_and_the_script_does_not_run(project):
    done = project.caulk("check", project.write(FAULTY + "open('ran', 'w')\n"))
    assert done.returncode == 1
    assert re.fullmatch(
        r"train\.py:3:17: wasted-cleanup gc\.collect\(\) runs in the step loop at line 2\..*\n", done.stdout
    )
    assert not (project.folder / "ran").exists()


def test_a_note_does_not_fail(project):
    done = project.caulk("check", project.write(NOTED))
    assert done.returncode == 0 and done.stdout.startswith("train.py:2:1: late-setting (note) ")


def test_json_has_the_fields_of_a_report(project):
    report = checked(project, project.write(FAULTY))
    (finding,) = report["findings"]
    assert (report["schema"], report["files"], report["unreadable"]) == (1, 1, [])
    assert (finding["kind"], finding["severity"]) == ("wasted-cleanup", "waste")
    assert {finding[name] for name in ("memory", "pid", "bytes", "bytes_per_step", "bytes_per_second", "holder")} == {
        None
    }
    assert finding["evidence"][0] and finding["fix"]


def test_an_accepted_fingerprint_survives_moved_lines(project):
    fingerprint = checked(project, project.write(FAULTY))["findings"][0]["fingerprint"]
    project.write(f'[tool.caulk]\nignore = ["{fingerprint}"]\n', "pyproject.toml")
    project.write("import os\n\n" + FAULTY)
    project.write(FAULTY, "other.py")
    assert [finding["severity"] for finding in checked(project, ".")["findings"]] == ["waste", "note"]


@pytest.mark.parametrize("arguments", [[], ["missing.py"], [""], ["empty"]])
def test_bad_usage(project, arguments):
    (project.folder / "empty").mkdir()
    done = project.caulk("check", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and re.fullmatch(r"caulk: .*\n", done.stderr)


def test_encodings_and_line_ends_read_the_same(project):
    forms = {
        "bom.py": codecs.BOM_UTF8 + f"#\n{FAULTY}".encode(),
        "cr.py": f"#\n{FAULTY}".replace("\n", "\r").encode(),
        "crlf.py": f"#\n{FAULTY}".replace("\n", "\r\n").encode(),
        "feed.py": f"# \f \u2028\n{FAULTY}".encode(),
        "latin.py": f"# -*- coding: latin-1 -*-\n{FAULTY}".encode("latin-1"),
    }
    for name, data in forms.items():
        (project.folder / name).write_bytes(data)
    report = checked(project, *forms)
    assert places(report) == [(name, None, 4, 17) for name in forms]
    assert {finding["site"]["source"] for finding in report["findings"]} == {'print("é"); gc.collect()'}


def test_unreadable_files_are_named_and_the_rest_go_on(project):
    broken = {
        "binary.py": b"\0\xff",
        "codec.py": b"# coding: nonsense\n",
        "deep.py": b"x = " + b"(" * 5000,
        "list.ipynb": b"[]",
        "old.py": b"print 'x'\n",
        "torn.ipynb": b'{"cells": [',
    }
    for name, data in broken.items():
        (project.folder / name).write_bytes(data)
    project.write("import old\n" + FAULTY)
    report = checked(project, ".")
    assert [entry["file"] for entry in report["unreadable"]] == list(broken) and len(report["findings"]) == 1
    done = project.caulk("check", "old.py")
    assert done.returncode == 0 and "cannot read old.py: line 1" in done.stderr


@posix
def test_a_walk_skips_what_is_not_the_projects(project):
    for name in ("a/train.py", ".hidden/x.py", "env/x.py", "lib/site-packages/x.py", "a/notes.txt"):
        project.write(FAULTY, name)
    project.write("", "env/pyvenv.cfg")
    (project.folder / "a/loop").symlink_to(project.folder)
    (project.folder / "a/z.py").symlink_to("train.py")
    (project.folder / "a/dangling.py").symlink_to("nowhere")
    os.mkfifo(project.folder / "a/pipe.py")
    report = checked(project, ".", "a/train.py", ".hidden/x.py")
    assert [place[0] for place in places(report)] == [".hidden/x.py", "a/train.py"] and not report["unreadable"]


@posix
def test_names_and_source_cannot_steer_the_terminal(project):
    project.write("import os\nos.environ['MALLOC_ARENA_MAX'] = '\\x1b[2J'\nprint()\n", "a\x1b[31m\n.py")
    project.write("(", "b\x1b[31m.py")
    done = project.caulk("check", ".", env=project.environment | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 1 and "\x1b" not in done.stdout + done.stderr and done.stdout.count("\n") == 2


def test_a_notebook(project):
    cells = [
        {"cell_type": "markdown", "source": ["# Title\n", "gc.collect("]},
        [
            "%matplotlib inline\n",
            "!pip install sbx-rl \\\n",
            "   it's (\n",
            "files = !ls\n",
            "import gc, jax\n",
            "jax?",
        ],
        "%%writefile other.py\nfor step in range(9): gc.collect()",
        'text = """\n%env MALLOC_ARENA_MAX=2\n"""\nrest = (7\n% step)\nawait ready()\n%time key = jax.random.key(0)',
        "a cell of prose",
        "if key:\n    %env XLA_PYTHON_CLIENT_PREALLOCATE=false",
        "%%time\r\nfor step in range(9):\r\n    !echo it's $step\r\n    gc.collect()",
        [],
    ]
    project.write(notebook(*cells), "a.ipynb")
    project.write(notebook("%env MALLOC_ARENA_MAX=2", "!python train.py"), "child.ipynb")
    project.write(notebook("x <- c(1, 2) %in% y", language="R"), "r.ipynb")
    report = checked(project, ".")
    assert places(report) == [("a.ipynb", 6, 2, 5), ("a.ipynb", 7, 4, 5)]
    assert [(entry["file"], entry["reason"][:6]) for entry in report["unreadable"]] == [("a.ipynb", "cell 5")]
    line = project.caulk("check", "a.ipynb").stdout.splitlines()[0]
    assert line.startswith("a.ipynb:2:5: late-setting (cell 6) ") and "(cell 4, line 7) started JAX" in line


def test_it_needs_no_framework_no_extension_and_nothing_of_posix(project):
    code = """
import signal, sys
for name in ("SIGHUP", "SIGKILL", "SIGPIPE"):
    vars(signal).pop(name, None)
sys.modules.update(dict.fromkeys(["numpy", "torch", "jax", "caulk.native", "fcntl"]))
from caulk.cli import main
sys.exit(main(["check", "train.py"]))
"""
    project.write(FAULTY)
    assert project.python("-c", code).stdout.startswith("train.py:3:17: wasted-cleanup")


@pytest.mark.skipif(sys.platform != "linux", reason="caulk run needs Linux")
def test_run_does_not_load_the_checker(project):
    assert "caulk.check" not in project.python("-X", "importtime", "-m", "caulk", "run", "--help").stderr


@pytest.mark.frameworks
@pytest.mark.parametrize("library", ["stable_baselines3", "sbx", "torchrl", "gymnasium"])
def test_no_false_alarm_in_a_library(project, library):
    if not (spec := importlib.util.find_spec(library)):
        pytest.skip(f"{library} is not installed")
    report = checked(project, *spec.submodule_search_locations)
    assert report["files"] > 10 and (report["findings"], report["unreadable"]) == ([], [])
