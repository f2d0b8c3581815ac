"""What a run ran on."""

from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.verdict import Setup


def setup_of(inquiry: Inquiry) -> Setup:
    header = inquiry.record.header
    settings = header.applied | header.settings
    for event in inquiry.events("setting"):
        settings[event.facts["name"]] = event.facts["value"]
    for event in inquiry.events("reader"):
        settings = event.facts["values"] | settings
    return Setup(
        python=next((process.python for process in inquiry.record.processes if process.python), None),
        packages=tuple(sorted(header.packages.items())),
        imported=tuple(sorted(set(header.imported.values()))),
        settings=tuple(sorted((name, value) for name, value in settings.items() if value is not None)),
    )
