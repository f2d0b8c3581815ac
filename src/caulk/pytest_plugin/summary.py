"""The section at the end of pytest's output, which says what was judged and what was not."""

from collections import Counter
from typing import Any

from caulk.text import printable
from caulk.workflows.leak_test.options import FAILED, FEWEST_STEPS, FLAT, NOT_SEEN, UNJUDGED

SHORT, PASSING = "too short", "grew while running"
_MOST_SHOWN = 10


def write(terminal: Any, results: dict[str, str]) -> None:
    """Each result is an outcome, a colon, and a text."""
    parsed = {test: result.split(": ", 1) for test, result in sorted(results.items())}
    counts = Counter(outcome for outcome, _ in parsed.values())
    terminal.section("caulk")
    for outcome, title in (
        (PASSING, "grew while it ran, but that memory was freed when it ended"),
        (UNJUDGED, UNJUDGED),
    ):
        listed = [(test, text) for test, (found, text) in parsed.items() if found == outcome]
        for test, text in listed if terminal.verbosity > 0 else listed[:_MOST_SHOWN]:
            for line in f"{test} {title}: {text}".partition(f"\n\n{NOT_SEEN}")[0].split("\n"):
                terminal.line(printable(line))
            if outcome == PASSING:
                terminal.line("")
        if len(listed) > _MOST_SHOWN and terminal.verbosity <= 0:
            terminal.line(f"And {len(listed) - _MOST_SHOWN} more, which -v lists.")
    lines = (line for _, text in parsed.values() for line in text.split("\n"))
    for line in dict.fromkeys(line for line in lines if line.startswith(NOT_SEEN)):
        terminal.line(printable(line))
    words = {FLAT: FLAT, FAILED: FAILED, PASSING: PASSING, UNJUDGED: UNJUDGED, SHORT: "too short to judge"}
    terminal.line(", ".join(f"{counts[key]} {word}" for key, word in words.items() if counts[key]) or "no test judged")
    if counts[PASSING]:
        terminal.line("To fail a test even if its growth is freed when it ends, mark it @pytest.mark.no_leak.")
    if counts[SHORT]:
        terminal.line(
            f"To be judged, a test needs {FEWEST_STEPS} env steps. Mark a shorter one @pytest.mark.no_leak, which "
            "repeats it."
        )
