"""What a run ran on."""

from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.verdict import Setup


def setup_of(run: RunData) -> Setup:
    header = run.record.header
    settings = header.applied | header.settings
    for event in run.events("setting"):
        settings[event.facts["name"]] = event.facts["value"]
    for event in run.events("reader"):
        settings = event.facts["values"] | settings
    return Setup(
        python=next((process.python for process in run.record.processes if process.python), None),
        packages=tuple(sorted(header.packages.items())),
        command=header.command_line if header.was_started_by_caulk else (),
        caulk=header.caulk_version,
        imported=tuple(sorted(set(header.imported.values()))),
        settings=tuple(sorted((name, value) for name, value in settings.items() if value is not None)),
    )
