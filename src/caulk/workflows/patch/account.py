"""What `caulk patch` says beside its diff."""

from collections.abc import Callable

from caulk import units
from caulk.diagnosis.verdict import Verdict
from caulk.patch.patch import Patch
from caulk.report.terminal import wrapped
from caulk.text import printable
from caulk.workflows.patch import outputs
from caulk.workflows.patch.verify import Verification

_INDENT, _LABEL, _COLUMN = 3, 24, 16
_OUTPUTS = {
    outputs.SAME: "The output is the same.",
    outputs.NOTHING: "The program prints nothing on stdout, so its results were not compared.",
    outputs.UNSEEDED: "Two runs without the patch print different things. Seed the program to compare its output.",
}
_CONCLUSIONS = {True: "Verified.", False: "Not verified.", None: "caulk cannot tell whether the patch works."}


def of_patch(patch: Patch) -> str:
    lines = []
    for outcome in patch.outcomes:
        at = f" at {outcome.place}" if outcome.place else ""
        lines.append(printable(f"{'Patched' if outcome.is_mended else 'No patch'}: {outcome.kind}{at}"))
        lines += wrapped(outcome.account, indent=_INDENT)
    return "".join(f"{line}\n" for line in lines)


def of_verification(verification: Verification) -> str:
    before, after = verification.before.verdict, verification.after.verdict
    lines = ["", _row("", "Before", "After"), _row("Verdict", before.verdict, after.verdict)]
    rows: dict[str, Callable[[Verdict], int | None]] = {
        "Growth after warm-up": _growth,
        "Peak memory": lambda verdict: verdict.peak_bytes,
        "With the buffers full": lambda verdict: verdict.forecast.plateau_bytes,
    }
    for name, figure in rows.items():
        if (sizes := (figure(before), figure(after))) != (None, None):
            lines.append(_row(name, *("-" if size is None else units.size(max(size, 0)) for size in sizes)))
    lines += [_speed(before, after), ""]
    if (output := verification.output) and output.outcome == outputs.DIFFERENT:
        lines.append(f"The output differs, first in line {output.line}:")
        lines += [
            printable(f"   {label}  {text[:200]}")
            for label, text in (("before", output.before), ("after ", output.after))
        ]
    elif output:
        lines += wrapped(_OUTPUTS[output.outcome])
    lines += wrapped(f"{_CONCLUSIONS[verification.is_verified]} {verification.reason}")
    lines.append(printable(f"More: caulk report {verification.after.folder}"))
    return "".join(f"{line}\n" for line in lines)


def _row(name: str, before: str, after: str) -> str:
    return f"{name:{_LABEL}}{before:{_COLUMN}}{after}"


def _growth(verdict: Verdict) -> int | None:
    """On the host and the GPUs together."""
    growths = [ledger.growth_bytes for ledger in (verdict.ledger, *(device.ledger for device in verdict.devices))]
    return None if growths[0] is None else sum(filter(None, growths))


def _speed(before: Verdict, after: Verdict) -> str:
    if before.steps_per_second and after.steps_per_second:
        speeds = before.steps_per_second, after.steps_per_second
        return _row("Steps per second", f"{speeds[0]:,.0f}", f"{speeds[1]:,.0f} (rough: one run each)")
    return _row("Time", units.duration(before.seconds), units.duration(after.seconds))
