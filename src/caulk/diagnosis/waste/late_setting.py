"""A memory setting that was made after it had been read, that is spelled so that it does nothing, or that conflicts."""

import dataclasses
from collections.abc import Iterator

from caulk import settings
from caulk.diagnosis.growth.finding_builder import fingerprint
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import MOVE_SETTING, NOTE, WASTE, Cure, Finding
from caulk.record.run import Event, Process
from caulk.settings import CUDA, IMPORT, JAX, PROCESS_START, SETTINGS, TENSORFLOW, TORCH, Setting

# The flaws, as released fingerprints hash them. `_WORDS` has what the user reads.
_LATE, _CONFLICTS, _FAULTY = "set too late", "conflicts with another", "does not work as set"
_WORDS = {_LATE: "set too late", _CONFLICTS: "conflicts with another", _FAULTY: "does not work as set"}


def examine(resolution: Resolution) -> Iterator[Finding]:
    run = resolution.run
    found: dict[str, Finding] = {}  # a spawned worker runs the script's top again
    own: dict[int, list[Event]] = {}
    for event in run.record.events:
        if event.kind in ("setting", "reader"):
            own.setdefault(event.process, []).append(event)
    histories: dict[int, list[Event]] = {}  # by pid; a forked process starts with its parent's
    for process in run.record.processes:
        inherited = histories.get(process.parent_pid, []) if process.forked else []
        history = [event for event in inherited if event.time <= process.began] + own.get(process.number, [])
        histories[process.pid] = history
        for finding in (*_late(run, process, history), *_faulty(run, process, history)):
            found.setdefault(finding.fingerprint, finding)
    yield from found.values()


def _read_by(setting: Setting, earlier: list[Event], event: Event) -> Event | None:
    """The event at which a setting was read, if that was before it was assigned."""
    stage, readers = "import" if setting.when == IMPORT else "start", {setting.reader}
    if setting.name in settings.TORCH_CONFIGS and (imported := _other_backend_at_import(earlier, event)):
        return imported
    if setting.reader == CUDA:  # the driver knows; on a machine that has none, a framework's start stands for it
        started = event.facts["driver_started"]
        readers = set() if started is False else {JAX, TORCH, TENSORFLOW, *([CUDA] if started else [])}
    reads = (e for e in earlier if e.kind == "reader" and e.facts["stage"] == stage and e.facts["reader"] in readers)
    return next(reads, None)


def _other_backend_at_import(earlier: list[Event], event: Event) -> Event | None:
    """The import of torch, if it chose another allocator than this assignment names."""
    value = event.facts["value"] or ""
    for read in earlier if "backend" in value else ():
        if read.kind == "reader" and (read.facts["reader"], read.facts["stage"]) == (TORCH, "import"):
            then = next(filter(None, map(read.facts["values"].get, settings.TORCH_CONFIGS)), None)
            return read if settings.torch_backend(then) != settings.torch_backend(value) else None
    return None


def _late(run: RunData, process: Process, history: list[Event]) -> Iterator[Finding]:
    builder = run.builder
    in_force: dict[str, str | None] = {}
    for index, event in enumerate(history):
        if event.kind != "setting" or (setting := SETTINGS.get(event.facts["name"])) is None:
            continue
        name, value, read_by = setting.name, event.facts["value"], _read_by(setting, history[:index], event)
        if not (read_by or setting.when == PROCESS_START or event.facts["driver_started"]):
            continue
        if (
            value == in_force.setdefault(name, event.facts["previous"])
            or value is None
            or event.process != process.number
        ):
            continue
        later_programs = _later_programs(run, process, event)
        if any(other.pid == process.pid for other in later_programs) or (
            later_programs and (setting.reader == CUDA or not read_by)
        ):
            continue  # it was meant for them
        stage = read_by.facts["stage"] if read_by else None
        readers = {
            e.process for e in run.events("reader") if (e.facts["reader"], e.facts["stage"]) == (setting.reader, stage)
        }
        later_programs = [program for program in later_programs if program.number in readers]
        fix = "Set it at the top of the script, above the imports, or in the shell."
        line = line_of(read_by.stack) if read_by else None
        if setting.when == PROCESS_START:
            why, fix = f"{setting.reader} reads it {setting.when}", f"Set it in the shell: {name}={value} python ..."
        elif read_by:
            reader, where = read_by.facts["reader"], builder.where(line) if line else "an earlier call"
            why = f"it was read when {where} {'imported' if stage == 'import' else 'started'} {reader}"
        else:
            why = "the CUDA driver had already started and read it"
        evidence = [f"{name}={value} had no effect here: {why}."]
        if line and (source := builder.record.source_lines.get((line.file, line.line))):
            evidence.append(f"That line is: {source}")
        if later_programs:
            evidence.append("It reached only the processes that started later.")
        severity = WASTE if event.facts["by_user"] and not later_programs else NOTE
        if event.facts["by_user"] or setting.reader != CUDA:  # launchers set that one for their workers
            yield _finding(run, process, event, name, severity, evidence, fix, _LATE)


def _later_programs(run: RunData, process: Process, event: Event) -> list[Process]:
    """The new programs that this process goes on to start or become, and their own children. They read it afresh."""
    later_programs: list[Process] = []
    for other in run.record.processes:
        is_new = process.pid in (other.pid, other.parent_pid) and other is not process and not other.forked
        if (is_new or any(other.parent_pid == program.pid for program in later_programs)) and other.began >= event.time:
            if not other.is_tracker:
                later_programs.append(other)
    return later_programs


def _faulty(run: RunData, process: Process, history: list[Event]) -> Iterator[Finding]:
    """Judges the values that each framework has read, or would read now."""
    for reader in (JAX, TORCH, TENSORFLOW):
        values: dict[str, str] | None = None
        lines: dict[str, Event] = {}
        for event in history:
            if event.kind == "setting":
                lines[event.facts["name"]] = event
                if values is not None:
                    values[event.facts["name"]] = event.facts["value"] or ""
            elif event.facts["reader"] == reader:
                values = dict(event.facts["values"])
                if event.facts["stage"] == "start":
                    break
        for fault in settings.faults(reader, values or {}):
            evidence = [fault.problem]
            if fault.name not in lines:
                evidence.append("It comes from the environment that the run began in.")
            flaw = _CONFLICTS if fault.is_conflict else _FAULTY
            yield _finding(run, process, lines.get(fault.name), fault.name, WASTE, evidence, fault.fix, flaw)


def _finding(
    run: RunData,
    process: Process,
    event: Event | None,
    name: str,
    severity: str,
    evidence: list[str],
    fix: str,
    flaw: str,
) -> Finding:
    site = run.builder.site(line_of(event.stack) if event else None, "Set")
    finding = run.builder.finding(
        "late-setting", severity, process, evidence, fix, site, summary=f"{name} {_WORDS[flaw]}"
    )
    cure = Cure(MOVE_SETTING, name) if flaw == _LATE and SETTINGS[name].when != PROCESS_START else None
    return dataclasses.replace(finding, fingerprint=fingerprint("late-setting", f"{name} {flaw}"), cure=cure)
