"""Checks a verdict against the known answer of a script in corpus/cases."""

import json

import pytest
from paths import CASES

TRUTHS = json.loads((CASES / "truth.json").read_text())
FRAMEWORKS = ("torch", "jax", "mujoco", "stable_baselines3", "ale_py", "matplotlib")
WASTES = ("redundant", "unreleased", "spike", "wasted-cleanup")


def case(name, id=None):
    """The script as a parameter of a test, marked if it needs a framework."""
    needs_framework = any(framework in (CASES / name).read_text() for framework in FRAMEWORKS)
    return pytest.param(name, id=id or name, marks=[pytest.mark.frameworks] if needs_framework else [])


def judge(project, name, source, options):
    """The report and the script's scale. If it ends too soon, as on a fast machine, it is run again for longer."""
    for scale in (1, 3):
        done = project.caulk("run", *options, project.write(source, name), str(scale))
        assert done.returncode == 0, done.stderr
        report = project.report()
        if not report["seconds_needed"]:
            break
    print(done.stderr)
    return report, scale


def alarms_in(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def check_known_answer(project, name, with_twin):
    """Runs a script of cases/, and holds the verdict to its truth; then the same for its mended twin."""
    truth = TRUTHS[name]
    source, options = (CASES / name).read_text(), truth.get("options", [])
    report, scale = judge(project, name, source, options)
    assert abs(report["ledger"]["unexplained_bytes"]) < max(16e6, report["ledger"]["growth_bytes"] / 10)
    if scale == 1 and truth["steps"]:
        assert report["steps"] == pytest.approx(truth["steps"], rel=0.02)
    if "fix" not in truth:
        assert report["verdict"] in (["bounded"] if truth["kinds"] else ["steady", "bounded"]) and not alarms_in(report)
    if not truth["kinds"]:
        return
    finding = report["findings"][0]
    assert {finding["kind"], *(alarm["kind"] for alarm in alarms_in(report))} <= set(truth["kinds"])
    assert not truth["lines"] or (finding["site"]["file"] == name and finding["site"]["line"] in truth["lines"])
    assert "stored_lines" not in truth or finding["stored_at"]["line"] in truth["stored_lines"]
    assert (finding["library"] or {}).get("package") == truth.get("library")
    assert (truth["holder"] or "") in (finding["holder"] or "")
    assert all(words.lower() in " ".join(finding["evidence"]).lower() for words in truth.get("says", []))
    assert finding["grows_at"] == truth.get("grows_at", finding["grows_at"])
    for rate in ("bytes_per_step", "bytes_each"):
        assert not truth.get(rate) or 0.5 < finding[rate] / truth[rate] < 2
    if "fix" not in truth:
        return

    is_waste = finding["kind"] in WASTES
    assert len(alarms_in(report)) == 1 or not is_waste
    assert finding["severity"] == ("waste" if is_waste else "leak") and (report["verdict"] == "growing") != is_waste
    assert any(word.lower() in finding["fix"].lower() for word in truth["fix_words"])
    if not with_twin:
        return
    for old, new in truth["fix"]:
        source = source.replace(old, new)
    mended, _ = judge(project, name, source, options)
    assert mended["verdict"] in ("steady", "bounded") and not alarms_in(mended)
    assert finding["kind"] not in {other["kind"] for other in mended["findings"]} - {"retained"}
    ledger = mended["ledger"]
    assert is_waste or ledger["growth_bytes"] - ledger["parts"].get("filling", 0) < max(8e6, finding["bytes"] / 4)
