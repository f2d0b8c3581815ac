"""Each Python block of the manual runs, and so does Getting started. The block for Ray is run in test_ray.py."""

import os
import re
import sys

import manual
import pytest
from manual import DOCS, PAGES, read
from paths import CORPUS_RECORDS, ROOT, SUPPORT
from stored_runs import unpack

FRAMEWORKS = re.compile(r"\b(jax|matplotlib|stable_baselines3|torchrl)\b")


def snippets():
    for page in PAGES:
        for number, code in enumerate(manual.blocks(read(page), "python"), 1):
            marks = [pytest.mark.frameworks, pytest.mark.slow] if FRAMEWORKS.search(code) else []
            if "import ray" not in code:
                yield pytest.param(code, id=f"{page.stem}-{number}", marks=marks)


@pytest.mark.parametrize("code", list(snippets()))
def test_a_snippet_runs_with_no_warning_of_caulks(project, code):
    project.write(read(SUPPORT / "readers_program.py"), "readers_program.py")
    unpack(min(CORPUS_RECORDS.glob("plans/leak_counts_*")), project.folder / ".caulk" / "earlier")
    project.environment["MPLBACKEND"] = "Agg"
    if "import pytest" in code:
        fixture = "import pytest, readers_program\n@pytest.fixture\ndef agent(): return readers_program.agent"
        project.write(fixture, "conftest.py")
        done = project.python("-m", "pytest", project.write(code, "test_agent.py"))
        assert " 1 passed" in done.stdout, done.stdout
    else:
        script = project.write(f"from readers_program import *\n{code}")
        done = project.python("-W", "error::RuntimeWarning", script)
        assert done.returncode == 0 and "RuntimeWarning" not in done.stderr, done.stderr


@pytest.mark.slow
def test_getting_started_leads_from_a_leak_to_a_flat_run(project):
    sections = manual.sections(DOCS / "getting-started.md")
    [patching], [again] = (manual.blocks(sections[heading], "sh") for heading in ("Patch the leak", "Run it again"))
    script = (patching + again).replace(".venv-demo", sys.prefix).replace("/tmp/", f"{project.folder}{os.sep}")
    done = project.execute("bash", "-ec", script, cwd=ROOT)
    assert done.returncode == 0, done.stderr

    runs = sorted((project.folder / "caulk-demo" / ".caulk").glob("2*"))
    before, after = (project.report(str(run)) for run in runs)
    assert (before["verdict"], after["verdict"]) == ("growing", "bounded")
    assert [finding["kind"] for finding in before["findings"]][:2] == ["view", "filling"]
    assert "+            self.activations.append(hidden[0, :8].copy())" in done.stdout
