"""The `ignore` lists that users wrote for a release still accept their findings. See write_fingerprints.py."""

import json
from pathlib import Path

import pytest
from paths import CORPUS_RECORDS, RELEASED
from stored_runs import unpack

from caulk.workflows.runs.load import ignored_fingerprints
from caulk.workflows.runs.merge import diagnose_run

FINGERPRINTS = json.loads((RELEASED / "fingerprints.json").read_text())


def archives_of(key):
    """The stored run with that key. If an edit to its script has changed its hash, all the runs of that name.

    Where today's script has its findings in another file or function, the run that gave the list is kept in runs/.
    """
    if released := list(RELEASED.glob(f"runs/{key}-*.tar.xz")):
        return released
    name = key.partition("-")[0]
    return list(CORPUS_RECORDS.glob(f"{key}.tar.xz")) or sorted(CORPUS_RECORDS.glob(f"{name}-*.tar.xz"))


def findings_of(archive):
    unpack(archive, Path(archive.name))
    return diagnose_run(Path(archive.name), ignored_fingerprints()).findings


def are_accepted(fingerprints, findings):
    """Whether the fingerprints are accepted, and no leak is left.

    A run that is recorded again may lose a marginal finding. So some may match nothing, if no alarm is left at all.
    """
    accepted = {finding.fingerprint for finding in findings if finding.accepted}
    alarms = {finding.severity for finding in findings} - {"note"}
    if accepted == set(fingerprints):
        return "leak" not in alarms
    return bool(accepted) and not alarms


@pytest.mark.parametrize("key", FINGERPRINTS)
def test_released_fingerprints_accept_their_findings(key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(f"[tool.caulk]\nignore = {json.dumps(FINGERPRINTS[key])}\n")
    runs = [findings_of(archive) for archive in archives_of(key)]
    found = [[(finding.kind, finding.severity, finding.fingerprint) for finding in findings] for findings in runs]
    assert any(are_accepted(FINGERPRINTS[key], findings) for findings in runs), found
