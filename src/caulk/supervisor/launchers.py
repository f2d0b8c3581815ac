"""What torchrun, Slurm and mpirun say in a process's environment."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# torchrun's come first: its workers under one Slurm task all have that task's number.
_RANKS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_TORCHRUN = re.compile(r"(?:^|[/\0])(?:torchrun|torch\.distributed\.(?:run|launch))\0")
_NODE_RANK = re.compile(r"\0--node[-_]rank[=\0](\d{1,9})\0")
_MOST_DIGITS = 9


class Task(NamedTuple):
    """One of a job's several supervisors."""

    part: str
    job: str  # the same for all of them, if the launcher says
    restarts: int  # by torchrun


def _number(environment: Mapping[str, str], name: str) -> int | None:
    text = environment.get(name, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS else None


def _rank(environment: Mapping[str, str]) -> int | None:
    for rank, size in _RANKS:
        if (_number(environment, size) or 0) > 1 and _number(environment, rank) is not None:
            return _number(environment, rank)
    return None


def rank_in(environment: Mapping[str, str], command: str) -> int | None:
    """A process's rank, if it has one.

    `command` has a NUL after each word. torchrun itself has no rank, though it may be a task of Slurm's.
    """
    return None if _TORCHRUN.search(command) else _rank(environment)


def task_of(environment: Mapping[str, str], command: Sequence[str]) -> Task | None:
    """The task of a job that this command is. None if nothing shows that the command is one of several."""
    words, rank = "".join(f"{word}\0" for word in command), _rank(environment)
    if rank is None and _TORCHRUN.search(words) and (given := _NODE_RANK.search(words)):
        rank = int(given[1])
    if rank is None:
        return None
    slurm = ".".join(
        str(n) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID") if (n := _number(environment, name)) is not None
    )
    elastic = re.sub(r"\W", "", environment.get("TORCHELASTIC_RUN_ID", ""))[:12].removeprefix("none")
    return Task(f"task {rank}", slurm or elastic, _number(environment, "TORCHELASTIC_RESTART_COUNT") or 0)


def attempt_of(environment: Mapping[str, str], task: Task | None) -> str:
    """A name for this start of a job that was requeued or restarted. Empty for its first."""
    requeues, restarts = _number(environment, "SLURM_RESTART_COUNT") or 0, task.restarts if task else 0
    if restarts and "SLURM_JOB_ID" in environment:  # each requeue counts its restarts anew
        return f"{requeues}.{restarts}"
    return str(requeues + restarts or "")


def array_element(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """In a job array, the array's id and this job's index."""
    array, index = _number(environment, "SLURM_ARRAY_JOB_ID"), _number(environment, "SLURM_ARRAY_TASK_ID")
    return None if array is None or index is None else (array, index)
