"""Puts the cures of a verdict's findings together into one patch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from caulk.diagnosis import verdict as verdicts
from caulk.diagnosis.verdict import NOTE, Finding, Verdict
from caulk.patch.cures import buffers, cleanups, figures, graphs, imports, settings, simulators, views
from caulk.patch.files import Edit, NoPatch
from caulk.patch.mend import Mend
from caulk.patch.program import Program
from caulk.text import file_and_line

_CURES: dict[str, Callable[[Program, Finding, Verdict], Mend]] = {
    verdicts.DROP_GRAPHS: graphs.drop_graphs,
    verdicts.CUT_CHAIN: graphs.cut_chain,
    verdicts.COPY_VIEWS: views.copy_views,
    verdicts.CLOSE_FIGURE: figures.close_figure,
    verdicts.MOVE_SETTING: settings.move_setting,
    verdicts.REMOVE_CALL: cleanups.remove_call,
    verdicts.COMPACT_BUFFER: buffers.compact_buffer,
    verdicts.RECYCLE_ENV: simulators.recycle_env,
}


@dataclass(frozen=True)
class Outcome:
    """What the patch does about one finding."""

    kind: str
    place: str
    is_mended: bool
    account: str
    finding: Finding | None  # None if only the source shows it


@dataclass(frozen=True)
class Change:
    path: Path
    before: bytes
    after: bytes


@dataclass
class Patch:
    outcomes: list[Outcome] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @property
    def mended(self) -> list[Finding]:
        return [outcome.finding for outcome in self.outcomes if outcome.is_mended and outcome.finding]


def patch_for(program: Program, verdict: Verdict) -> Patch:
    """The patch for a verdict's leaks and waste, and for the imports that are shadowed."""
    patch, edits = Patch(), list[Edit]()
    for finding in (finding for finding in verdict.findings if finding.severity != NOTE):
        site = finding.stored_at or finding.site
        place = file_and_line(site.file, site.line) if site else ""
        try:
            mend = _mend(program, finding, verdict)
            _add(edits, mend)
            patch.outcomes.append(Outcome(finding.kind, place, True, mend.account, finding))
        except NoPatch as reason:
            patch.outcomes.append(Outcome(finding.kind, place, False, f"{reason} {finding.fix or ''}".strip(), finding))
    for place, mend in imports.remove_shadowed_imports(program):
        try:
            _add(edits, mend)
            patch.outcomes.append(Outcome("shadowed-import", place, True, mend.account, None))
        except NoPatch as reason:
            patch.outcomes.append(Outcome("shadowed-import", place, False, str(reason), None))
    for file in sorted({edit.file for edit in edits}, key=lambda file: file.path):
        patch.changes.append(Change(file.path, file.content, file.edited(edit for edit in edits if edit.file is file)))
    return patch


def _mend(program: Program, finding: Finding, verdict: Verdict) -> Mend:
    if not finding.cure:
        raise NoPatch("The fix depends on what your program needs, so it is yours to make.")
    try:
        mend = _CURES[finding.cure.action](program, finding, verdict)
    except RecursionError:
        raise NoPatch("The source is nested too deeply to be read.") from None
    if not mend.edits:
        raise NoPatch("The source does not show what to edit.")
    return mend


def _add(edits: list[Edit], mend: Mend) -> None:
    """Adds a cure's edits to the others, unless a file would then be broken."""
    together = [*edits, *mend.edits]
    if any(one.overlaps(other) for one in mend.edits for other in together):
        raise NoPatch("Another edit touches the same code. Apply this patch, run the program again, and ask again.")
    for file in {edit.file for edit in mend.edits}:
        file.require_sound([edit for edit in together if edit.file is file])
    edits += mend.edits
