"""What caulk has cost a run."""

from collections.abc import Iterable

from caulk.diagnosis.verdict import Overhead
from caulk.record.run import Header, Record


def of_record(header: Header) -> Overhead | None:
    """None if the record has no CPU times, as one from an older caulk has not."""
    program_seconds = header.tree_seconds - header.probe_seconds
    if program_seconds <= 0:
        return None
    return Overhead(round(header.probe_seconds + header.supervisor_seconds, 3), program_seconds)


def census_share(record: Record) -> float | None:
    """The share of the run's time that censuses took, in the process where it is highest."""
    seconds = record.header.seconds
    return max((one.census_seconds / seconds for one in record.processes if one.python and seconds), default=None)


def of_all(overheads: Iterable[Overhead | None]) -> Overhead | None:
    """The sum over the records of one job."""
    known = [overhead for overhead in overheads if overhead]
    if not known:
        return None
    return Overhead(sum(one.added_seconds for one in known), sum(one.program_seconds for one in known))
