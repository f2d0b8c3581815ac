"""Turns a record's places and processes into the sites and findings that a user reads."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property

from caulk.diagnosis.verdict import HOST, LEAK, Action, Finding, Link, Memory, Site
from caulk.record.census import Place
from caulk.record.run import DAEMON, Process, Record
from caulk.text import cell_name, file_and_line


def name_of(process: Process) -> str:
    role = f"{process.role} {process.role_name!r}" if process.role_name else process.role
    name = process.name if process.role == DAEMON or not role else role
    return name if process.rank is None else f"{name}, rank {process.rank}"


def process_name(process: Process, record: Record) -> str:
    """A process's name on the page, in the live view and in `caulk.open_run`."""
    role = ", main" if process is record.processes[0] and len(record.processes) > 1 else ""
    return f"{'resource tracker' if process.is_tracker else name_of(process) or 'process'} (pid {process.pid}{role})"


def fingerprint(kind: str, identity: str) -> str:
    """What a user writes under `ignore`. Its input must never change for a finding that has been released."""
    return hashlib.sha256(f"{kind} {identity}".encode(errors="replace")).hexdigest()[:12]


class FindingBuilder:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.processes = {process.number: process for process in record.processes}
        self._probed_pids = {process.pid for process in record.processes if process.python}

    @cached_property
    def governed(self) -> dict[int, dict[str, Action]]:
        """By process number: the latest totals of each of its governor's actions."""
        latest: dict[int, dict[str, Action]] = {}
        for event in self.record.events:
            if event.kind == "governor" and event.process in self.processes:
                action = Action(*(event.facts[field] for field in ("name", "runs", "paid", "seconds", "bytes")))
                latest.setdefault(event.process, {})[action.action] = action
        return latest

    def _file_name(self, line: Place) -> str:
        if line.file in self.record.header.cells:
            return cell_name(self.record.header.cells[line.file])
        return line.file.removeprefix(self.record.header.folder.rstrip("/") + "/") if line.user else line.file

    def where(self, line: Place) -> str:
        return file_and_line(self._file_name(line), line.line)

    def site(self, line: Place | None, verb: str = "Allocated") -> Site | None:
        if line is None:
            return None
        source = self.record.source_lines.get((line.file, line.line), "")
        return Site(self._file_name(line), line.line, line.function, source, verb)

    def finding(
        self,
        kind: str,
        severity: str,
        process: Process,
        evidence: Sequence[str],
        fix: str | None,
        site: Site | None = None,
        path: tuple[Link, ...] = (),
        size: float = 0,
        summary: str = "",
        memory: Memory = HOST,
        graded_by_rate: bool = True,
    ) -> Finding:
        """Builds a finding with its fingerprint, and as yet no rate."""
        # No line number, and a line only where there is no holder, so that edits elsewhere leave it the same.
        culprit = next((index for index, link in enumerate(path) if link.culprit), None)
        if culprit is not None:
            identity = "".join(link.in_full or link.text for link in path[: culprit + 1])
        elif site:
            # A cell's number changes each time that it runs, and the file name of its code does not.
            files = {cell_name(number): file for file, number in self.record.header.cells.items()}
            identity = f"{os.path.basename(files.get(site.file, site.file))} {site.function}"
        else:
            identity = "" if process.python else process.name
        return Finding(
            kind=kind,
            severity=severity,
            pids=(process.pid,),
            bytes=round(size),
            site=site,
            path=path,
            evidence=tuple(evidence),
            fix=fix,
            fingerprint=fingerprint(kind, identity if memory == HOST else f"{identity} on a GPU"),
            in_workers=process.parent_pid in self._probed_pids,
            summary=summary,
            memory=memory,
            graded_by_rate=graded_by_rate,
            may_be_bounded=severity == LEAK and not process.python and process.role != DAEMON,
        )
