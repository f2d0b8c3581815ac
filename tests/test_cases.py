"""The scripts in cases/ get their known answers, and each one's fix flattens its curve."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"
TRUTHS = json.loads((CASES / "truth.json").read_text())
FRAMEWORKS = ("torch", "jax", "mujoco", "stable_baselines3", "ale_py")


def cases():
    """The first script of each kind always runs; the others wait for `make test-cases`."""
    seen = set()
    for name, truth in sorted(TRUTHS.items()):
        marks = [pytest.mark.slow] if tuple(truth["kinds"]) in seen else []
        seen.add(tuple(truth["kinds"]))
        if any(framework in (CASES / name).read_text() for framework in FRAMEWORKS):
            marks.append(pytest.mark.frameworks)
        yield pytest.param(name, truth, id=name, marks=marks)


def judge(project, name, source):
    """On a fast machine a script ends too soon, and then we do as the verdict says."""
    for scale in (1, 3):
        done = project.caulk("run", project.write(source, name), str(scale))
        assert done.returncode == 0, done.stderr
        report = project.report()
        if not report["seconds_needed"]:
            break
    print(done.stderr)
    return report, scale


@pytest.mark.parametrize("name, truth", list(cases()))
def test_case(project, name, truth):
    source = (CASES / name).read_text()
    report, scale = judge(project, name, source)
    alarms = [finding for finding in report["findings"] if finding["severity"] != "note"]
    assert abs(report["ledger"]["unexplained_bytes"]) < max(16e6, report["ledger"]["growth_bytes"] / 10)
    if scale == 1 and truth["steps"]:
        assert report["steps"] == pytest.approx(truth["steps"], rel=0.02)
    if "fix" not in truth:
        assert report["verdict"] in (["bounded"] if truth["kinds"] else ["steady", "bounded"]) and not alarms
    if not truth["kinds"]:
        return
    finding = report["findings"][0]
    assert {finding["kind"], *(alarm["kind"] for alarm in alarms)} <= set(truth["kinds"])
    assert not truth["lines"] or (finding["site"]["file"] == name and finding["site"]["line"] in truth["lines"])
    assert (truth["holder"] or "") in (finding["holder"] or "")
    if truth["bytes_per_step"]:
        assert 0.5 < finding["bytes_per_step"] / truth["bytes_per_step"] < 2
    if "fix" not in truth:
        return

    assert report["verdict"] == "growing" and any(word in finding["fix"] for word in truth["fix_words"])
    for old, new in truth["fix"]:
        source = source.replace(old, new)
    mended, _ = judge(project, name, source)
    assert mended["verdict"] in ("steady", "bounded")
    ledger = mended["ledger"]
    assert ledger["growth_bytes"] - ledger["parts"].get("filling", 0) < max(8e6, finding["bytes"] / 4)
