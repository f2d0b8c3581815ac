"""The forecast as a line."""

import dataclasses
from collections.abc import Sequence

from caulk.diagnosis.charts.model import Outlook, Series
from caulk.diagnosis.summary.forecast import forecast_of
from caulk.diagnosis.verdict import Finding, Forecast
from caulk.record.run import Reading

_POINTS = 48


def outlook_of(forecast: Forecast, findings: Sequence[Finding], then: Reading, now: float, ran_out: bool) -> Outlook:
    """The line from `then`, the end of the evidence, to the limit or the plateau.

    Each point is the forecast's own answer, asked for less room.
    """
    ceiling = then.bytes + then.headroom
    rise = then.headroom if forecast.seconds_left is not None else (forecast.plateau_bytes or 0) - then.bytes - 1
    points = [(then.time, float(then.bytes))]
    for step in range(1, _POINTS + 1) if rise > 0 and not ran_out else ():
        room = int(rise * (step / _POINTS) ** 2)
        seconds = forecast_of(findings, dataclasses.replace(then, headroom=room), 0, None).seconds_left
        if seconds is not None and then.time + seconds > points[-1][0]:
            points.append((then.time + seconds, then.bytes + room))
    course = Series.of(points if len(points) > 1 else [])
    if forecast.limit_source != then.limit_source:  # `ulimit -v` counts addresses, so it has a time and no level
        end = now + (forecast.seconds_left or 0)
        kept = [point for point in points if point[0] < end]
        return Outlook(forecast, None, Series.of([*kept, (end, course.at(end))]) if course.values else course)
    return Outlook(forecast, ceiling, course)
