"""Reads the manual: its pages, sections, tables and code blocks."""

import re

from paths import ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The keys of these JSON objects are the run's own names, and no fields.
_FREE_FORM = ("packages", "settings", "applied")


def name_of(page):
    return str(page.relative_to(ROOT))


def read(page):
    return page.read_text(encoding="utf-8")


def prose(text):
    return _FENCE.sub("", text)


def blocks(text, language):
    return [code for tag, code in _FENCE.findall(text) if tag == language]


def code_spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]


def sections(page):
    """The text under each second-level heading, up to the next heading of any level."""
    return dict(re.findall(r"^## ([^\n]+)\n(.*?)(?=^##|\Z)", read(page), flags=re.MULTILINE | re.DOTALL))


def rows(text):
    """Each table row that names something in its first cell: those names, and the code spans of the other cells."""
    cells = re.findall(r"^\| (`.*?`) \|(.*)$", text, flags=re.MULTILINE)
    return [(code_spans(first), code_spans(rest)) for first, rest in cells]


def names(text):
    return [name for named, _ in rows(text) for name in named]


def check_json(heading, objects):
    """Asserts that a section of the JSON reference has a row for exactly the fields of these objects.

    A field that is nested in one of those must be named somewhere on the page.
    """
    page = DOCS / "reference" / "json.md"
    fields = {field for one in objects for field in one} - {"schema"}
    documented = names(sections(page)[heading])
    assert sorted(documented) == sorted(fields), f"{heading}: {set(documented) ^ fields}"
    missing = set(_nested_fields(objects)) - set(code_spans(read(page)))
    assert not missing, f"{name_of(page)} does not name {missing}"


def _nested_fields(value):
    if isinstance(value, list):
        for item in value:
            yield from _nested_fields(item)
    elif isinstance(value, dict):
        for field, inner in value.items():
            yield field
            if field not in _FREE_FORM and not (field == "parts" and isinstance(inner, dict)):
                yield from _nested_fields(inner)
