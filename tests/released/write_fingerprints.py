"""Writes fingerprints.json: what a release would have had a user put under `ignore`, for each run of the corpus.

Run it on a release's source: `PYTHONPATH=RELEASE/src python tests/released/write_fingerprints.py`. It needs no build.
Commit e5d17ba wrote the file. It is not written again with newer code, since it stands for the lists that users have.

A run's key is its archive's path without the hash, or with it where several runs have one name.
"""

import json
import tarfile
import tempfile
from pathlib import Path

from caulk.diagnosis.diagnose import diagnose
from caulk.record import store

HERE = Path(__file__).parent
CORPUS_RECORDS = HERE.parent / "corpus" / "records"


def alarms_of(archive):
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as files:
        record = Path(folder, "record-host.sqlite")
        record.write_bytes(files.extractfile(record.name).read())
        findings = diagnose(store.read(record)).findings
    return sorted({finding.fingerprint for finding in findings if finding.severity in ("leak", "waste")})


def key_of(archive):
    name = archive.name.rpartition("-")[0]
    is_unique = len(list(archive.parent.glob(f"{name}-*.tar.xz"))) == 1
    return f"{archive.parent.name}/{name if is_unique else archive.name.removesuffix('.tar.xz')}"


if __name__ == "__main__":
    alarms = {key_of(archive): alarms_of(archive) for archive in sorted(CORPUS_RECORDS.glob("*/*.tar.xz"))}
    rows = [f"  {json.dumps(key)}: {json.dumps(found)}" for key, found in alarms.items() if found]
    (HERE / "fingerprints.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
