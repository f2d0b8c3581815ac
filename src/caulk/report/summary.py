"""A verdict's opening sentences, and a finding's rate, for the report and for the warnings."""

from collections import Counter
from collections.abc import Callable

from caulk import units
from caulk.diagnosis.verdict import FLAT, HOST, LEAK, RISING, WASTE, Finding, Phase, Verdict, counted
from caulk.record import linux_signals
from caulk.report.places import silence
from caulk.text import file_and_line

_LEAST_HOURLY = 1e6
_WITHOUT_GROWTH = {
    "cycle": "Memory piles up between garbage collections.",
    "recompile": "Code is compiled again and again.",
    "handles": "Files, threads or other resources are opened and never closed.",
    "copy-on-write": "Forked workers have copied memory that they could share.",
}
_PHASES = {"stepping": "stepping envs", "other work": "work without env steps"}
_MOST_TRIALS = 4
_HOUR, _DAY = 3600, 86400


def ending(verdict: Verdict) -> str:
    return " ".join(filter(None, (_about_the_signal(verdict), _own_ending(verdict), silence(verdict))))


def _about_the_signal(verdict: Verdict) -> str:
    if not verdict.on_limit or (seconds := verdict.on_limit.sent_after_seconds) is None:
        return ""
    return f"caulk sent {verdict.on_limit.signal} after {units.duration(seconds)}, since memory was nearing the limit."


def _own_ending(verdict: Verdict) -> str:
    after = f"after {units.duration(verdict.seconds)}"
    if verdict.watched and verdict.ended != "lost":
        endings = {"running": "it is still running", "exited": "it ended", "out-of-memory": "it ran out of memory"}
        seen = f"was watched for {units.duration(verdict.seconds)}, and {endings[verdict.ended]}."
        if verdict.age_seconds is None:
            return f"The process {seen}"
        counts = " Steps are counted from then." if verdict.steps else ""
        return f"The process had run for {units.duration(verdict.age_seconds)} when caulk attached.{counts} It {seen}"
    if verdict.ended == "running":
        return f"The run is still going, {after}."
    if verdict.ended == "lost":
        return f"The record stops {after}: caulk was killed, perhaps with the run, as a scheduler does."
    if verdict.ended == "out-of-memory":
        return f"The run ran out of memory {after}."
    if verdict.ran_out_of and verdict.status:
        return f"The run ran out of {counted(verdict.ran_out_of)} {after}."
    if verdict.interrupted:
        return f"The run was interrupted {after}, as asked."
    if verdict.status and verdict.status < 0:
        names = linux_signals.NAMES
        return f"The run was ended by {names.get(-verdict.status, f'signal {-verdict.status}')} {after}."
    return f"The program exited with status {verdict.status} {after}." if verdict.status else ""


def headline(verdict: Verdict) -> str:
    handles, left = _about_handles(verdict), verdict.forecast.seconds_left
    memory = "" if handles and (left is None or left > _DAY) else _about_memory(verdict).strip()
    rest = _about_the_outside_view(verdict), _about_waste(verdict), _about_the_governor(verdict)
    return " ".join(filter(None, (handles, memory, *rest)))


def _about_the_outside_view(verdict: Verdict) -> str:
    growing = [finding for finding in verdict.findings if finding.severity == LEAK]
    is_unknown = growing and all(finding.may_be_bounded for finding in growing)
    return "Watching from outside the process, caulk cannot tell whether the growth has an end." if is_unknown else ""


def _about_the_governor(verdict: Verdict) -> str:
    is_needed = verdict.verdict != "growing" and any(finding.governed for finding in verdict.findings)
    return "It would be higher without caulk's governor, which frees memory as the run goes." if is_needed else ""


def phases(verdict: Verdict) -> str:
    """The phases of training that were seen, with the course of memory in each. Empty if they say nothing new."""
    shown = [phase for phase in verdict.phases if phase.name not in ("imports", "set-up")]
    if [phase.name for phase in shown] in ([], ["stepping"]):
        return ""
    trials = [phase for phase in shown if phase.name.startswith("trial")]
    parts = [_phase(phase) for phase in shown if len(trials) <= _MOST_TRIALS or phase not in trials]
    if len(trials) > _MOST_TRIALS:
        parts.insert(0, f"{len({phase.name for phase in trials})} trials")
    return f"Phases seen: {', '.join(parts)}."


def _phase(phase: Phase) -> str:
    course = {RISING: " (memory rising)", FLAT: " (memory flat)"}.get(phase.trend or "", "")
    return f"{_PHASES.get(phase.name, phase.name)} for {units.duration(phase.seconds)}{course}"


