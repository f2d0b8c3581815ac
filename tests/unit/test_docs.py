"""The manual's links and paths lead somewhere, and its commands are ones that caulk accepts."""

import re
import shlex

import manual
import pytest
from manual import DOCS, PAGES, README, name_of, prose, read
from paths import ROOT

from caulk.cli import dispatch

PACKAGE = ROOT / "src" / "caulk"

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(read(page))))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(read(page)), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def target_of(page, link):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def resolves(page, link):
    target, anchor = target_of(page, link), link.partition("#")[2]
    return target.exists() and (not anchor or anchor in anchors(target))


def repository_paths(page):
    """The paths in a page that begin with a folder of the repository or of the package."""
    folders = [".ci", "benchmarks", "docs", "examples", "src", "tests", "tools"]
    folders += [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    return sorted(set(re.findall(rf"(?<![\w/.-])(?:{'|'.join(folders)})/[\w/.-]*[\w/]", read(page))))


def caulk_commands(page):
    """The arguments of each call of caulk in a page's shell blocks."""
    for block in manual.blocks(read(page), "sh"):
        for line in block.splitlines():
            words = shlex.split(line.partition(" > ")[0], comments=True)
            if "caulk" in words:
                yield words[words.index("caulk") + 1 :]


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {target_of(README, link) for link in links(README)} == {README}


def test_every_picture_is_shown():
    assert set((DOCS / "pictures").iterdir()) <= {target_of(page, link) for page in PAGES for link in links(page)}


@each_page
def test_each_path_of_the_repository_that_a_page_names_exists(page):
    assert [
        path for path in repository_paths(page) if not (ROOT / path).exists() and not (PACKAGE / path).exists()
    ] == []


def test_each_page_that_the_source_names_exists():
    files = [path for suffix in ("py", "c", "h", "html") for path in PACKAGE.rglob(f"*.{suffix}")]
    named = {link for path in files for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", read(path))}
    assert named and [link for link in named if not resolves(README, link)] == []


def test_each_make_target_that_a_page_names_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), flags=re.MULTILINE))
    text = "\n".join(map(read, PAGES))
    assert set(re.findall(r"(?:`|^(?=make [\w-]+(?:$|  )))make ([\w-]+)", text, flags=re.MULTILINE)) <= targets


@pytest.mark.parametrize(
    "words", [words for page in PAGES for words in caulk_commands(page)], ids=lambda words: " ".join(words)
)
def test_a_command_in_a_shell_block_parses(words):
    assert dispatch._parse(words).execute.__module__ == f"caulk.cli.{words[0]}"
