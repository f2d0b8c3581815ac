"""Judges a series by its floor, the memory that is never given back, where a fitted line does not tell enough.

A series that gets no line is not flat for that. It is flat only if its floor shows it, and otherwise undecided.
"""

import itertools

from caulk.diagnosis import thresholds
from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.fit import Series, Trend
from caulk.diagnosis.verdict import FLAT, RISING, UNDECIDED


def settle(xs: Series, ys: Series, line: Trend | None, lasting: Series | None, warm_up: Series) -> Trend:
    """The trend of a series of bytes at censuses, given the `line` that was fitted to it, if any.

    `lasting` has the part of each value that was already there at the census before, if that is known.
    """
    floor = fit.floor_line(ys)
    swing = max(y - low for y, low in zip(ys, floor, strict=True))
    if line and lasting and _has_begun_to_evict(xs, ys, lasting, line):
        return Trend(FLAT, growth=floor[-1] - floor[0])
    is_replaced = lasting is not None and _is_replaced(ys, lasting)
    if swing < thresholds.MIN_SWING_BYTES and not is_replaced:
        return line or _of_floor(xs, floor)
    trend = _under_teeth(xs, ys, lasting) if lasting else _of_lower_envelope(xs, ys)
    # Troughs have less noise than a line, but once a leak dwarfs the teeth, no more of them are seen.
    has_troughs = trend.is_rising and line and thresholds.FASTER_LATE_RATIO * _span(trend) >= _span(line)
    if line and not has_troughs and not is_replaced and not _may_be_the_last_tooth(xs, line, swing):
        return line
    if trend.state == FLAT and (height := _lone_tooth(xs, ys, lasting, warm_up) or _last_tooth(ys, lasting, warm_up)):
        trend = Trend(UNDECIDED, growth=height)
    return trend._replace(swing=max(ys) - min(lasting or ys) - (trend.growth if trend.state == FLAT else 0))


def _span(line: Trend) -> float:
    return line.growth / line.slope


def _may_be_the_last_tooth(xs: Series, line: Trend, swing: float) -> bool:
    is_late = _span(line) < (1 - thresholds.MIN_LATE_RISE_SHARE) * (xs[-1] - xs[0])
    return is_late and swing >= thresholds.MIN_EARLIER_TOOTH_SHARE * line.growth


def _has_begun_to_evict(xs: Series, ys: Series, lasting: Series, line: Trend) -> bool:
    """Whether a series that never paused has just levelled off, although new items came at the same pace."""
    steps = zip(itertools.pairwise(xs), itertools.pairwise(ys), strict=True)
    paces = [(high - low) / (line.slope * (right - left)) for (left, right), (low, high) in steps if right > left]
    rising = list(itertools.dropwhile(lambda pace: abs(pace) < thresholds.MAX_GROWTH_WHEN_EVICTING_SHARE, paces[::-1]))
    # It became full within the last step that rose, and may have been empty in the first ones.
    full_steps = list(itertools.dropwhile(lambda pace: not pace, rising[:0:-1]))[1:]
    return (
        len(rising) < len(paces)
        and ys[-1] - lasting[-1] > line.slope * (xs[-1] - xs[-2]) / 2
        and all(pace > thresholds.MIN_FILLING_PACE_SHARE for pace in full_steps)
    )


def _is_replaced(ys: Series, lasting: Series) -> bool:
    """Whether nearly all that was there went between each of the last censuses and the next."""
    late = range(max(len(ys) - thresholds.MIN_RISES, 1), len(ys))
    return all(lasting[index] < thresholds.MAX_SURVIVING_SHARE * ys[index - 1] for index in late)


def _of_floor(xs: Series, floor: Series) -> Trend:
    """Flat if the floor hardly rose, rose once, or has long stopped rising."""
    growth = floor[-1] - floor[0]
    steps = [high - low for low, high in itertools.pairwise(floor)]
    is_flat = (
        growth - max(steps, default=0) < thresholds.MIN_UNDECIDED_BYTES / 2
        or growth < thresholds.MIN_UNDECIDED_BYTES
        or fit.late_growth(xs, floor) < thresholds.MIN_LATE_GROWTH_SHARE * growth
    )
    return Trend(FLAT if is_flat else UNDECIDED, growth=growth)


def falls(ys: Series, lasting: Series) -> list[int]:
    """The indices at which a good part of what the census before had found was gone. `lasting` is a trough there."""
    return [
        index
        for index in range(1, len(ys))
        if ys[index - 1] - lasting[index] > max(thresholds.MIN_TROUGH_SHARE * ys[index], thresholds.MIN_TROUGH_BYTES)
        and ys[index - 1] - lasting[index] > thresholds.MIN_TROUGH_SHARE / 2 * ys[index - 1]
    ]