def _about_handles(verdict: Verdict) -> str:
    """A sentence on the limit on handles, if that comes before the memory's."""
    counts = [count for finding in verdict.findings if finding.severity == LEAK for count in finding.handles]
    first = min((count for count in counts if count.limit), key=lambda count: count.seconds_left or 0, default=None)
    memory = verdict.forecast.seconds_left
    if first is None or first.seconds_left is None or (memory is not None and memory < first.seconds_left):
        return ""
    when = f"is reached in about {units.duration(first.seconds_left)}"
    when = "has been reached" if verdict.ran_out_of == first.what else when
    what = counted(first.what)
    return f"{what.capitalize()} are piling up. The limit on {what} ({first.limit_source}) {when}."


def _about_waste(verdict: Verdict) -> str:
    kinds = {finding.kind for finding in verdict.findings if finding.severity == WASTE} - {"filling"}
    if not kinds or verdict.verdict == "growing":
        return ""
    if any(finding.kind == "spike" and finding.severity == WASTE for finding in verdict.findings):
        beyond = (verdict.peak_bytes or 0) - (verdict.forecast.limit_bytes or 0)
        return (
            f"But a peak goes {units.size(beyond)} over the limit."
            if beyond > 0
            else "But a peak comes near the limit."
        )
    if kinds - {"wasted-cleanup", "late-setting"}:
        return "But the run takes more memory than it needs."
    return "But a memory setting has no effect." if "late-setting" in kinds else "But time is wasted on freeing memory."


def _about_memory(verdict: Verdict) -> str:
    plateau = verdict.forecast.plateau_bytes
    if verdict.verdict != "growing" and (too_large := _will_not_fit(verdict)):
        return f"{too_large} {_besides_the_buffer(verdict)}"
    if verdict.verdict == "inconclusive":
        more = verdict.seconds_needed
        if more and verdict.age_seconds is not None and verdict.ended == "running" and verdict.interrupted:
            return f"Inconclusive. {verdict.reason} Attach again, for about {units.duration(verdict.seconds + more)}."
        return f"Inconclusive. {verdict.reason}" + (f" Run it about {units.duration(more)} longer." if more else "")
    if verdict.verdict != "growing" and any(finding.accepted for finding in verdict.findings):
        return f"Memory grows, but only in ways that you have accepted or that have an end. {_outlook(verdict)}"
    if verdict.verdict == "steady":
        return "Memory is steady: no leak was found."
    if verdict.verdict == "bounded":
        level = units.size(plateau or 0) + _where_the_limit_is(verdict)
        ends = "the whole run levels off at" if verdict.forecast.seconds_left is None else "the whole run will need"
        return f"Memory is bounded: no leak was found, and {ends} {level}. {_outlook(verdict)}"
    rates = _hourly_by_memory(verdict, lambda finding: finding.severity == LEAK and finding.accumulates)
    if rates.total() < _LEAST_HOURLY:
        first = verdict.findings[0]
        if first.trial and not first.accumulates:
            return _about_a_trial(first, *first.trial)
        if first.kind == "handles" and first.may_be_bounded:
            return f"Open files, threads or processes are piling up. {_outlook(verdict)}"
        return f"{_WITHOUT_GROWTH.get(first.kind, 'Memory is growing slowly.')} {_outlook(verdict)}"
    if rates.keys() | {_memory_of_forecast(verdict)} != {HOST.name}:
        return f"Memory is growing: {_growth_in_each_memory(verdict, rates)} {_outlook(verdict)}"
    end = f", until the whole run takes {units.size(plateau)}" if plateau else ""
    if not plateau and sum(node.verdict == "growing" for node in verdict.nodes) > 1:
        end = " on all the nodes together"
    return f"Memory is growing: {units.size(rates.total())} an hour{end}. {_outlook(verdict)}"


def _memory_of_forecast(verdict: Verdict) -> str:
    source = verdict.forecast.limit_source or ""
    return next((device.memory for device in verdict.devices if source.endswith(device.memory)), HOST.name)


def _where_the_limit_is(verdict: Verdict) -> str:
    return "" if (memory := _memory_of_forecast(verdict)) == HOST.name else f" on {memory}"


def _hourly_by_memory(verdict: Verdict, counts: Callable[[Finding], bool]) -> Counter[str]:
    rates: Counter[str] = Counter()
    for finding in filter(counts, verdict.findings):
        rates[finding.memory.name] += round(_HOUR * finding.bytes_per_second)
    return +rates


