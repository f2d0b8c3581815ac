"""Records of each released format still open, and give their findings."""

from paths import RELEASED_RECORDS


def test_record_of_format_1_still_opens(project):
    report = project.report(str(RELEASED_RECORDS / "format-1"))
    assert [finding["kind"] for finding in report["findings"]] == ["retained", "filling"]
    assert (report["steps"], report["findings"][0]["site"]["file"]) == (60_000, "leaky_dqn.py")


def test_record_of_format_2_still_opens(project):
    report = project.report(str(RELEASED_RECORDS / "format-2"))
    found = {(finding["kind"], finding["memory"], finding["site"]["line"]) for finding in report["findings"]}
    assert found >= {("retained", "cuda:0", 7), ("handles", "host", 8), ("late-setting", "host", 4)}
    assert [(cleanup["call"], cleanup["calls"]) for cleanup in report["cleanups"]] == [("gc.collect()", 6)]


def test_records_of_format_3_still_open(project):
    run = RELEASED_RECORDS / "format-3"
    report = project.report(str(run))
    [leak] = report["findings"]
    assert (leak["holder"], sorted(worker["rank"] for worker in leak["workers"]), report["steps"]) == (
        "kept[*]",
        [0, 1],
        3000,
    )
    assert report["settings"] == {"MALLOC_ARENA_MAX": "2"} and "numpy" in report["packages"]
    assert project.report(str(run / "record-example-task_1.sqlite"))["findings"][0]["rank"] == 1


def test_record_of_format_4_still_opens(project):
    report = project.report(str(RELEASED_RECORDS / "format-4"))
    [leak] = report["findings"]
    assert (leak["holder"], leak["stored_at"]["line"], report["steps"]) == ("kept[*]", 7, 600)
    assert report["overhead"]["added_seconds"] > 0
