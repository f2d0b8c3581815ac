"""The plan for a whole job, from the parts of a run of its start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caulk.diagnosis import thresholds
from caulk.diagnosis.merge import Part
from caulk.diagnosis.planning.plan import Length, Need, capacity_that_fits, need_of, request_for
from caulk.diagnosis.verdict import HOST, Verdict


@dataclass(frozen=True)
class Plan:
    length: Length
    verdict: Verdict
    host: Need | None  # of the record that needs most; None if too little was seen
    cards: tuple[Need, ...] = ()
    limit: int | None = None
    doubt: str | None = None  # why the figures may be far off, or why there are none
    not_seen: tuple[str, ...] = ()
    has_yet_to_learn: bool = False
    records: int = 1

    @property
    def request(self) -> int | None:
        return request_for(self.host) if self.host else None

    @property
    def fits(self) -> bool | None:
        """Whether the job fits the limit and its cards. None without a limit, or if that cannot be told."""
        if self.limit is None or self.host is None:
            return False if self.limit and (self.verdict.peak_bytes or 0) > self.limit else None
        answers = [need.fits(room) for need, room in self.tight]
        return False if False in answers else None if answers or self.doubt else True

    @property
    def tight(self) -> list[tuple[Need, int]]:
        """The needs that may not fit, each with its room: the limit, or a card's size. Without a limit, none."""
        rooms = [(self.host, self.limit), *((card, card.total) for card in self.cards)] if self.limit else []
        return [(need, room) for need, room in rooms if need and room and not need.fits(room)]

    @property
    def smaller_capacity(self) -> tuple[str, int, int] | None:
        """A buffer's name, its capacity, and one with which the job would fit the limit and its cards."""
        answers = [capacity_that_fits(need, room) for need, room in self.tight]
        found = [(answer[0].name, answer[0].capacity or 0, answer[1]) for answer in answers if answer]
        is_enough = len(found) == len(answers) and len({name for name, _, _ in found}) == 1
        return min(found, key=lambda one: one[2]) if is_enough else None


def plan_of(parts: Sequence[Part], verdict: Verdict, asked: Length, limit: int | None = None) -> Plan:
    """`verdict` is that of all the parts together."""
    length = _in_both_units(asked, verdict)
    needs = [need_of(demand, _of_a_part(length, part, verdict)) for part in parts for demand in part.demands]
    hosts = [need for need in needs if need.memory == HOST.name]
    if verdict.ended == "out-of-memory" and not verdict.steps:
        doubt = "It nearly filled this machine, or was refused memory, before its first step. Plan it on a larger one."
        return Plan(length, verdict, None, limit=limit, doubt=doubt)
    if asked.steps and not verdict.steps and hosts:
        doubt = "No env steps were seen: give the job's length with --time, or call caulk.step() in its loop."
        return Plan(length, verdict, None, limit=limit, doubt=doubt)
    if not hosts or (verdict.seconds_needed and verdict.seconds < thresholds.MIN_HEALTHY_SECONDS):
        return Plan(length, verdict, None, limit=limit, doubt=verdict.reason or "Too little of the run was seen.")
    demands = [demand for part in parts for demand in part.demands]
    has_yet_to_learn = any(demand.has_yet_to_learn for demand in demands)
    return Plan(
        length,
        verdict,
        max(hosts, key=lambda need: need.bytes),
        tuple(need for need in needs if need.memory != HOST.name),
        limit,
        verdict.reason or ("Learning had not begun." if has_yet_to_learn else None),
        tuple(_not_seen(verdict, has_yet_to_learn, any(demand.has_evaluated for demand in demands))),
        has_yet_to_learn,
        len(hosts),
    )


def _in_both_units(asked: Length, verdict: Verdict) -> Length:
    speed, steps = verdict.steps_per_second, verdict.steps or 0
    if not speed:
        return asked
    if asked.steps:
        return Length(asked.steps, max(verdict.seconds + (asked.steps - steps) / speed, 0))
    return Length(max(steps + ((asked.seconds or 0) - verdict.seconds) * speed, 0), asked.seconds)


def _of_a_part(length: Length, part: Part, whole: Verdict) -> Length:
    """Each record counts only its own steps."""
    share = (part.verdict.steps or 0) / whole.steps if whole.steps else 0
    return Length(length.steps and length.steps * share, length.seconds)


def _not_seen(verdict: Verdict, has_yet_to_learn: bool, has_evaluated: bool) -> Iterator[str]:
    if verdict.age_seconds is not None:
        yield (
            "The run before caulk attached, and any peak in its set-up. The job's length is counted from when it "
            "attached."
        )
    if has_yet_to_learn:
        yield "Learning, which had not begun. The range allows for it, by a guess."
    elif not verdict.updates:
        yield "An optimizer update. If learning begins later, or runs inside jit, the job may need more."
    if not has_evaluated:
        yield "An evaluation, which may make envs or videos of its own."
    yield (
        "A checkpoint, unless one was saved while caulk watched. Pickling a replay buffer can take as much memory "
        "again."
    )
    yield from verdict.blind_spots
