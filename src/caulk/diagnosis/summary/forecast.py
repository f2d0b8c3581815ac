"""Where the growth leads: a plateau, or the limit."""

import dataclasses
from collections.abc import Sequence

from caulk.diagnosis.verdict import LEAK, Finding, Forecast
from caulk.record.run import Reading


def seconds_until(headroom: float, findings: Sequence[Finding]) -> float | None:
    """The time until the headroom is used up, or None if all growth ends first.

    Each finding grows at its own rate until its own end.
    """
    growing = [finding for finding in findings if finding.accumulates and finding.bytes_per_second > 0]
    rate = sum(finding.bytes_per_second for finding in growing)
    ends = sorted(
        (finding.bytes_to_come / finding.bytes_per_second, finding.bytes_per_second)
        for finding in growing
        if finding.bytes_to_come is not None
    )
    now = 0.0
    for end, ending_rate in ends:
        if rate * (end - now) >= headroom:
            return now + max(headroom, 0) / rate
        headroom -= rate * (end - now)
        now, rate = end, rate - ending_rate
    return now + max(headroom, 0) / rate if len(ends) < len(growing) else None


def forecast_of(findings: Sequence[Finding], then: Reading, since: float, steps_a_second: float | None) -> Forecast:
    """The time left or the plateau. `then` is the reading at the last census, which was `since` seconds ago."""
    counted = [
        finding
        for finding in findings
        if finding.severity == LEAK or finding.accepted or finding.bytes_to_come is not None
    ]
    seconds = seconds_until(then.headroom, counted)
    if seconds is not None:
        seconds = max(seconds - since, 0)
    ends = [finding.bytes_to_come for finding in counted if finding.accumulates]
    return Forecast(
        limit_bytes=then.limit,
        limit_source=then.limit_source,
        seconds_left=seconds,
        steps_left=round(seconds * steps_a_second) if seconds is not None and steps_a_second else None,
        plateau_bytes=then.bytes + sum(filter(None, ends)) if any(ends) and None not in ends else None,
    )


def against_address_space(
    forecast: Forecast, findings: Sequence[Finding], then: Reading, since: float, steps_a_second: float | None
) -> Forecast:
    """The forecast against `ulimit -v`, if that comes first.

    A preallocated buffer does not count, since it has its addresses already.
    """
    if not then.address_space or then.limit_source == "--limit":
        return forecast
    room = dataclasses.replace(
        then, limit=then.address_space[0], limit_source="ulimit -v", headroom=then.address_space[1]
    )
    other = forecast_of([finding for finding in findings if not finding.is_preallocated], room, since, steps_a_second)
    return forecast if other.seconds_left is None else most_pressing(forecast, [other])


def most_pressing(host: Forecast, devices: Sequence[Forecast]) -> Forecast:
    """The limit that is reached first; if none is, the host's, unless only a GPU has something that fills."""
    reached = [forecast for forecast in (host, *devices) if forecast.seconds_left is not None]
    filling = (forecast for forecast in (host, *devices) if forecast.plateau_bytes)
    return min(reached, key=lambda forecast: forecast.seconds_left or 0, default=next(filling, host))
