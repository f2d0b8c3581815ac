"""A process's share of the pages that it has in common with others."""

import functools
import os
from typing import NamedTuple

from caulk.supervisor import proc


class Share(NamedTuple):
    """In bytes. In the first two, a page that n processes have counts as one nth."""

    private: int  # anonymous and swapped
    shared_memory: int
    anonymous: int  # in full
    in_common: int  # written pages that another process has too


def share_of(pid: int) -> Share | None:
    """None if the process cannot be read. Before Linux 5.3 the kernel gives no such sums, so they are made here."""
    if _has_sums():
        sums = {name: 1024 * size for name, size in proc.fields(pid, "smaps_rollup").items()}
        if "Pss_Anon" not in sums:
            return None
        return Share(sums["Pss_Anon"] + sums["SwapPss"], sums["Pss_Shmem"], sums["Anonymous"], sums["Shared_Dirty"])
    shares = [_share_of_mapping(mapping) for mapping in proc.smaps(pid)]
    return Share(*map(sum, zip(*shares, strict=True))) if shares else None


def _share_of_mapping(mapping: proc.Mapping) -> Share:
    if mapping.is_shared_memory:
        return Share(0, mapping.proportional, 0, mapping.shared_dirty)
    private = mapping.proportional * mapping.anonymous // max(mapping.resident, 1)  # the rest is a file's
    return Share(private + mapping.swapped, 0, mapping.anonymous, mapping.shared_dirty)


@functools.cache
def _has_sums() -> bool:
    return "Pss_Anon" in proc.fields(os.getpid(), "smaps_rollup")


@functools.cache
def is_reported() -> bool:
    """Whether the kernel knows that a page is shared. gVisor charges each process for all that it maps.

    Every program here has pages in common with another, if only the C library's, so none at all means no.
    """
    return _has_sums() or any(mapping.proportional < mapping.resident for mapping in proc.smaps(os.getpid()))


def most_for_others() -> int | None:
    """An upper bound on what all other processes use together: the machine's own total, less ours."""
    total = proc.total(proc.machine_fields(), "AnonPages", "Shmem")
    return None if total is None else max(total - proc.size_by_mappings(os.getpid()), 0)
