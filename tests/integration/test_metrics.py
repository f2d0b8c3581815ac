"""The ledger as a run goes on: --tensorboard and caulk.metrics."""

import json

import pytest

LEAK = """
    import json, caulk
    from pace import paced
    kept = []
    for step in paced(10**6, 1500):
        kept.append(b"x" * (20_000 + step % 2))
        if step % 50 == 0 and (numbers := caulk.metrics()).get("ledger/retained_mb") and step > 2500:
            break
    print(json.dumps(numbers))
"""


def curves(folder):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = accumulator.EventAccumulator(str(folder)).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_tensorboard_and_metrics_have_the_ledger_by_step(project):
    pytest.importorskip("tensorboard")
    project.write("theirs", "logs/caulk_1/events")
    report = project.judge(LEAK, "--tensorboard", "logs")
    written, numbers = curves(project.folder / "logs" / "caulk_2"), json.loads(project.done.stdout)
    assert written["ledger/retained_mb"][-1] == (
        report["steps"],
        pytest.approx(report["ledger"]["parts"]["retained"] / 1e6),
    )
    (first, low), (last, high) = written["memory/run_mb"][2], written["memory/run_mb"][-2]
    assert (high - low) / (last - first) == pytest.approx(0.02, rel=0.15)
    assert numbers.keys() - written.keys() == {"memory/host_mb"}
    assert pytest.approx(numbers["ledger/retained_mb"]) in [size for _, size in written["ledger/retained_mb"]]
    parts = [size for name, size in numbers.items() if name.startswith("ledger/") and name != "ledger/growth_mb"]
    assert sum(parts) == pytest.approx(numbers["ledger/growth_mb"], abs=0.001)
    assert numbers["memory/leak_bytes_per_step"] == pytest.approx(20_000, rel=0.1)


def test_metrics_have_the_ledger_inside_a_monitor_and_not_after_it(project):
    source = f"import caulk\nwith caulk.monitor(quiet=True):{LEAK}print(list(caulk.metrics()))"
    during, after = project.python(project.write(source)).stdout.splitlines()
    assert json.loads(during)["ledger/retained_mb"] > 10 and after == "['memory/host_mb']"


def test_a_run_with_no_steps_goes_by_seconds(project):
    pytest.importorskip("tensorboard")
    done = project.caulk("run", "--tensorboard", "logs", project.write("import time; time.sleep(2)"))
    assert "TensorBoard's step is in seconds" in done.stderr
    assert curves(project.folder / "logs" / "caulk_1")["memory/run_mb"][-1][0] >= 1


def test_a_folder_that_cannot_be_used_is_refused_before_the_run(project):
    done = project.caulk("run", "--tensorboard", "pace.py", project.write("print('ran')"))
    assert (done.returncode, done.stdout) == (2, "") and "--tensorboard" in done.stderr
    assert not (project.folder / ".caulk").exists()
