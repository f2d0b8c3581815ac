"""What --fix and the governor did and left, and the command to try next."""

from caulk import units
from caulk.diagnosis.verdict import NOTE, Buffer, Governing, Verdict

_MOST_BUFFERS = 4
_ACTIONS = {
    "collect": ("garbage collection", "garbage collections"),
    "full-collect": ("full garbage collection", "full garbage collections"),
    "trim": ("call of malloc_trim()", "calls of malloc_trim()"),
    "gpu-release": ("release of the GPU cache", "releases of the GPU cache"),
}


def sentences(verdict: Verdict) -> list[str]:
    """One paragraph for each remedy, and under --fix one for what is left."""
    said = [substitution(buffer) for buffer in verdict.buffers[:_MOST_BUFFERS]]
    if verdict.applied:
        said.insert(0, "Set at launch by --fix: " + " ".join(f"{name}={value}" for name, value in verdict.applied))
    if verdict.governor:
        said.append(governing(verdict.governor))
    elif verdict.fixed:
        said.append(
            "caulk's governor, which frees memory as the run goes, did not run: the program took no env step or "
            "update, and its main thread allocated little, ran no Python or had gc disabled. Make a caulk.Governor, "
            "and call its step() in your loop."
        )
    return [*said, _left_by_fix(verdict)] if verdict.fixed else said


def _left_by_fix(verdict: Verdict) -> str:
    alarms = [finding for finding in verdict.findings if finding.severity != NOTE]
    if not alarms:
        return "" if verdict.verdict == "inconclusive" else "--fix left no leak and no waste."
    left = ", ".join(f"{number} ({finding.kind})" for number, finding in enumerate(alarms, 1))
    how = "" if any(finding.cure for finding in alarms) else " Make the edit that is under Fix, and run it again."
    return (
        f"--fix left {'finding' if len(alarms) == 1 else 'findings'} {left}, which only an edit of the code can "
        f"fix.{how}"
    )


def patch_command(verdict: Verdict, report_command: str) -> str | None:
    """The command that writes the edits, if any finding's cure may be mechanical."""
    if not any(finding.cure and finding.severity != NOTE for finding in verdict.findings):
        return None
    return "caulk patch" + report_command.removeprefix("caulk report").removesuffix(" --redact")


def governing(governor: Governing) -> str:
    parts = [
        f"{units.count(action.runs)} {_ACTIONS.get(action.action, [action.action] * 2)[action.runs != 1]} gave back "
        f"{units.size(action.bytes)} in {1000 * action.seconds:,.0f} ms"
        for action in governor.actions
    ]
    where = f" in {governor.processes} processes" if governor.processes > 1 else ""
    done = f"freed memory{where}: {'; '.join(parts)}" if parts else f"found no memory to free{where}"
    return f"caulk's governor {done}. It took {governor.share:.1%} of the time."


def substitution(buffer: Buffer) -> str:
    name = f"{buffer.library}'s {buffer.stock or 'replay buffer'}"
    size = units.size(buffer.stock_bytes) if buffer.stock_bytes else ""
    if buffer.outcome == "replaced":
        saved = f", which would have taken {size} when full" if size else ""
        return f"--fix put caulk's compact replay buffer in place of {name}{saved}."
    name += f" ({size} when full)" if size else ""
    return (
        f"--fix left {name} alone: {buffer.reason}."
        if buffer.outcome == "left"
        else f"--fix had to put {name} back: {buffer.reason}."
    )
