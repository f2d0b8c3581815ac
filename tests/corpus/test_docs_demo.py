"""The demo's verdict in the manual is the one that caulk gives, and the demo has the patch that the manual shows."""

import re

import manual
import pytest
from manual import DOCS, README, read
from paths import ROOT

GETTING_STARTED = DOCS / "getting-started.md"


@pytest.fixture
def demo(project):
    done = project.caulk("run", project.write(read(ROOT / "examples" / "leaky_dqn.py"), "leaky_dqn.py"))
    assert done.returncode == 0, done.stderr
    return done


def words_of_findings(verdict):
    """Without the figures and their units, which differ from run to run."""
    findings = re.search(r"^1\. .*?(?=^[A-Z]|\Z)", verdict, flags=re.MULTILINE | re.DOTALL)[0]
    return re.findall(r"[A-Za-z_]{3,}|\.py:\d+", findings)


@pytest.mark.slow_when_live
@pytest.mark.parametrize("page", [README, GETTING_STARTED], ids=manual.name_of)
def test_the_verdict_that_a_page_shows_is_the_demos(demo, page):
    shown = manual.blocks(read(page), "text")[0].replace("examples/", "")
    assert words_of_findings(shown) == words_of_findings(demo.stderr), f"Paste this into the page:\n{demo.stderr}"


@pytest.mark.slow_when_live
def test_the_patch_that_getting_started_shows_is_the_demos(project, demo):
    def changed_lines(text):
        return re.findall(r"^[-+] .*", text, flags=re.MULTILINE)

    shown = manual.blocks(read(GETTING_STARTED), "text")[1]
    assert changed_lines(project.caulk("patch").stdout) == changed_lines(shown) != []
