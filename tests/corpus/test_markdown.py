"""`caulk report --markdown`, read by a Markdown parser as an issue tracker would."""

import re

import pytest
import toy_library
from markdown_it import MarkdownIt

SCRIPT = """
    import sys
    from pace import paced
    from toysim import physics
    for step in paced(4000, 6):
        physics.add_body(), "``` <b>@you [a](b)"
"""


@pytest.fixture
def report(project):
    toy_library.install(project)
    toy_library.build_engine(project)
    done = project.caulk("run", project.write(SCRIPT, "my secret.py"), "--key", "hunter2")
    assert done.returncode == 0, done.stderr
    return lambda *options: project.caulk("report", "--markdown", *options)


def test_it_has_what_a_maintainer_needs(report):
    text = report().stdout
    for part in ("toy-sim==1.2", "toysim/physics.py:", "libengine.so: engine_add_body+0x", "# Python 3."):
        assert part in text
    assert re.search(r"LEAK  native  \+\d\d kB a step", text)
    assert "caulk run -- python 'my secret.py' ARGS...\n" in text and "hunter2" not in text


def test_the_programs_text_stays_text(report):
    tokens = MarkdownIt().parse(report().stdout)
    assert any("``` <b>@you [a](b)" in token.content for token in tokens if token.type == "fence")
    outside = [token for token in tokens if token.type == "inline"]
    assert outside and all(re.fullmatch(r"[\w :,-]+", token.content) for token in outside)


def test_it_is_redacted(report):
    text = report("--redact").stdout
    assert "secret" not in text and "@you" not in text
    assert "toysim/physics.py:" in text and "engine_add_body" in text and "toy-sim==1.2" in text


@pytest.mark.parametrize("option", ["--json", "--live"])
def test_one_form_at_a_time(report, option):
    done = report(option)
    assert done.returncode == 2 and "--markdown" in done.stderr
