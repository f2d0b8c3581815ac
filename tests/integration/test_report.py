"""Series, the Python API, --redact, the page's file, and records that cannot be read. No browser is needed."""

import dataclasses
import json
import random
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest
import report_tools
from paths import RELEASED_RECORDS
from report_tools import FOLDER, HELPER, KEY, SCRIPT, SOURCE, copied, crowded, data_in, edit, record_file

import caulk
from caulk.cli import main
from caulk.diagnosis.charts.model import Series
from caulk.diagnosis.verdict import HOST, Site
from caulk.record import downsample, store
from caulk.report.redact import Redactor
from caulk.workflows.api.open_run import OpenedRun
from caulk.workflows.runs.analysis import RunAnalysis

leaky = report_tools.leaky

RECORDS = RELEASED_RECORDS


@pytest.fixture
def report(capfd, monkeypatch, tmp_path):
    """`caulk report` in this process: its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(["report", *map(str, arguments)]), *capfd.readouterr())


def ends_of(stack):
    return {name: sizes[-1] for name, sizes in stack.parts if sizes[-1] or name == "unexplained"}


def test_the_stack_ends_at_the_ledger(leaky, tmp_path):
    for run in (leaky, *RECORDS.iterdir(), crowded(leaky, tmp_path / "many", 3, 300, 64)):
        analysis = RunAnalysis([record_file(run)], frozenset())
        ledger, stack = analysis.verdict.ledger, analysis.histories[0].whole.stack
        assert ends_of(stack) == {**dict(ledger.parts), "unexplained": ledger.unexplained_bytes}
        assert all(sizes[0] == 0 and len(sizes) == len(stack.seconds) for _, sizes in stack.parts)


def test_the_stack_follows_the_measured_curve_and_the_forecast_meets_the_limit_on_time(leaky):
    analysis = RunAnalysis([record_file(leaky)], frozenset())
    verdict, whole = analysis.verdict, analysis.histories[0].whole
    main = analysis.histories[0].processes[0]
    for index, time in enumerate(main.stack.seconds):
        top = main.stack.base + sum(sizes[index] for _, sizes in main.stack.parts)
        assert top == pytest.approx(main.total.at(time), abs=5e6)
    course = whole.outlook.course
    assert course.values[-1] == whole.outlook.ceiling == 50 * 10**9
    assert course.seconds[-1] == pytest.approx(verdict.seconds + verdict.forecast.seconds_left)


def test_thinning_keeps_the_ends_and_the_peaks():
    values = [5] * 10_000
    values[0], values[4321], values[7777], values[-1] = 6, 99, 1, 4
    thinned = Series.of(list(enumerate(values))).thinned(50)
    assert len(thinned.values) <= 50 and [value for value in thinned.values if value != 5] == [6, 99, 1, 4]


def test_open_run_gives_the_verdict_and_plain_series(leaky, report):
    run = caulk.open_run(leaky)
    assert run.as_json() == json.loads(report(leaky, "--json")[1])
    assert run.verdict.verdict == "growing" and "LEAK  retained" in repr(run)
    series = json.loads(json.dumps(run.series()))
    assert series == run.series(run.names[0])
    assert 0.9 * run.verdict.peak_bytes < max(series["memory"]["bytes"]) <= run.verdict.peak_bytes
    assert series["ledger"]["retained"][-1] == run.as_json()["ledger"]["parts"]["retained"]
    assert series["ledger"]["other live memory"][-1] < -3e6
    leak = run.verdict.findings[0]
    curve = series["findings"][leak.fingerprint]
    assert curve["bytes"][-1] / curve["steps"][-1] == pytest.approx(leak.bytes_per_step, rel=0.15)
    assert len(series["processes"]) == 2 and f"pid {leak.pids[0]}" in next(iter(series["processes"]))
    for table in (series["memory"], series["ledger"], curve, *series["processes"].values()):
        assert len({len(column) for column in table.values()}) == 1


def test_open_run_takes_the_newest_run_and_says_what_is_wrong(leaky, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="there is no run"):
        caulk.open_run()
    shutil.copytree(leaky, ".caulk/2026-01-01")
    assert caulk.open_run().verdict.verdict == "growing"
    Path("notes.txt").write_text("no record " * 100)
    with pytest.raises(ValueError, match="not a readable caulk record"):
        caulk.open_run("notes.txt")


def test_one_of_several_records_is_picked_by_name(leaky):
    analysis = RunAnalysis([record_file(leaky)], frozenset())
    [other] = RunAnalysis([record_file(RECORDS / "format-2")], frozenset()).histories
    run = OpenedRun(analysis.verdict, [dataclasses.replace(analysis.histories[0], name="a"), other], "run")
    assert run.series(other.name) == caulk.open_run(RECORDS / "format-2").series() != run.series("a")
    for name in (None, "b"):
        with pytest.raises(ValueError, match=re.escape(str(run.names))):
            run.series(name)


def test_redact_leaves_no_canary_and_changes_no_figure(leaky, tmp_path, report):
    file = copied(leaky, tmp_path / "canary_run")
    problems = [
        "The governor switched itself off (OSError(2, 'canary message, in /srv/canary data/x')).",
        "It was canary_user on canary-host (10.9.8.7), with /opt/canary/lib.so.",
        "The card was GPU-ca0a0a0a-1111-2222-3333-444444444444.",
    ]
    folder = store.read(file).header.folder
    edit(file, "header", lambda row: row.update(host="canary-host.example", ended="out-of-memory", problems=problems))
    edit(file, "processes", lambda row: row.update(name="canary_tool", origin=[["/home/canary_user/a.py", 1, "f", 1]]))

    def outputs(*options):
        texts = [report(file, *options)[1], report(file, "--json", "--html", "page.html", *options)[1]]
        return [report(file, "--markdown", *options)[1], *texts, Path("page.html").read_text()]

    plain, redacted = outputs(), outputs("--redact")
    for canary in (SCRIPT, f"{HELPER}/store.py", KEY, SOURCE, "canary_tool", "canary-host", "That line is: import"):
        assert all(canary in text for text in plain[2:]), canary
    for text in redacted:
        assert not re.findall(
            f".{{0,40}}(?:canary|ca0a0a0a|10[.]9[.]8[.]7|import numpy|{re.escape(str(Path(folder).parent))}).*", text
        )
        assert ".frames" in text
    before, after = json.loads(plain[2]), json.loads(redacted[2])
    assert after["findings"][0]["site"] == {"file": "<file 1>", "line": 9, "function": "add", "source": None}
    assert after["post_mortem"]["held"] and "(OSError)." in after["blind_spots"][0]

    def figures(value):
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
        return [figures(part) for part in parts] if parts is not None else isinstance(value, int | float) and value

    assert figures(before) == figures(after)
    assert [(f["kind"], f["fingerprint"]) for f in before["findings"]] == [
        (f["kind"], f["fingerprint"]) for f in after["findings"]
    ]
    assert redacted[1].count("\n") > 10 and "    host" not in redacted[1]


def test_redact_reaches_a_field_that_it_has_never_heard_of(leaky):
    @dataclasses.dataclass(frozen=True)
    class New:
        memory: object
        deep: object

    record = store.read(record_file(leaky))
    library = next(
        place.file for census in record.censuses[1] for stack in census.stacks.values() for place in stack
        if "site-packages/numpy" in place.file
    )  # fmt: skip
    site = Site(f"{record.header.folder}/{SCRIPT}", 3, "f", "x")
    new = Redactor([record])(New(HOST, {"a": [(site, f"{record.header.folder}/out/x.bin, batch['obs'], {library}")]}))
    assert new.memory == HOST and FOLDER in record.header.folder
    text = f"<path 1>, batch[<key 1>], {library.partition('site-packages/')[2]}"
    assert new.deep == {"a": [(Site("<file 1>", 3, "f", ""), text)]}
    with pytest.raises(TypeError, match="cannot redact"):
        Redactor([record])(New(HOST, Path(SCRIPT)))


def test_the_page_overwrites_nothing_but_a_page(leaky, tmp_path, report):
    file = copied(leaky, tmp_path / "run")
    Path("train.py").write_text("print('mine')")
    Path("link.html").symlink_to(file)
    before = {path: path.read_bytes() for path in (file, Path("train.py"))}
    refusals = {
        file: "place of a record",
        "link.html": "place of a record",
        f"{file}-journal": "place of a record",
        "train.py": "no page",
        "run": "is a folder",
        "": "is empty",
        "missing/page.html": "there is no folder",
        "/proc/page.html": "cannot write",
        "x" * 300: "cannot write",
    }
    for name, words in refusals.items():
        status, out, err = report("run", "--html", name)
        assert (status, out, err.count("\n")) == (2, "", 1) and words in err
    assert before == {path: path.read_bytes() for path in before}
    for _ in range(2):
        status, out, err = report("run", "--html", "page")
        assert status == 0 and "LEAK" in out and "wrote page" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.html", "page", "run", "train.py"]
    assert report("run", "--live", "--json")[0] == 2


def test_the_page_stays_small_with_hundreds_of_processes(leaky, tmp_path, report):
    assert report(crowded(leaky, tmp_path / "many", 500, 600, 1), "--html", "page.html")[0] == 0
    [record] = data_in(page := Path("page.html").read_text())["records"]
    assert len(page.encode()) < 3e6
    assert len(record["views"]) - 1 + record["hiddenViews"] == 500 and record["hiddenViews"]
    assert len({sum(root[2] for root in tree["roots"]) for tree in record["trees"]}) == 1  # what is cut is counted


@pytest.mark.slow
def test_the_page_stays_small_with_hundreds_of_judged_processes_and_all_samples(leaky, tmp_path, report):
    assert report(crowded(leaky, tmp_path / "many", 300, downsample.MOST_READINGS, 64), "--html", "page.html")[0] == 0
    assert Path("page.html").stat().st_size < 5e6


WRONG_SHAPES = [
    ("header", lambda row: row.update(seconds="4")),
    ("header", lambda row: row.update(ended="exitad")),
    ("header", lambda row: row.update(started=1e18)),
    ("header", lambda row: row.update(ended="running", supervisor=7)),
    ("header", lambda row: [row]),
    ("processes", lambda row: row.update(last_seen=None)),
    ("samples", lambda row: row.update(bytes=float("nan"))),
    ("samples", lambda row: row.update(by_process=[1])),
    ("samples", lambda row: row.update(by_process={"1": "2"})),
    ("samples", lambda row: row.update(time=-row["time"])),
    ("censuses", lambda row: row.update(stacks=[])),
    ("censuses", lambda row: row.update(stacks={})),
    ("censuses", lambda row: row.update(nodes=row["nodes"][:1])),
    ("censuses", lambda row: row.update(nodes=[[-1, *node[1:]] for node in row["nodes"]])),
    ("censuses", lambda row: row.update(resident=None)),
    ("events", lambda row: row.update(facts={})),
    ("source_lines", lambda row: [row]),
]


@pytest.mark.parametrize("table, change", WRONG_SHAPES)
def test_json_of_the_wrong_shape_gets_one_clear_line(leaky, tmp_path, report, table, change):
    edit(file := copied(leaky, tmp_path / "run"), table, change)
    status, out, err = report("run", "--html", "page.html")
    assert (status, out, err.count("\n")) == (2, "", 1) and file.name in err and "another run" in err
    assert not Path("page.html").exists()


def test_a_cut_or_newer_record_gets_one_clear_line(leaky, tmp_path, report):
    file = copied(leaky, tmp_path / "run")
    whole = file.read_bytes()
    for length in (0, 10, 100, 4096, len(whole) // 2, len(whole) - 4096):
        file.write_bytes(whole[:length])
        for options in ([], ["--html", "page.html"]):
            status, out, err = report("run", *options)
            assert (status, out, err.count("\n")) == (2, "", 1) and "not a readable caulk record" in err
    file.write_bytes(whole)
    sqlite3.connect(file).execute(f"PRAGMA user_version = {store.FORMAT_VERSION + 1}").connection.close()
    assert "upgrade caulk" in report("run", "--html", "page.html")[2]


@pytest.mark.parametrize("trials", [25, pytest.param(600, marks=pytest.mark.slow)])
def test_flipped_bytes_never_give_a_traceback(leaky, tmp_path, report, trials):
    file = copied(leaky, tmp_path / "run")
    whole, chance, statuses = file.read_bytes(), random.Random(0), set()
    for _ in range(trials):
        damaged = bytearray(whole)
        for _ in range(chance.choice([1, 3])):
            damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        file.write_bytes(damaged)
        status, out, err = report("run", "--redact", "--html", "page.html")
        assert (status, err.count("\n")) == (0 if out else 2, 1)
        statuses.add(status)
    assert statuses == {0, 2}


def test_only_the_page_and_the_live_view_load_their_libraries(project, leaky):
    code = f"import sys, caulk.cli as c, caulk.cli.run; c.main(['report', {str(leaky)!r}]); print(*sys.modules)"
    loaded = set(project.execute(sys.executable, "-c", code).stdout.split())
    assert "caulk.cli.report" in loaded and not loaded & {"jinja2", "rich"}
