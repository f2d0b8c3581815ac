"""The JSON reference has the fields that the commands print.

Those of `caulk env` and `caulk bisect` are checked by the integration tests that run them.
"""

import json

import pytest
from manual import check_json
from paths import CORPUS_RECORDS
from stored_runs import caulk_in_process, unpack

# Between them they fill in each nested object.
RUNS = {
    "gpu": "gpu_findings/out_of_memory_error_says_what_held_the_card-*",
    "fixed": "gpu_findings/preallocation_is_found_with_the_late_setting_and_fix_*",
    "ranks": "gpu_findings/ranks_of_ddp_*",
    "handles": "handles/run_that_uses_up_its_descriptors_*",
    "cleanups": "waste/each_call_site_of_collect_*",
    "leak": "plans/leak_counts_over_the_whole_time-*",
    "library": "advice/*library*",
}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pattern in RUNS.items():
        unpack(min(CORPUS_RECORDS.glob(pattern)), tmp_path / name)
    (tmp_path / "job").mkdir()
    for name in ("leak", "handles"):
        [record] = (tmp_path / name).glob("*.sqlite")
        (tmp_path / "job" / f"record-{name}.sqlite").write_bytes(record.read_bytes())
    return [*RUNS, "job"]


def printed(*arguments):
    return json.loads(caulk_in_process(*arguments).stdout)


def test_a_verdict(runs):
    verdicts = [printed("report", run, "--json") for run in runs]
    findings = [finding for verdict in verdicts for finding in verdict["findings"]]
    check_json("A verdict", verdicts)
    check_json("A finding", findings)
    check_json("A GPU", [device for verdict in verdicts for device in verdict["devices"]])
    assert all(any(verdict[field] for verdict in verdicts) for field in ("post_mortem", "cleanups", "nodes", "phases"))
    assert all(any(finding[field] for finding in findings) for field in ("library", "handles", "stored_at", "spread"))


def test_a_plan(runs):
    check_json("caulk plan", [printed("plan", "--time", "1h", "--json", run) for run in ("leak", "ranks")])


def test_a_comparison(runs):
    check_json("caulk compare", [printed("compare", "leak", other, "--json") for other in ("leak", "gpu")])


def test_a_check(tmp_path):
    (tmp_path / "twice.py").write_text("from os import path\nfrom sys import path\n")
    (tmp_path / "broken.py").write_text("def (\n")
    result = printed("check", str(tmp_path), "--json")
    check_json("caulk check", [result])
    assert result["findings"] and result["unreadable"]
