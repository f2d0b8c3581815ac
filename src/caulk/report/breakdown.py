"""A ledger in words: how much memory grew after warm-up, and where that went."""

from collections.abc import Sequence

from caulk import units
from caulk.diagnosis.summary.ledger import OTHER_LIVE, OTHER_PROCESSES, SET_UP, SLACK, UNEXPLAINED
from caulk.diagnosis.verdict import HOST, Finding, Ledger
from caulk.record.run import JAVA_HEAP, MALLOC_HEAP, OTHER_MAPPINGS, SHARED_MEMORY
from caulk.report.figures import signed

_LEAST_SHARE = 0.05  # of the growth: a smaller part is left to --verbose
_NEARLY_ALL = 0.9
_LABELS = {
    OTHER_LIVE: "other memory in use",
    SLACK: "freed memory that malloc keeps",
    SET_UP: "one-time set-up",
    "filling": "buffers that are filling",
}
_MAPPINGS = (MALLOC_HEAP, JAVA_HEAP, OTHER_MAPPINGS, SHARED_MEMORY)  # the parts of a process seen from outside
_LABELS_ON_A_GPU = {**_LABELS, SLACK: "freed memory that the framework keeps"}


def label(name: str, is_gpu: bool) -> str:
    """What a reader sees for a part of a ledger. The JSON has `name`."""
    return (_LABELS_ON_A_GPU if is_gpu else _LABELS).get(name, name)


def sentence(ledger: Ledger, subject: str, memory: str, findings: Sequence[Finding], shown: Sequence[Finding]) -> str:
    """The growth and its large parts. `shown` are those of the findings that have numbers on the screen."""
    growth = ledger.growth_bytes
    if growth is None or ledger.unexplained_bytes is None:
        return ""
    if abs(growth) < units.MEGABYTE:
        return f"After warm-up, {subject} changed by less than 1 MB."
    if growth < 0:
        return f"After warm-up, {subject} shrank by {units.size(-growth)}."
    least = max(units.MEGABYTE, _LEAST_SHARE * growth)
    parts = [(_place(name, memory, findings, shown), size) for name, size in _parts(ledger) if abs(size) >= least]
    grown = sorted((part for part in parts if part[1] > 0), key=lambda part: -part[1])
    text = f"After warm-up, {subject} grew by {units.size(growth)}"
    if len(parts) == len(grown) == 1 and grown[0][1] >= _NEARLY_ALL * growth:
        return f"{text}, nearly all of it {grown[0][0]}."
    if grown:
        text += ": " + _listed([f"{units.size(size)} {place}" for place, size in grown])
    if shrunk := -sum(size for _, size in parts if size < 0):
        text += f", while the rest shrank by {units.size(shrunk)}"
    return f"{text}."


def table(ledger: Ledger, subject: str, memory: str) -> list[str]:
    """The growth and every part of it, which add up."""
    if ledger.growth_bytes is None or ledger.unexplained_bytes is None:
        return []
    rows = [f"   {signed(size):>9}  {label(name, memory != HOST.name)}" for name, size in _parts(ledger)]
    return [f"After warm-up, {subject} changed by {signed(ledger.growth_bytes)}:", *rows]


def _parts(ledger: Ledger) -> list[tuple[str, int]]:
    return [*ledger.parts, (UNEXPLAINED, ledger.unexplained_bytes or 0)]


def _place(name: str, memory: str, findings: Sequence[Finding], shown: Sequence[Finding]) -> str:
    """Where a part's bytes are, as the words that follow its size."""
    own = [finding for finding in findings if (finding.kind, finding.memory.name) == (name, memory)]
    numbers = [str(number) for number, finding in enumerate(shown, 1) if finding in own]
    if own and len(numbers) == len(own):
        return f"in finding{'s' if numbers[1:] else ''} {_listed(numbers)}"
    if own:
        return f"in the {name} findings"
    if name == UNEXPLAINED:
        return "with no known cause"
    if name == OTHER_LIVE:
        return "in data that was not found to leak (such as a buffer that filled up)"
    if name in _LABELS or name == OTHER_PROCESSES:
        return f"in {label(name, memory != HOST.name)}"
    return f"in {name}" if name in _MAPPINGS else f"in growth of the kind {name}"


def _listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if words[1:] else words[0]
