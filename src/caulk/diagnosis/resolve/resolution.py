"""The labels that stand, and the findings that they give."""

import dataclasses
from dataclasses import dataclass

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.capacity import gauge_of
from caulk.diagnosis.growth.env_phase import by_training_steps, with_occasion
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.resolve.merges import MERGES
from caulk.diagnosis.resolve.precedence import labels_of
from caulk.diagnosis.verdict import EVERY_TRIAL, Finding


@dataclass(frozen=True)
class Resolution:
    """A run with its labels, no two of which have a component in common."""

    run: RunData
    labels: tuple[Label, ...]
    minor: tuple[Label, ...] = ()  # too small to state

    def of(self, data: ProcessData | None) -> list[Label]:
        return [label for label in self.labels if data and label.data is data]

    @property
    def cause_of_others(self) -> str | None:
        """The kind that explains the growth outside the judged processes."""
        return next((label.kind for label in self.labels if self.run.other_processes in label.components), None)

    def findings(self) -> list[Finding]:
        return [finding_of(label) for label in self.labels if not label.is_silent]


def resolve(run: RunData) -> Resolution:
    labels = labels_of(run) if run.record.readings else []
    kept = [label for label in labels if not label.data]
    minor: list[Label] = []
    for data in (*run.all_data, *run.trial_data):
        own = [label for label in labels if label.data is data]
        for merge in MERGES:
            own = merge(data, own)
        if data.trial:
            kept = _with_trial(data.trial, own, kept)
            continue
        for label in own:
            # A leak test decides for itself what is large enough.
            (kept if run.policy.leak_test or is_worth_stating(label) else minor).append(label)
    return Resolution(run, tuple(kept), tuple(minor))


def is_worth_stating(label: Label) -> bool:
    """Whether enough growth was seen for a finding."""
    if label.has_own_evidence or not label.finding.accumulates or not label.data:
        return True
    is_gauged = label.kind == "filling" and any(map(gauge_of, label.members))
    if is_gauged and (label.finding.bytes_to_come or 0) >= thresholds.MAX_FLAT_BYTES:
        return True  # it says itself how full it is, and a compact buffer takes long to grow by much
    in_library = label.holder and label.holder.holder.latest.library and not (label.line and label.line.user)
    least = thresholds.MIN_LIBRARY_FINDING_BYTES if in_library else thresholds.MIN_FINDING_BYTES
    if label.data.window.has_just_begun_to_learn and label.is_leak:
        least = thresholds.MIN_FINDING_AS_LEARNING_BEGINS_BYTES
    return label.growth >= least


def _with_trial(trial: tuple[int, int], own: list[Label], known: list[Label]) -> list[Label]:
    """Adds the large leaks of one trial that the whole run, or an earlier trial, does not show already.

    What a trial frees as it ends does no harm unless there is much of it. A buffer counts in the last trial alone.
    """
    for label in own:
        matters = label.is_leak or label.inconclusive or (label.kind == "filling" and trial[0] == trial[1])
        # The free heap that earlier trials left says nothing of this one.
        if not matters or label.kind == "fragmentation" or label.is_slowing or label.bytes < thresholds.MAX_FLAT_BYTES:
            continue
        same = [other for other in known if _is_same(label, other)]
        if all(other.is_slowing or _ends_with(label, other) for other in same):  # the whole run blurs it
            known = [*(other for other in known if other not in same), label]
    return known


def _ends_with(in_trial: Label, whole: Label) -> bool:
    """Whether growth in the whole run has stopped since the trial ended."""
    if not in_trial.data or not whole.data or whole.data.trial:
        return False
    end = in_trial.data.window.judged[-1].time
    after = [size for census, size in zip(whole.data.window.moments, whole.series, strict=True) if census.time > end]
    return len(after) > 2 and after[-1] - after[1] < thresholds.MIN_LATE_GROWTH_SHARE * whole.bytes


def _is_same(label: Label, other: Label) -> bool:
    one, two = label.finding, other.finding
    places = ((one.fingerprint, two.fingerprint), (one.holder or label.line, two.holder or other.line))
    return one.pids == two.pids and any(here and here == there for here, there in places)


def finding_of(label: Label) -> Finding:
    """A label's finding, with the size and the rates of the components that it has won."""
    finding, data = label.finding, label.data
    if not data or not label.has_rate:
        return finding
    window = data.window
    finding = dataclasses.replace(
        window.add_rates(finding, label.slope),
        bytes=finding.bytes + round(label.bytes),
        curves=(tuple(zip((census.time for census in window.moments), label.series, strict=True)),),
    )
    finding = with_occasion(finding, window, data.sites, label.line, label.holder)
    finding = by_training_steps(finding, window, data.sites, label.line)
    onset = label.components[0].trend.onset if label.components and not label.has_own_evidence else None
    if onset is not None and window.axis == "steps" and label.is_leak:
        evidence = (*finding.evidence, f"It began near step {units.count(onset)}.")
        finding = dataclasses.replace(finding, since_step=round(onset), evidence=evidence)
    if data.trial:
        finding = _in_trial(finding, data.trial)
    return finding.as_note("It is levelling off.") if label.is_slowing else finding


def _in_trial(finding: Finding, trial: tuple[int, int]) -> Finding:
    """Says which trial it was in. One that is over takes the run no nearer to its limit."""
    number, count = trial
    where = f"trial {number} of {count}" if number != EVERY_TRIAL else f"each of the {count} trials"
    evidence = (*finding.evidence, f"That was in {where}.")
    return dataclasses.replace(finding, trial=trial, evidence=evidence, accumulates=number == count)
