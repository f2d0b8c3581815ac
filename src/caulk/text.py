"""Text for a terminal, which both the verdict and the in-process answers use."""

from collections.abc import Iterator, Sequence
from typing import Protocol

LABEL_WIDTH = 17


class _Link(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def remark(self) -> str: ...
    @property
    def culprit(self) -> bool: ...


def printable(text: str) -> str:
    """Names and source lines are the program's, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def draw_path(path: Sequence[_Link], label: str, encoding: str | None) -> Iterator[str]:
    corner = "└" if (encoding or "").lower().startswith("utf") else "\\"
    for depth, link in enumerate(path):
        start = label.ljust(LABEL_WIDTH) if depth == 0 else " " * (LABEL_WIDTH + 2 * depth - 2) + f"{corner} "
        marker = "   <- this one" if link.culprit and len(path) > 1 else ""
        yield f"{start}{link.text.strip()}   {link.remark}{marker}".rstrip()


def package_name(name: str) -> str:
    """As installers compare them."""
    return "-".join(filter(None, name.lower().replace("_", "-").replace(".", "-").split("-")))
