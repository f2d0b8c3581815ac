"""The manual names the whole public API, and its links and paths lead somewhere."""

import re

import pytest
from paths import ROOT

import caulk
import caulk.rl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGE = ROOT / "src" / "caulk"
# The files that docs/extending.md has its reader write.
EXAMPLES = {"tests/corpus/cases/frames_cartpole.py"}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def repository_paths(page):
    """The paths in a page that begin with a folder of the repository or of the package."""
    folders = [".ci", "benchmarks", "docs", "examples", "src", "tests"]
    folders += [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(folders)})/[\w/.-]*[\w/]", page.read_text(encoding="utf-8"))
    return sorted(set(paths) - EXAMPLES)


@pytest.mark.parametrize("package", [caulk, caulk.rl], ids=lambda package: package.__name__)
def test_the_api_page_has_a_row_for_each_public_name(package):
    section = prose(ROOT / "docs" / "api.md").partition(f"\n## {package.__name__}\n")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)", section, flags=re.MULTILINE)) == sorted(package.__all__)


def test_links_and_anchors_resolve():
    assert not [f"{page.name}: {link}" for page in PAGES for link in links(page) if not resolves(page, link)]


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_path_of_the_repository_that_a_page_names_exists(page):
    assert [
        path for path in repository_paths(page) if not (ROOT / path).exists() and not (PACKAGE / path).exists()
    ] == []


def test_each_make_target_that_a_page_names_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), flags=re.MULTILINE))
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(re.findall(r"(?:`|^(?=make [\w-]+(?:$|  )))make ([\w-]+)", text, flags=re.MULTILINE)) <= targets
