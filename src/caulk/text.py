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
    """Escapes what is not printable. Names and source lines are the program's, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def cell_name(number: int) -> str:
    """What stands for the file of a notebook's cell, as in IPython's tracebacks."""
    return f"Cell In[{number}]"


def file_and_line(file: str, line: int) -> str:
    """`train.py:7`, or `Cell In[3], line 7`. An installed file is named from its package on."""
    return f"{file}, line {line}" if file.startswith("Cell In[") else f"{file.rpartition('-packages/')[2]}:{line}"


def draw_path(path: Sequence[_Link], label: str) -> Iterator[str]:
    """The lines of a holder path, each link under the last."""
    for depth, link in enumerate(path):
        start = label.ljust(LABEL_WIDTH) if depth == 0 else " " * (LABEL_WIDTH + 2 * depth - 2) + "└ "
        marker = "   <- this one" if link.culprit and len(path) > 1 else ""
        yield f"{start}{link.text.strip()}   {link.remark}{marker}".rstrip()


def for_stream(text: str, stream: object) -> str:
    """The text as it is to be shown on a stream: unless that takes Unicode, a backslash draws the paths' corners."""
    if (getattr(stream, "encoding", None) or "").lower().startswith("utf"):
        return text
    # Only a corner that draw_path made: one in the program's own names or lines is not ours to change.
    indent = " " * LABEL_WIDTH
    return "\n".join(
        line.replace("└", "\\", 1) if line.startswith(indent) and line.lstrip(" ")[:2].rstrip() == "└" else line
        for line in text.split("\n")
    )


def package_name(name: str) -> str:
    """A package's name as installers compare it."""
    return "-".join(filter(None, name.lower().replace("_", "-").replace(".", "-").split("-")))
