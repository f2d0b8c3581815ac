"""The page, in Chromium."""

import dataclasses
import shutil
import sqlite3
import subprocess
import sys

import pytest
import report_tools
from paths import CORPUS_RECORDS, RELEASED_RECORDS
from report_tools import KEY, MARKUP, SOURCE, copied, crowded, edit, record_file
from stored_runs import unpack

from caulk import units
from caulk.report import breakdown, figures, summary
from caulk.report.html import render
from caulk.text import printable
from caulk.workflows.runs.analysis import RunAnalysis

leaky = report_tools.leaky

pytestmark = pytest.mark.browser

RECORDS = RELEASED_RECORDS
PIXELS = """(color) => {
    const canvas = document.querySelector("#chart canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const wanted = [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));
    let found = 0;
    for (let at = 0; at < data.length; at += 4) found += wanted.every((part, i) => Math.abs(data[at + i] - part) < 6);
    return found / (canvas.width * canvas.height);
}"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("the browser tests need chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a analysis's page offline. No page may make a request, an error or a dialog."""
    troubles, contexts = [], []

    def show(analysis, histories=None, width=1100, **options):
        file = tmp_path / f"{len(contexts)}.html"
        file.write_text(render(analysis.verdict, histories or analysis.histories, "caulk report"), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, viewport={"width": width, "height": 1000}, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url == file.as_uri() or troubles.append(request.url))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.goto(file.as_uri())
        return page

    show.troubles = troubles
    yield show
    for context in contexts:
        context.close()
    assert not troubles


def studied(run):
    return RunAnalysis([record_file(run)], frozenset())


def scale(page, name):
    return page.evaluate(f"[charts.memory.plot.scales.{name}.min, charts.memory.plot.scales.{name}.max]")


def test_the_verdict_comes_first_then_the_ledger_the_findings_and_the_holders(show, leaky):
    page = show(analysis := studied(leaky))
    verdict = analysis.verdict
    assert page.locator("main > section").first.locator("h1").inner_text() == summary.headline(verdict)
    legend = " ".join(page.inner_text("#legend").replace("−", "-").split())
    for name, size in verdict.ledger.parts:
        assert f"{breakdown.label(name, False)} {figures.signed(size)}" in legend or abs(size) < 1e6
    assert page.evaluate(PIXELS, page.evaluate("colorOf('retained')")) > 0.03
    lowest = page.evaluate("Math.min(...charts.memory.bands.slice(1).map((band) => band.to.at(-1)))")
    shrunk = sum(min(size, 0) for size in (verdict.ledger.unexplained_bytes, *dict(verdict.ledger.parts).values()))
    assert lowest - analysis.histories[0].whole.stack.base == shrunk < -3e6
    leak = page.locator("#finding-1")
    stored, allocated = leak.locator(".source").all_inner_texts()
    assert "self.frames.append(frame)" in stored and SOURCE in allocated and KEY in leak.locator(".path").inner_text()
    assert leak.locator("canvas").is_visible()
    assert page.evaluate("charts.findings[0].columns[0].at(-1)") == pytest.approx(verdict.findings[0].bytes, rel=0.05)
    page.click("#events summary")
    page.wait_for_selector("#events td:has-text('gc.collect()')")

    culprit = page.locator("#tree summary:has(.badge:text('retained'))")
    assert culprit.is_visible() and ".frames" in culprit.inner_text()
    culprit.click()
    assert "[*]" in culprit.locator("xpath=../details/summary").inner_text()
    page.click("#order [value=size]")
    assert "the script's globals" in page.locator("#tree .row").first.inner_text()


def test_hover_zoom_axes_views_and_a_far_limit(show, leaky):
    page = show(analysis := studied(leaky))
    assert scale(page, "y")[1] < 2 * analysis.verdict.peak_bytes
    box = page.locator("#chart .u-over").bounding_box()
    left, middle = box["x"], box["y"] + box["height"] / 2
    page.mouse.move(left + 0.4 * box["width"], middle)
    assert all(word in page.inner_text("#chart .tip") for word in ("step", "measured", "retained", "MB"))
    page.mouse.move(left + 0.99 * box["width"], middle)
    assert "forecast" in page.inner_text("#chart .tip")

    whole = scale(page, "x")
    page.mouse.move(left + 0.2 * box["width"], middle)
    page.mouse.down()
    page.mouse.move(left + 0.5 * box["width"], middle, steps=3)
    page.mouse.up()
    assert scale(page, "x") == pytest.approx([0.2 * whole[1], 0.5 * whole[1]], rel=0.05)
    page.click("#zoom-reset")
    assert scale(page, "x") == whole and whole[1] > analysis.verdict.steps

    page.click("#axis [value=time]")
    assert scale(page, "x")[1] == pytest.approx(1.25 * analysis.verdict.seconds, rel=0.1)
    page.click("#far")
    assert scale(page, "y")[1] > 50e9 and page.evaluate("charts.memory.showsLimit")
    page.click("#processes tr:last-child button")
    worker = analysis.histories[0].processes[-1]
    assert page.locator("#view option:checked").inner_text() == worker.name
    assert page.evaluate("Math.max(...charts.memory.columns[0])") == max(worker.total.values)


