"""Finds a run's records and its `ignore` list, and takes a record from its file to its verdict."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from caulk.diagnosis.diagnose import Examination, examine
from caulk.diagnosis.merge import Part, part_of
from caulk.diagnosis.policy import Policy
from caulk.errors import UsageError, working_folder
from caulk.imports import unshadowed
from caulk.record import store
from caulk.record.run import Record
from caulk.record.schema import flaw_of
from caulk.supervisor.identity import is_lost

RUNS = Path(".caulk")
STAMP, JOB_PREFIX = "%Y%m%d-%H%M%S", "job-"  # of the folders there


class Diagnosed(NamedTuple):
    examination: Examination  # all the evidence, which only charts need. It is large.
    part: Part  # the record's own verdict, and what a merge with other records needs


def read_record(file: Path) -> Record:
    """Reads a record, and marks it as lost if it has no ending and its supervisor is gone."""
    record = store.read(file)
    if is_lost(record.header, file):
        record = store.read(file) if store.read_header(file).ended != "running" else record  # it may have ended since
        if record.header.ended == "running":
            record.header.ended = "lost"
    return record


def diagnose_file(file: Path, ignored: frozenset[str], read: Callable[[Path], Record] = read_record) -> Diagnosed:
    """Reads one record, checks that it is sound, and diagnoses it. Raises UsageError if it is damaged."""
    with blaming(file):
        record = read(file)
        if flaw := flaw_of(record):
            raise UsageError(f"{str(file)!r} is damaged ({flaw}): copy it again, or name another run")
        examination = examine(record, Policy(ignored))
        return Diagnosed(examination, part_of(examination))


@contextlib.contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Turns an error in the block into a UsageError that names the file.

    Damage can take more shapes than any check knows.
    """
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise UsageError(
            f"{str(file)!r} cannot be analysed ({error!r:.200}). It is probably damaged: copy it again, or name "
            "another run. If it is just as caulk wrote it, report this as a bug, with the file"
        ) from error


def newest_run() -> Path:
    """One record of the newest run in .caulk/.

    Default folders are named by their time, so that copying them changes nothing.
    """
    patterns = (f"*/{store.PATTERN}", f"{JOB_PREFIX}*/{store.RESTART_PREFIX}*/{store.PATTERN}")
    files = {file.parent: file for pattern in patterns for file in sorted(RUNS.glob(pattern))}
    if not files:
        raise UsageError(f"there is no run in {RUNS}/ here: name a run's folder, or make one with `caulk run`")
    return max(files.values(), key=_age)


def _age(file: Path) -> tuple[bool, str]:
    name = file.relative_to(RUNS).parts[0]
    with contextlib.suppress(UsageError):
        name = (
            time.strftime(STAMP, time.gmtime(store.read_header(file).started)) if name.startswith(JOB_PREFIX) else name
        )
    return name[:1].isdigit(), name


def ignored_fingerprints(folder: Path | None = None) -> frozenset[str]:
    """`ignore` under [tool.caulk] in the pyproject.toml that is nearest to `folder`, or to the working folder."""
    folder = folder or Path(working_folder())
    file = next(filter(os.path.isfile, (parent / "pyproject.toml" for parent in (folder, *folder.parents))), None)
    if file is None:
        return frozenset()
    try:
        text = file.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError:
        return frozenset()
    tools = _parse_toml(text, file).get("tool") if "caulk" in text else None  # or it is not our business
    settings = tools.get("caulk", {}) if isinstance(tools, dict) else {}
    ignored = settings.get("ignore", []) if isinstance(settings, dict) and set(settings) <= {"ignore"} else None
    if not isinstance(ignored, list) or not all(isinstance(entry, str) for entry in ignored):
        raise UsageError(f'[tool.caulk] in {str(file)!r} has one setting: write it as ignore = ["fingerprint", ...]')
    return frozenset(entry.strip().lower() for entry in ignored)


def _parse_toml(text: str, file: Path) -> dict[str, Any]:
    with unshadowed():
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            try:
                import tomli as tomllib
            except ModuleNotFoundError:
                raise UsageError(f"Python 3.10 needs tomli to read {str(file)!r}: pip install tomli") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"cannot read [tool.caulk] in {str(file)!r} ({error}): correct the file") from error
