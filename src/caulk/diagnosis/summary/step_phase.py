"""A run whose env steps stop while it goes on with other work.

Growth with those steps is a leak if they were the training, and none if they collected a dataset for what followed.
"""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.trends import fit
from caulk.diagnosis.verdict import LEAK, Inconclusive, Verdict
from caulk.record.census import Census
from caulk.text import file_and_line

_ADVICE = "To judge the steps alone, use --steps."


def _left_out(run: RunData, data: ProcessData) -> list[Census]:
    """The censuses at the steps of one process, if they could have been judged and the later work was."""
    window = data.window
    stepping = [census for census in run.record.censuses[data.process.number] if census.trigger == "step"]
    return (
        stepping if len(stepping) > thresholds.MIN_TREND_POINTS and stepping[-1].time < window.moments[0].time else []
    )


def leaves_steps_out(run: RunData) -> bool:
    """Whether the judged window came after env steps that were more than the run's set-up."""
    return any(
        stepping[-1].time - stepping[0].time
        > thresholds.WARM_UP_SHARE * (data.window.moments[-1].time - stepping[0].time)
        for data in run.host_data
        if (stepping := _left_out(run, data))
    )


def _has_updates(of_steps: RunData) -> bool:
    return any(data.window.axis == "steps" and data.window.per("updates", 1) for data in of_steps.host_data)


def was_training(of_steps: RunData) -> bool:
    """Whether optimizer updates ran during the env steps.

    False for a live run: its step phase is over, so a forecast from that phase would be a false alarm.
    """
    return of_steps.record.header.ended != "running" and _has_updates(of_steps)


def why_inconclusive(of_steps: RunData, verdict: Verdict) -> Inconclusive | None:
    """Names a leak in the steps that may have been a dataset. `verdict` is that of the steps alone."""
    leak = next((finding for finding in verdict.findings if finding.severity == LEAK), None)
    if leak is None or (verdict.updates and not _has_updates(of_steps)):  # the learning came afterwards
        return None
    rate = f", {units.size(leak.bytes_per_step)} a step" if leak.bytes_per_step else ""
    site = f" at {file_and_line(leak.site.file, leak.site.line)}" if leak.site else ""
    holder = f", held by {leak.shown_holder}" if leak.holder else ""
    return Inconclusive(
        f"Memory grew with the env steps, and then the program did other work without them: {leak.kind}{rate}{site}"
        f"{holder}. That is a leak, unless the steps collected a dataset. {_ADVICE} If it is a dataset, accept it: "
        f"add its fingerprint {leak.fingerprint} to the list `ignore` under [tool.caulk] in pyproject.toml."
    )


def blind_spots(run: RunData) -> list[str]:
    for data in run.host_data:
        stepping = _left_out(run, data) if data.window.axis == "time" else []
        if rising := fit.rise(
            [c.steps for c in stepping], [c.resident for c in stepping], thresholds.MIN_UNJUDGED_GROWTH_BYTES
        ):
            return [
                f"Memory grew by {units.size(rising.growth)} with the env steps, which stopped after "
                f"{units.duration(stepping[-1].time)}, and only the work after them was judged. {_ADVICE}"
            ]
    return []
