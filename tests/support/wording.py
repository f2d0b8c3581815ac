"""The words of caulk's source that mean nothing to a newcomer, and so are never printed."""

import re

_RETIRED = re.compile(
    r"\b(census(es)?|probes?|slack|planes?|ledgers?|holders?|supervisors?|sampler|mend(s|ed)?|cures?|cards?"
    r"|other live memory)\b",
    re.IGNORECASE,
)


def retired_words(text):
    """Each retired word in the text, with the words around it."""
    text = " ".join(text.split())
    return [text[max(match.start() - 40, 0) : match.end() + 40] for match in _RETIRED.finditer(text)]
