"""What a search found, as text and as JSON."""

import json
import shlex

from caulk import units
from caulk.diagnosis.verdict import LEAK
from caulk.report import comparison, summary
from caulk.report.as_json import SCHEMA
from caulk.report.terminal import wrapped
from caulk.text import printable
from caulk.workflows.bisect.search import Search
from caulk.workflows.bisect.trial import Trial


def outcome_of(trial: Trial) -> str:
    verdict = trial.verdict
    if trial.skipped or not verdict:
        return f"skipped: {trial.skipped}"
    leaks = [f"{finding.kind} {summary.rate(finding)}" for finding in verdict.findings if finding.severity == LEAK]
    state = "out of memory" if verdict.ended == "out-of-memory" else verdict.verdict
    return ", ".join([state, *leaks[:1], f"peak {units.size(verdict.peak_bytes or 0)}"])


def _conclusion(package: str, search: Search) -> str:
    last, first = search.last, search.first
    if not last or not first:
        log = list(search.trials.values())[-1].folder / "output.log"
        return f"No answer: no release at the {'newer' if last else 'older'} end could be judged. See {log}."
    if search.newer_is_worse is None:
        return (
            f"No answer: of {package} {last.version} and {first.version}, neither is plainly the worse. If the growth "
            "is slow to show, let each trial run longer; if another package is behind it, `caulk compare` lists them."
        )
    change, suspects = "worse" if search.newer_is_worse else "better", search.suspects
    if len(suspects) == 1:
        return f"{package} {first.version} is the first release that is {change}. The one before it is {last.version}."
    return (
        f"The first release of {package} that is {change} is one of {', '.join(map(str, suspects))}: all but the last "
        f"were skipped. The one before them is {last.version}."
    )


def as_text(package: str, search: Search) -> str:
    lines = [*wrapped(_conclusion(package, search)), ""]
    width = max(len(str(version)) for version in search.trials)
    lines += [f"   {version!s:{width}}  {outcome_of(trial)}" for version, trial in sorted(search.trials.items())]
    text = "".join(f"{printable(line)}\n" for line in lines)
    if search.last and search.first and (found := search.comparison):
        names = str(search.last.folder), str(search.first.folder)
        more = printable(f"More: caulk report {shlex.quote(names[bool(search.newer_is_worse)])}")
        text += f"\n{comparison.as_text(found, names)}{more}\n"
    return text


def as_json(package: str, search: Search) -> str:
    last, first, found = search.last, search.first, search.newer_is_worse is not None
    between = search.comparison
    trials = [
        {
            "version": str(version),
            "verdict": trial.verdict and trial.verdict.verdict,
            "skipped": trial.skipped,
            "run": str(trial.folder),
        }
        for version, trial in sorted(search.trials.items())
    ]
    result = {
        "schema": SCHEMA,
        "package": package,
        "change": ("worse" if search.newer_is_worse else "better") if found else None,
        "release": str(search.suspects[0]) if found and len(search.suspects) == 1 else None,
        "candidates": [str(version) for version in search.suspects if found],
        "release_before": str(last.version) if found and last else None,
        "trials": trials,
        "comparison": comparison.as_dict(between, (str(last.folder), str(first.folder)))
        if between and last and first
        else None,
    }
    return json.dumps(result, indent=2) + "\n"
