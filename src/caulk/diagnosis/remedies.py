"""What the remedies did, from their events."""

from caulk import units
from caulk.diagnosis.scene import Scene
from caulk.diagnosis.verdict import Action, Buffer, Governing
from caulk.record.run import Process

COLLECTIONS, TRIMS, RELEASES = ("collect", "full-collect"), ("trim",), ("gpu-release",)
_LOOK = "look"


def _latest(scene: Scene) -> dict[tuple[int, str], Action]:
    return {
        (event.process, event.facts["name"]): Action(
            *map(event.facts.__getitem__, ("name", "runs", "paid", "seconds", "bytes"))
        )
        for event in scene.record.events
        if event.kind == "governor" and event.process in scene.processes
    }


def _sum(name: str, parts: list[Action]) -> Action:
    return Action(
        name, *(sum(getattr(part, field) for part in parts) for field in ("runs", "paid", "seconds", "bytes"))
    )


def done_in(scene: Scene, process: Process, names: tuple[str, ...]) -> Action:
    return _sum(
        names[0], [action for key, action in _latest(scene).items() if key[0] == process.number and key[1] in names]
    )


def account_of(action: Action, what: str) -> str:
    return f"The governor's {units.count(action.runs)} {what} gave back {units.size(action.bytes)} in all."


def buffers_of(scene: Scene) -> tuple[Buffer, ...]:
    """A sweep makes the same one again and again."""
    return tuple(dict.fromkeys(Buffer(**event.facts) for event in scene.record.events if event.kind == "buffer"))


def governing_of(scene: Scene) -> Governing | None:
    latest = _latest(scene)
    if not latest:
        return None
    names = dict.fromkeys(name for _, name in latest if name != _LOOK)
    actions = [_sum(name, [action for action in latest.values() if action.action == name]) for name in names]
    spent = {number: sum(a.seconds for key, a in latest.items() if key[0] == number) for number, _ in latest}
    lives = {number: scene.processes[number].last_seen - scene.processes[number].began for number in spent}
    return Governing(len(spent), max(spent[number] / max(lives[number], 1) for number in spent), tuple(actions))
