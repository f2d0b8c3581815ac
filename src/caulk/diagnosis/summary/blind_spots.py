"""What the instruments could not see."""

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.summary import instruments
from caulk.record.run import DAEMON, Record

_MOST_NAMES = 4
_BEFORE_AN_ATTACH = (
    "The sizes leave out autograd graphs and C memory from before caulk attached. Growth that comes only now and "
    "then, as at an evaluation, needs a longer `--for`."
)
_EARLIER_WORDS = {
    "A census ": "A heap snapshot ",
    "large censuses": "large heap snapshots",
    "handed to the supervisor": "recorded",
    "The supervisor lost some evidence": "caulk lost some measurements",
    "holder paths, so some holders": "reference paths, so some containers",
    "large holders": "large containers",
}
_JAX_ENVS = {
    "gymnax": "gymnax",
    "brax": "Brax",
    "craftax": "Craftax",
    "jaxmarl": "JaxMARL",
    "jumanji": "Jumanji",
    "mujoco_playground": "MuJoCo Playground",
    "pgx": "Pgx",
}


def blind_spots(run: RunData) -> tuple[str, ...]:
    """What the instruments could not see, in sentences."""
    record = run.record
    spots = [*map(_in_plain_words, record.header.problems), *_why_no_steps(record), *instruments.blind_spots(run)]
    if record.header.was_attached and any(process.python for process in record.processes):
        spots.append(_BEFORE_AN_ATTACH)
    peaks: dict[str, int] = {}
    for reading in record.readings:
        for number, size in reading.by_process.items():
            peaks[number] = max(peaks.get(number, 0), size)
    unprobed = [
        process
        for process in record.processes
        if not process.python and process.role != DAEMON and process.last_seen - process.began >= 1
    ]
    notable = [
        process
        for process in unprobed
        if process.name.startswith("python") or peaks.get(str(process.number), 0) >= thresholds.MIN_UNPROBED_BYTES
    ]
    unprobed = notable if notable or any(process.python for process in record.processes) else unprobed
    if unprobed:
        names = ", ".join(sorted({process.name for process in unprobed})[:_MOST_NAMES])
        spots.append(
            f"Seen from outside only: {names} ({len(unprobed)} process{'es' if unprobed[1:] else ''}). From inside, "
            "caulk would name the line, the variable and the cause, and tell a buffer that fills from a leak. "
            f"{_way_in(record, names)}"
        )
    return tuple(spots)


def _in_plain_words(problem: str) -> str:
    """A sentence from the record, without the private words that an earlier caulk wrote into it."""
    for old, new in _EARLIER_WORDS.items():
        problem = problem.replace(old, new)
    return problem


def _why_no_steps(record: Record) -> list[str]:
    """A sentence on why no step was counted, where that is known."""
    if any(process.steps for process in record.processes):
        return []
    module = next((event.facts.get("module") for event in record.events if event.kind == "importing"), None)
    if module and record.header.interrupted and not any(process.updates for process in record.processes):
        return [
            f"The program was still importing {module} when it was stopped, so none of its work was seen. "
            "`--for` counts from the start: give it longer, or use `--steps`."
        ]
    if name := next((name for module, name in _JAX_ENVS.items() if module in record.header.imported), None):
        return [f"No step was counted, since {name} steps its envs inside JAX: call `caulk.step(n)` for rates by step."]
    return []


def _way_in(record: Record, names: str) -> str:
    if record.header.was_attached:
        return "It cannot get inside a process that only waits, or is not Python. For one that waits, use `caulk run`."
    if record.header.watched:
        return "`caulk attach` gets inside a Python program without a restart."
    if "python" not in names:
        return "It can get inside Python only."
    return (
        "To get inside, it needs the Python version that caulk was installed with, run without -I, -E or -S and with "
        "PYTHONPATH kept."
    )