def _growth_in_each_memory(verdict: Verdict, leaks: Counter[str]) -> str:
    """The rates of a run with a GPU. The forecast follows, so its memory has a rate even if nothing leaks there."""
    pressed, filling = _memory_of_forecast(verdict), ""
    growing_cards = sum(device.forecast.seconds_left is not None for device in verdict.devices)
    on_gpus = sum(rate for memory, rate in leaks.items() if memory != HOST.name)
    if growing_cards > 1 and on_gpus:  # one finding may be of several ranks, each with a card of its own
        rates = {"the GPUs together": on_gpus, "the host": leaks[HOST.name]}
    else:
        rates = {"the host" if memory == HOST.name else memory: rate for memory, rate in leaks.most_common()}
    if not (leaks[pressed] if pressed == HOST.name else on_gpus):
        if rate := _hourly_by_memory(verdict, lambda finding: bool(finding.bytes_to_come))[pressed]:
            filling = (
                f" A buffer fills {'the host' if pressed == HOST.name else pressed} at {units.size(rate)} an hour."
            )
    return (
        ", and ".join(f"{units.size(rate)} an hour on {where}" for where, rate in rates.items() if rate) + f".{filling}"
    )


def _about_a_trial(finding: Finding, number: int, count: int) -> str:
    where = f"trial {number} of {count}" if number else f"each of the {count} trials"
    hourly = units.size(_HOUR * finding.bytes_per_second)
    return f"Memory grew in {where}: {hourly} an hour, for as long as the trial lasted."


def _will_not_fit(verdict: Verdict) -> str:
    """The opening sentences for a buffer that is too large: its size, its line, and a capacity that would fit."""
    buffers = [finding for finding in verdict.findings if finding.kind == "filling" and finding.severity == WASTE]
    if not (buffer := max(buffers, key=lambda finding: finding.bytes_to_come or 0, default=None)):
        return ""
    at = f" at {file_and_line(buffer.site.file, buffer.site.line)}" if buffer.site else ""
    size, fits = units.size(buffer.bytes + (buffer.bytes_to_come or 0)), buffer.capacity_that_fits
    smaller = f" A capacity of {fits:,} would fit, in place of {buffer.capacity:,}." if fits else ""
    verb = "did" if verdict.ended == "out-of-memory" else "will"
    return f"The run {verb} not fit: a buffer{at} needs {size} when full.{smaller}"


def _besides_the_buffer(verdict: Verdict) -> str:
    if verdict.verdict == "bounded":
        level = units.size(verdict.forecast.plateau_bytes or 0) + _where_the_limit_is(verdict)
        return f"Memory is bounded: no leak was found, and the whole run will need {level}. {_outlook(verdict)}"
    return f"{_outlook(verdict)} Whether anything leaks is inconclusive. {verdict.reason}".strip()


def limit_of(verdict: Verdict) -> str:
    forecast = verdict.forecast
    of_node = f" of {forecast.node}" if forecast.node else ""
    return f"{units.limit(forecast.limit_bytes or 0, forecast.limit_source)} limit ({forecast.limit_source}){of_node}"


def _outlook(verdict: Verdict) -> str:
    forecast, limit = verdict.forecast, limit_of(verdict)
    if verdict.ended == "out-of-memory":
        on_host = all(part.memory == HOST.name for part in verdict.post_mortem.held) if verdict.post_mortem else True
        return f"It had a {limit}." if on_host and 2 * (verdict.peak_bytes or 0) > (forecast.limit_bytes or 0) else ""
    if forecast.seconds_left is None:
        if any(finding.kind == "filling" and finding.severity == WASTE for finding in verdict.findings):
            return f"That will not fit the {limit}."
        return f"That fits the {limit}." if forecast.plateau_bytes else ""
    if forecast.seconds_left == 0:
        return f"The {limit} has been reached."
    step = (
        f", near step {units.count(verdict.steps + forecast.steps_left)}"
        if verdict.steps and forecast.steps_left
        else ""
    )
    return f"The {limit} is reached in about {units.duration(forecast.seconds_left)}{step}."


def rate(finding: Finding) -> str:
    each = f", +{units.size(finding.bytes_each)} each {finding.grows_at}" if finding.bytes_each else ""
    if finding.summary and not (finding.accumulates and finding.bytes_per_second and finding.bytes >= units.MEGABYTE):
        return finding.summary
    return (f"{finding.summary}, " if finding.summary else "") + _plain_rate(finding) + each


def _plain_rate(finding: Finding) -> str:
    if finding.bytes_per_step is not None:
        return f"+{units.size(finding.bytes_per_step)} a step"
    if finding.bytes_per_update is not None:
        return f"+{units.size(finding.bytes_per_update)} an update"
    return f"+{units.size(finding.bytes_per_second)} a second"
