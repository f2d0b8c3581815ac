"""The verdict of a run that may have many records.

A process takes a sixth of a second to diagnose. So each supervisor of a job leaves its conclusion in its record, now
and then and at its end, and few records are diagnosed here, one at a time on each core.
"""

import contextlib
import functools
import gc
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import caulk
from caulk.diagnosis.merge import Part, brought_forward, merge
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.schema import from_plain, to_plain
from caulk.record.writer import Writer
from caulk.supervisor.identity import is_lost
from caulk.workflows.runs.load import diagnose_file

_MOST_FRESH = 4  # records of a running or killed job, which are then all diagnosed as they are now
_FULLEST = 2  # in a larger job, so many are
_FEWEST_FOR_CORES = 2
_MOST_CORES = 8
_DECIDING_CODE = ("diagnosis/**/*.py", "record/*.py", "settings.py", "units.py")


def diagnose_run(run: Path, ignored: frozenset[str]) -> Verdict:
    """The verdict of all the records in a run's folder."""
    return merged(parts_of(store.find_all(run), ignored))


def leave_conclusion(writer: Writer, ignored: frozenset[str]) -> Verdict:
    """Diagnoses a finished record, and stores the result in it for readers of the whole run."""
    part = diagnose_file(writer.path, ignored).part
    writer.conclude(basis_of(ignored), json.dumps(part, default=to_plain))
    return part.verdict


def basis_of(ignored: frozenset[str]) -> str:
    """The key of a stored conclusion. It is reused only by the same code, under the same `ignore` list."""
    return " ".join((caulk.__version__, f"code:{_code_digest()}", *sorted(ignored)))


@functools.cache
def _code_digest() -> str:
    """A digest of the source that a conclusion depends on."""
    root, digest = Path(caulk.__file__).parent, hashlib.sha256()
    for file in sorted(file for pattern in _DECIDING_CODE for file in root.glob(pattern)):
        with contextlib.suppress(OSError):  # such as an editor's lock, which is a link to nothing
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def parts_of(files: Sequence[Path], ignored: frozenset[str], on_all_cores: bool = False) -> list[Part | UsageError]:
    """Each record's part of the verdict, stored or fresh, or the error that it gave.

    `on_all_cores` forks, which only a command of ours may do.
    """
    known = _usable({file: part for file in files if len(files) > 1 and (part := _left_in(file, ignored))}, len(files))
    rest = [file for file in files if file not in known]
    diagnosed: Iterable[Part | UsageError] = (_diagnosed(file, ignored) for file in rest)
    if on_all_cores and len(rest) >= _FEWEST_FOR_CORES and hasattr(os, "sched_getaffinity"):
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        cores = min(len(os.sched_getaffinity(0)), _MOST_CORES)
        with contextlib.suppress(OSError), ProcessPoolExecutor(cores, get_context("fork")) as pool:
            diagnosed = list(pool.map(_diagnosed, rest, [ignored] * len(rest)))
    found = {**known, **dict(zip(rest, diagnosed, strict=True))}
    return [found[file] for file in files]


def _left_in(file: Path, ignored: frozenset[str]) -> Part | None:
    """The conclusion that is stored in a record, if it has one that this code can use."""
    try:
        text = store.read_conclusion(file, basis_of(ignored))
        part = from_plain(Part, json.loads(text)) if text else None
        if part:
            merge([part, part])  # which raises at a value that it does not know
        return part
    except (UsageError, TypeError, ValueError, LookupError, StopIteration, RuntimeError):
        return None


def _usable(left: dict[Path, Part], count: int) -> dict[Path, Part]:
    """The final conclusions, and in a large job the earlier ones too, but for the records that matter most."""
    final = {file: part for file, part in left.items() if part.verdict.ended != "running"}
    if count - len(final) <= _MOST_FRESH:
        return final
    later = {}
    for file in left.keys() - final.keys():
        with contextlib.suppress(UsageError):
            header, last = store.read_latest(file)
            header.ended = "lost" if is_lost(header, file) else header.ended
            later[file] = brought_forward(left[file], header, last), last.headroom / max(last.limit, 1)
    fullest = sorted(later, key=lambda file: later[file][1])[:_FULLEST]
    return final | {file: part for file, (part, _) in later.items() if file not in fullest}


def _diagnosed(file: Path, ignored: frozenset[str]) -> Part | UsageError:
    try:
        return diagnose_file(file, ignored).part
    except UsageError as error:
        return UsageError(str(error))  # with no traceback, which would keep the record
    finally:
        gc.collect()  # the holders are in cycles


def merged(parts: Sequence[Part | UsageError]) -> Verdict:
    """Merges the parts into one verdict. One node's damaged record does not take the others with it."""
    faults = [part for part in parts if isinstance(part, UsageError)]
    if len(faults) == len(parts):
        raise faults[0]
    return merge([part for part in parts if isinstance(part, Part)], [f"{fault}." for fault in faults])
