"""Settings at run time, `caulk.configure`, and `caulk run --fix`."""

import os

import pytest

from caulk import settings
from caulk.check.launch import late_literals

PREALLOCATE = "os.environ['XLA_PYTHON_CLIENT_PREALLOCATE']"
START = "jax.numpy.ones(1)"


def late(project, *lines):
    return [finding for finding in project.judge("\n".join(lines))["findings"] if finding["kind"] == "late-setting"]


@pytest.mark.frameworks
@pytest.mark.parametrize("assignment", [f"{PREALLOCATE} = 'false'", "os.environ.update(CUDA_VISIBLE_DEVICES='1')"])
def test_late_setting_names_both_lines(project, assignment):
    if "CUDA" in assignment and os.path.exists("/dev/nvidiactl"):
        pytest.skip("JAX on the CPU does not start this machine's driver")
    project.write(f"import jax\n\nKEY = {START}", "model.py")
    [finding] = late(project, "import os, model", assignment)
    assert (finding["severity"], finding["site"]["file"], finding["site"]["line"]) == ("waste", "train.py", 2)
    assert "model.py:3 started JAX" in finding["evidence"][0]


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "lines",
    [
        [f"{PREALLOCATE} = 'false'", START],
        [f"{PREALLOCATE} = 'false'", START, f"{PREALLOCATE} = 'false'"],
        [f"{PREALLOCATE} = 'FALSE'", f"del {PREALLOCATE}"],
        ["import torch", "os.environ['PYTORCH_ALLOC_CONF'] = 'expandable_segments:True'"],
        [
            "os.environ['MALLOC_ARENA_MAX'] = '2'",
            "import subprocess, sys",
            "subprocess.run([sys.executable, '-c', ''])",
        ],
        ["import caulk", "caulk.configure(jax_preallocate=False, malloc_arenas=64)", START],
    ],
    ids=["after the import", "the same again", "deleted", "before CUDA starts", "for a child", "configure"],
)
def test_setting_in_time_is_silent(project, lines):
    assert late(project, "import os, jax", *lines) == []


@pytest.mark.frameworks
def test_value_that_does_nothing_is_found_in_the_script_and_in_the_shell(project):
    [finding] = late(project, "import os", f"{PREALLOCATE} = 'FALSE'", "import jax", START)
    assert finding["site"]["line"] == 2 and "leaves it on" in finding["evidence"][0]
    project.environment |= {"PYTORCH_ALLOC_CONF": "backend:native", "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64"}
    [finding] = late(project, "import torch")
    assert finding["site"] is None and "torch reads only one" in finding["evidence"][0]


@pytest.mark.frameworks
@pytest.mark.parametrize("code, severity", [("pass", "waste"), (f"import jax; {START}", "note")])
def test_late_setting_is_a_note_only_if_a_child_reads_it(project, code, severity):
    child = f"subprocess.run([sys.executable, '-c', '{code}'])"
    [finding] = late(project, "import os, subprocess, sys, jax", START, f"{PREALLOCATE} = 'false'", child)
    assert finding["severity"] == severity


def test_resource_tracker_is_no_reason_for_a_setting(project):
    lock = "lock = multiprocessing.get_context('spawn').Lock(); time.sleep(1)"
    assert late(project, "import multiprocessing, os, time", "os.environ['MALLOC_ARENA_MAX'] = '2'", lock)


def test_settings_of_malloc_and_numpy_are_late_unless_the_program_starts_again(project):
    lines = [
        "import os, sys, numpy",
        "os.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'",
        "os.environ['MALLOC_ARENA_MAX'] = '2'",
    ]
    assert sorted(finding["site"]["line"] for finding in late(project, *lines)) == [2, 3]
    again = "sys.argv[1:] or os.execv(sys.executable, [sys.executable, 'train.py', 'again'])"
    assert late(project, *lines, again) == []


