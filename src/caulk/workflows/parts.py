"""The verdict of a run that may have many records.

A process takes a sixth of a second to diagnose. So each supervisor of a job leaves its conclusion in its record, and
only the records that have none are diagnosed here, one at a time on each core.
"""

import contextlib
import gc
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import caulk
from caulk.diagnosis.diagnose import examine
from caulk.diagnosis.merge import Part, merge, part_of
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.plain import from_plain, to_plain
from caulk.record.run import Record
from caulk.record.soundness import flaw_of
from caulk.workflows.judge import load

_FEWEST_FOR_CORES = 4  # records
_MOST_CORES = 8


def judge_run(run: Path, ignored: frozenset[str]) -> Verdict:
    return merged(parts_of(store.find_all(run), ignored))


def leave_conclusion(writer: store.Writer, ignored: frozenset[str]) -> Verdict:
    """For a record that is finished."""
    part = part_of(examine(load(writer.path)), ignored)
    writer.conclude(_basis(ignored), json.dumps(part, default=to_plain))
    return part.verdict


def _basis(ignored: frozenset[str]) -> str:
    return " ".join((caulk.__version__, *sorted(ignored)))


def parts_of(files: Sequence[Path], ignored: frozenset[str], on_all_cores: bool = False) -> list[Part | UsageError]:
    """`on_all_cores` forks, which only a command of ours may do."""
    known = {file: part for file in files if len(files) > 1 and (part := _left_in(file, ignored))}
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
    try:
        text = store.read_conclusion(file, _basis(ignored))
        return from_plain(Part, json.loads(text)) if text else None
    except (UsageError, TypeError, ValueError, LookupError):
        return None


def _diagnosed(file: Path, ignored: frozenset[str]) -> Part | UsageError:
    try:
        with blaming(file):
            return part_of(examine(load_sound(file)), ignored)
    except UsageError as error:
        return UsageError(str(error))  # with no traceback, which would keep the record
    finally:
        gc.collect()  # the holders are in cycles


def load_sound(file: Path) -> Record:
    record = load(file)
    if flaw := flaw_of(record):
        raise UsageError(f"{str(file)!r} is damaged ({flaw}): copy it again, or name another run")
    return record


@contextlib.contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Damage can take more shapes than any check knows."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise UsageError(
            f"{str(file)!r} cannot be judged ({error!r:.200}). It is probably damaged: copy it again, or name another "
            "run. If it is just as caulk wrote it, report this as a bug, with the file"
        ) from error


def merged(parts: Sequence[Part | UsageError]) -> Verdict:
    """One node's damaged record does not take the others with it."""
    faults = [part for part in parts if isinstance(part, UsageError)]
    if len(faults) == len(parts):
        raise faults[0]
    return merge([part for part in parts if isinstance(part, Part)], [f"{fault}." for fault in faults])