def _under_teeth(xs: Series, ys: Series, lasting: Series) -> Trend:
    """The trend of the troughs of a sawtooth, which are what outlived each fall."""
    troughs = falls(ys, lasting)
    if not troughs:
        return _of_floor(xs, fit.floor_line(ys))
    places, levels = [xs[index - 1] for index in troughs], [lasting[index] for index in troughs]
    for onsets in ([], [fit.knee(places, levels)]):
        if line := fit.rise(places, levels, thresholds.MIN_LATE_RISE_BYTES, onsets=onsets):
            return line
    if line := _through_few_troughs(places, levels):
        return line
    floor = fit.floor_line(levels)
    first = min(floor[0], *lasting[: troughs[0]])
    scatter = max(level - low for level, low in zip(levels, floor, strict=True))
    is_flat = floor[-1] - first - scatter < thresholds.MIN_UNDECIDED_BYTES
    return Trend(FLAT if is_flat else UNDECIDED, growth=floor[-1] - first)


def _through_few_troughs(places: Series, levels: Series) -> Trend | None:
    """A line through too few troughs for a fit, if each is above the last at about one pace. They have little noise."""
    steps = zip(itertools.pairwise(places), itertools.pairwise(levels), strict=True)
    slopes = [(high - low) / (right - left) for (left, right), (low, high) in steps if right > left]
    growth = levels[-1] - levels[0]
    if (
        len(slopes) < 2
        or growth < thresholds.SURE_LEAK_BYTES
        or max(slopes) > thresholds.JUMP_SLOPE_RATIO * min(slopes)
    ):
        return None
    return Trend(RISING, growth / (places[-1] - places[0]), growth)


def _of_lower_envelope(xs: Series, ys: Series) -> Trend:
    """For a sawtooth whose troughs are not known: flat unless its second half stays clearly above its first."""
    middle = max(sum(x < (xs[0] + xs[-1]) / 2 for x in xs), 1)
    early, late = ys[:middle], ys[middle:] or ys
    growth, scatter = min(late) - min(early), max(early) - min(early)
    is_flat = growth < max(thresholds.MIN_UNDECIDED_BYTES, thresholds.MAX_ENVELOPE_SHIFT_SHARE * scatter)
    is_one_jump = _of_floor(xs, fit.floor_line(ys[:-1])).state == FLAT
    return Trend(FLAT if is_flat or is_one_jump else UNDECIDED, growth=max(growth, 0))


def _last_tooth(ys: Series, lasting: Series | None, warm_up: Series) -> float:
    """The height of a rise that is still going on at the end, if it is well above every tooth before it."""
    troughs = falls(ys, lasting) if lasting else []
    if not lasting or not troughs or troughs[-1] > len(ys) - 2:
        return 0.0
    base = min(lasting)
    if lasting[-1] - base < thresholds.MIN_SWING_BYTES:  # it began after the census before, as any tooth may
        return 0.0
    height, highest = ys[-1] - base, max(*warm_up, *ys[: troughs[-1]], base) - base
    return height if height > thresholds.LAST_TOOTH_RATIO * highest + thresholds.MIN_UNDECIDED_BYTES else 0.0


def _lone_tooth(xs: Series, ys: Series, lasting: Series | None, warm_up: Series) -> float:
    """The height of one long, gradual rise that was then given back, if nothing else in the series is like it.

    That may be a round of the program's work, or a leak in a part of it that has ended.
    """
    top = max(range(len(ys)), key=ys.__getitem__)
    base = min(ys[top:])
    height, start, end = ys[top] - base, top, top
    while start and ys[start - 1] <= ys[start] > base + thresholds.MIN_LATE_GROWTH_SHARE * height:
        start -= 1
    while end + 1 < len(ys) and ys[end + 1] == ys[top]:
        end += 1
    others = [*(warm_up if start else ()), *ys[:start], *ys[end + 1 :]]
    rises = sum(
        high - low > thresholds.MIN_LATE_GROWTH_SHARE * height for low, high in itertools.pairwise(ys[start : top + 1])
    )
    is_lone = (
        min(height, ys[top] - ys[start]) >= thresholds.MIN_LONE_TOOTH_BYTES
        and rises >= thresholds.MIN_RISES
        and not (lasting and any(start + 1 < index <= top for index in falls(ys, lasting)))
        and xs[top] - xs[start] >= thresholds.MIN_LONE_TOOTH_SHARE * (xs[-1] - xs[0])
        and max(others, default=base) - base < thresholds.MIN_FALL_SHARE * height
    )
    return height if is_lone else 0.0