def test_configure_sets_and_merges_and_imports_no_framework(project):
    project.environment |= {
        "PYTORCH_ALLOC_CONF": "expandable_segments:False,backend:native",
        settings.FRACTIONS[1]: "0.9",
    }
    done = project.python(
        project.write("""
            import os, sys, threading, caulk
            caulk.configure(jax_preallocate=False, jax_memory_fraction=0.15)
            caulk.configure(torch_expandable_segments=True, malloc_arenas=1)
            print(sorted(f"{name}={value}" for name, value in os.environ.items() if "XLA_" in name or "ALLOC" in name))
            print({"jax", "torch", "numpy"} & set(sys.modules))
            thread = threading.Thread(target=lambda: bytearray(10_000)); thread.start(); thread.join()
            caulk.configure(malloc_arenas=1)
        """)
    )
    expected = [
        "MALLOC_ARENA_MAX=1",
        "PYTORCH_ALLOC_CONF=backend:native,expandable_segments:True",
        "XLA_CLIENT_MEM_FRACTION=0.15",
        "XLA_PYTHON_CLIENT_PREALLOCATE=false",
    ]
    assert (done.returncode, done.stdout) == (0, f"{expected}\nset()\n"), done.stderr


@pytest.mark.frameworks
def test_configure_too_late_names_what_has_started_and_changes_nothing(project):
    done = project.python(
        project.write(f"""
            import os, jax, caulk
            caulk.configure(jax_memory_fraction=0.5)
            {START}
            caulk.configure(jax_memory_fraction=0.5)
            before = dict(os.environ)
            try: caulk.configure(jax_preallocate=False, torch_expandable_segments=True, malloc_arenas=1)
            except RuntimeError as error: print(error, dict(os.environ) == before)
        """)
    )
    assert "JAX's backend has started" in done.stdout and "arenas" in done.stdout and done.stdout.endswith("True\n")


@pytest.mark.parametrize(
    "body, applies",
    [
        (f"{PREALLOCATE} = 'false'", True),
        (f"def main():\n    {PREALLOCATE} = 'false'\nif __name__ == '__main__':\n    main()", True),
        (f"if len(sys.argv) > 1:\n    {PREALLOCATE} = 'false'", False),
        (f"def main():\n    if sys.argv[1:]: return\n    {PREALLOCATE} = 'false'\nmain()", False),
        (f"def never():\n    {START}\n    {PREALLOCATE} = 'false'", False),
        (f"sys.argv[1:] and os.environ.update({settings.PREALLOCATE}='false')", False),
        (f"{PREALLOCATE} = sys.argv[1]", False),
        (f"{PREALLOCATE} = 'FALSE'", False),
        (f"{PREALLOCATE} = 'false'\n{PREALLOCATE} = 'true'", False),
        (f"{PREALLOCATE} = 'false'  # caulk: ignore", False),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", False),
        ("os.environ['PYTHONMALLOC'] = 'jemalloc'", False),
    ],
)
def test_only_an_unconditional_literal_can_be_applied(project, body, applies):
    found = late_literals(project.folder / project.write(f"import os, sys, jax\n{START}\n{body}"))
    assert {name: value for name, (value, _) in found.items()} == ({settings.PREALLOCATE: "false"} if applies else {})


@pytest.mark.parametrize("form", [["train.py"], ["-m", "train"], ["--", "python3", "-u", "train.py"]])
def test_fix_applies_at_launch_says_so_and_overrides_nothing(project, form):
    project.environment["MALLOC_TOP_PAD_"] = "7"
    project.write("""
        import os
        print(os.environ.get("MALLOC_ARENA_MAX"), os.environ["MALLOC_TOP_PAD_"])
        os.environ["MALLOC_ARENA_MAX"] = "2"
        os.environ["MALLOC_TOP_PAD_"] = "0"
    """)
    done = project.caulk("run", "--fix", *form)
    assert done.stdout == "2 7\n" and project.report()["applied"] == {"MALLOC_ARENA_MAX": "2"}
    assert "sets MALLOC_ARENA_MAX=2 at launch" in done.stderr and "leaves MALLOC_TOP_PAD_ alone" in done.stderr
