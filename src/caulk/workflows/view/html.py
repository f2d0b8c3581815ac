"""Writes the page to its file: whole or not at all, and never over something that is not a page."""

import contextlib
import os
from pathlib import Path

from caulk.errors import UsageError
from caulk.report.html import render
from caulk.workflows.runs.analysis import RunAnalysis

_ENDINGS = (".html", ".htm")


def check(name: str) -> None:
    """Raises UsageError if the page cannot go there. It is called before the work, so that a slip costs no wait."""
    path = Path(name)
    try:
        if not name or name.endswith(os.sep) or path.is_dir():
            problem = "is a folder" if name else "is empty"
            raise UsageError(f"--html {name!r} {problem}: write `caulk report [RUN] --html report.html`")
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {name!r}: there is no folder {str(path.parent)!r}; make it first")
        start = b""
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(64).lstrip().lower()
    except OSError as error:
        raise _unwritable(name, error) from error
    target = os.path.realpath(path)
    if start.startswith(b"sqlite format") or target.endswith((".sqlite", ".sqlite-journal")):
        raise UsageError(f"--html {name!r} would take the place of a record: name a file such as report.html")
    if start and not (start.startswith(b"<!doctype html") or target.lower().endswith(_ENDINGS)):
        raise UsageError(f"--html {name!r} would overwrite a file that is no page: name one such as report.html")


def write(name: str, analysis: RunAnalysis, command: str, is_redacted: bool) -> int:
    """Writes the page, and returns its size."""
    page = render(analysis.verdict, analysis.histories, command, is_redacted).encode()
    target = Path(os.path.realpath(name))
    draft = target.with_name(f".caulk-{os.getpid()}.html")
    try:
        if Path(name).exists() and not Path(name).is_file():  # a pipe or a device
            Path(name).write_bytes(page)
        else:
            draft.write_bytes(page)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise _unwritable(name, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return len(page)


def _unwritable(name: str, error: OSError) -> UsageError:
    return UsageError(f"cannot write {name!r} ({error.strerror}): name a file in a folder that you can write to")
