"""What a cure gives."""

from dataclasses import dataclass

from caulk.patch.files import Edit


@dataclass(frozen=True)
class Mend:
    edits: list[Edit]
    account: str  # what they do, and what they leave, in a sentence or two
