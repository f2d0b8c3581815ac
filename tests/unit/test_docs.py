"""The manual names the whole public API, and its links lead somewhere."""

import re

import pytest
from paths import ROOT

import caulk
import caulk.rl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


@pytest.mark.parametrize("package", [caulk, caulk.rl], ids=lambda package: package.__name__)
def test_the_api_page_has_a_row_for_each_public_name(package):
    section = prose(ROOT / "docs" / "api.md").partition(f"\n## {package.__name__}\n")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)", section, flags=re.MULTILINE)) == sorted(package.__all__)


def test_links_and_anchors_resolve():
    assert not [f"{page.name}: {link}" for page in PAGES for link in links(page) if not resolves(page, link)]


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))
