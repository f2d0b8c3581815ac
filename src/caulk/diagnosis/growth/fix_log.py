"""What the remedies did, from their events."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.finding_builder import FindingBuilder
from caulk.diagnosis.verdict import Action, Buffer, Governing
from caulk.record.run import Process

COLLECTIONS, TRIMS, RELEASES = ("collect", "full-collect"), ("trim",), ("gpu-release",)
_LOOK = "look"


def _sum(name: str, parts: list[Action]) -> Action:
    return Action(
        name, *(sum(getattr(part, field) for part in parts) for field in ("runs", "paid", "seconds", "bytes"))
    )


def done_in(builder: FindingBuilder, process: Process, names: tuple[str, ...]) -> Action:
    """The totals of the governor's actions with those names, in one process."""
    actions = builder.governed.get(process.number, {})
    return _sum(names[0], [action for name, action in actions.items() if name in names])


def useful_collections(builder: FindingBuilder, process: Process) -> Action | None:
    """The governor's collections in one process, if they freed enough for a reference cycle to be behind them."""
    done = done_in(builder, process, COLLECTIONS)
    is_useful = done.paid >= thresholds.MIN_GOVERNOR_COLLECTIONS and done.bytes >= thresholds.MIN_GOVERNOR_BYTES
    return done if is_useful else None


def account_of(action: Action, what: str) -> str:
    return (
        f"caulk's governor made {units.count(action.runs)} {what}, which gave back {units.size(action.bytes)} in all."
    )


def buffers_of(builder: FindingBuilder) -> tuple[Buffer, ...]:
    """The replay buffers that --fix met, each once, since a sweep makes the same one again and again."""
    return tuple(dict.fromkeys(Buffer(**event.facts) for event in builder.record.events if event.kind == "buffer"))


def governing_of(builder: FindingBuilder) -> Governing | None:
    by_name: dict[str, list[Action]] = {}
    shares = []
    for number, actions in builder.governed.items():
        process = builder.processes[number]
        shares.append(sum(action.seconds for action in actions.values()) / max(process.last_seen - process.began, 1))
        for name, action in actions.items():
            by_name.setdefault(name, []).append(action)
    totals = tuple(_sum(name, parts) for name, parts in by_name.items() if name != _LOOK)
    return Governing(len(shares), max(shares), totals) if shares else None