def test_dark_on_a_phone_and_without_scripts(show, leaky):
    page = show(analysis := studied(leaky), width=360, color_scheme="dark", has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor").split(",")[1])

    assert brightness() < 50
    page.tap("#theme")
    assert brightness() > 200
    page.tap("#chart .u-over")
    tip = page.locator("#chart .tip").bounding_box()
    assert 0 <= tip["x"] <= 360 - tip["width"]
    whole = scale(page, "x")
    page.tap("#zoom-in")
    assert scale(page, "x")[1] - scale(page, "x")[0] == pytest.approx((whole[1] - whole[0]) / 2)
    box, touch = page.locator("#chart .u-over").bounding_box(), page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)):
        fingers = [{"x": box["x"] + 130 + side * apart, "y": box["y"] + 80} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert scale(page, "x")[1] - scale(page, "x")[0] == pytest.approx((whole[1] - whole[0]) / 6, rel=0.05)
    page = show(analysis, java_script_enabled=False)
    assert page.is_visible("h1") and page.is_visible("#finding-1 .fix") and not page.is_visible("#memory")


def test_names_are_text_and_the_policy_stops_what_is_not_ours(show, leaky, tmp_path):
    file = copied(leaky, tmp_path / "run")
    edit(file, "header", lambda row: row.update(host=MARKUP, program=MARKUP, problems=[MARKUP], ended="out-of-memory"))
    edit(file, "processes", lambda row: row.update(name=MARKUP + "\ud800"))
    edit(file, "events", lambda row: row.update(stack=[[MARKUP, 1, MARKUP, 1]]))
    page = show(studied(file))
    page.click("#events summary")
    page.wait_for_selector("#events td")
    page.click("#tree summary:has(.badge:text('retained'))")
    page.wait_for_selector("#tree :text('onerror')")
    for part in ("header", "#blind-spots", "#post-mortem", "#view", "#events", "#processes"):
        assert printable(MARKUP) in page.text_content(part)
    assert page.locator("img").count() == 0 and "\u202e" not in page.content() and not show.troubles
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None and "Content Security Policy" in show.troubles.pop()


def test_one_of_several_records_is_picked(show, leaky):
    analysis, [other] = studied(leaky), studied(RECORDS / "format-2").histories
    page = show(
        analysis, [dataclasses.replace(other, name="node-1"), dataclasses.replace(analysis.histories[0], name="node-2")]
    )
    assert page.input_value("#record") == "node-2" and "retained" in page.inner_text("#legend")  # it has the leak
    page.select_option("#record", "node-1")
    assert "handles" in page.inner_text("#legend") and "on node-2" in page.inner_text("#finding-1 figcaption")


@pytest.mark.parametrize("kept", [0, 1, 3])
def test_a_run_with_next_to_no_samples(show, leaky, tmp_path, kept):
    with sqlite3.connect(file := copied(leaky, tmp_path / "run")) as db:
        db.execute("DELETE FROM samples WHERE time NOT IN (SELECT time FROM samples WHERE time > 1 LIMIT ?)", [kept])
        db.execute("DELETE FROM censuses")
    page = show(studied(file))
    assert "Inconclusive" in page.inner_text("h1") and page.locator("#chart canvas").count() == bool(kept)
    assert ("Too little" if kept else "no measurement") in page.inner_text("#caption")
    assert not page.is_visible("#holders")


def test_hundreds_of_processes(show, leaky, tmp_path):
    page = show(studied(crowded(leaky, tmp_path / "many", 450, 50, 1)))
    assert "50 smaller processes are not listed" in page.inner_text("#processes p")
    page.select_option("#view", index=400)
    assert "Too little of this process" in page.inner_text("#tree-caption") and page.is_visible("#chart canvas")


def test_a_watched_process_has_time_for_its_axis_and_mappings_for_its_parts(show, project):
    grows = "import time\nkept = []\nwhile True: kept.append(bytes(1) * 50_000); time.sleep(0.01)"
    with subprocess.Popen([sys.executable, "-c", grows]) as process:
        project.caulk("watch", str(process.pid), "--for", "4s", "--out", "run")
        process.kill()
    page = show(analysis := studied(project.folder / "run"))
    ledger = analysis.verdict.ledger
    ends = {name: sizes[-1] for name, sizes in analysis.histories[0].whole.stack.parts if sizes[-1]}
    assert ends.pop("unexplained", 0) == ledger.unexplained_bytes and ends == dict(ledger.parts)
    assert page.is_disabled("#axis [value=steps]") and "malloc heap" in page.inner_text("#legend")
    assert "outside only" in page.inner_text("#blind-spots")


def test_a_leak_on_a_gpu_opens_at_its_device(show, project):
    [archive] = CORPUS_RECORDS.glob("gpu_findings/leak_has_its_line_*")
    unpack(archive, project.folder / ".caulk/run")
    analysis = RunAnalysis([record_file(project.folder / ".caulk/run")], frozenset(), redact=True)
    page, [device] = show(analysis), analysis.verdict.devices
    assert page.locator("#view option:checked").inner_text() == "cuda:0 (Stand-in 8GB)"
    assert units.size(dict(device.ledger.parts)["retained"]) in page.inner_text("#legend")
    assert "cuda:0" in page.locator("#tree-of option:checked").inner_text() and "kept" in page.inner_text("#tree")
    course = analysis.histories[0].devices[0].outlook.course
    assert course.seconds[-1] == pytest.approx(analysis.verdict.seconds + device.forecast.seconds_left)
    assert page.is_visible("#finding-1 canvas") and device.uuid == "<GPU 1>" and "GPU-2222" not in page.content()
