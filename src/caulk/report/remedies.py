"""What --fix and the governor did and left, and the command to try next."""

from caulk import units
from caulk.diagnosis.verdict import NOTE, Buffer, Governing, Verdict

_MOST_BUFFERS = 4
_ACTIONS = {
    "collect": ("collection", "collections"),
    "full-collect": ("full collection", "full collections"),
    "trim": ("trim of the heap", "trims of the heap"),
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
            "The governor did not run: the program took no env step or update, and its main thread allocated little, "
            "ran no Python or had gc disabled. Call the step() of a caulk.Governor in your loop."
        )
    return [*said, _left_by_fix(verdict)] if verdict.fixed else said


def _left_by_fix(verdict: Verdict) -> str:
    alarms = [finding for finding in verdict.findings if finding.severity != NOTE]
    if not alarms:
        return "" if verdict.verdict == "inconclusive" else "--fix left no leak and no waste."
    left = ", ".join(f"{number} ({finding.kind})" for number, finding in enumerate(alarms, 1))
    how = "" if any(finding.cure for finding in alarms) else " Make the edit that is under Fix, and run it again."
    return f"--fix left {'finding' if len(alarms) == 1 else 'findings'} {left}, which only an edit can mend.{how}"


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
    where = f", in {governor.processes} processes" if governor.processes > 1 else ""
    return f"Governor{where}: {'; '.join(parts) or 'nothing was called for'}. It took {governor.share:.1%} of the time."


def substitution(buffer: Buffer) -> str:
    size = f" ({units.size(buffer.stock_bytes)} when full)" if buffer.stock_bytes else ""
    name = f"{buffer.library}'s {buffer.stock or 'replay buffer'}{size}"
    if buffer.outcome == "replaced":
        return f"--fix put the compact replay buffer in place of {name}."
    return (
        f"--fix left {name} alone: {buffer.reason}."
        if buffer.outcome == "left"
        else f"{name} is back: {buffer.reason}."
    )
