"""The dashboard, opened from disk in a real browser."""

import re
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from rollmark.errors import UsageError
from rollmark.history.importing.importer import import_files
from rollmark.history.record import Attempt, Phase
from rollmark.history.store.store import open_store
from rollmark.reports.dashboard import site
from rollmark.reports.dashboard.site import write_site
from tests.history.support import fill, fill_with_regression, record, steady
from tests.reports.browser import chromium
from tests.support import rollmark

MARKUP = '</script><img src=x onerror="throw 1"><a href="x">%{y} & #?/é</a>'
FIRST = datetime.now(UTC) - timedelta(days=14, minutes=1)
expect.set_options(timeout=60_000)


def curve(kind, *labels):
    lines = [{"label": label, "x": [1, 2, 16], "y": [1, None, 3]} for label in labels]
    return {"name": kind, "kind": kind, "x_label": MARKUP, "y_label": "y", "lines": lines, "threshold": 2}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site")
    store = open_store(str(folder / "store"))
    curves = [curve("learning", "seed 0", MARKUP), curve("stress", "p50"), "not a curve"]
    fill_with_regression(store, first=FIRST, result={"rollmark": {"curves": curves}})
    fill_with_regression(store, "experiment", first=FIRST, branch="feature")
    fill(store, [1], "forgotten", first=FIRST, frequency="nightly")
    fill(store, [1], "wobbly", start=14, first=FIRST, flaky=True)
    (log := folder / "log").write_bytes(b"x" * 200_000 + f"\n\x1b[31m{MARKUP}\x1b[0m".encode() + b"\xff")
    store.put_file("files/log", log)
    phases = [Phase(name="wait_for_nodes", seconds=3)]
    attempts = [
        Attempt(status="infra_error", started_at=FIRST, log="../log"),
        Attempt(status="failed", started_at=FIRST, phases=phases, log="files/log", exit_code=7),
    ]
    awkward = {"metrics": {MARKUP: 1}, "versions": {"ray": MARKUP}, "attempts": attempts, "reason": MARKUP}
    fill(store, [1, 1], MARKUP, start=13, first=FIRST, status="failed", **awkward)
    (folder / "old.csv").write_text(f"test,metric,time,value\nimported,speed,{FIRST.isoformat()},5")
    import_files(store, [folder / "old.csv"], None, None)
    store.blobs.put("records/perf/broken.json", b"{")
    return write_site(store, folder / "site")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Any script error, injected element or request to another host fails the test."""
    page = browser.new_page(viewport={"width": 1280, "height": 1600})
    page.requested, errors = [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.locator("main img, main a[href=x], .chart a").count() == 0
    page.close()
    assert errors == []
    assert all(url.startswith(("file:", "http://127.0.0.1:")) for url in page.requested)


def visit(page, index, view="", **params):
    page.goto(f"{index.as_uri()}#{view}?{urlencode(params)}")


def hover_last_point(page):
    page.locator(".point").last.hover(force=True)
    return page.locator(".hovertext")


def test_the_first_screen_says_whether_we_can_ship(page, index):
    visit(page, index)
    expect(page.locator("h1")).to_have_text("Not ready to ship")
    expect(page.locator(".figure")).to_have_text(["1alarms", "1failing", "1flaky", "1stale"])
    expect(page.locator(".alarm")).to_contain_text(["commits c0ffee11..c0ffee12, ray 2.61.0 → 2.62.0"])
    expect(page.locator(".findings .name")).to_have_text([MARKUP, "forgotten", "wobbly"])
    expect(page.locator(".row", has_text="perf").locator("a.cell.passed")).to_have_count(15)
    expect(page.locator("details.notice")).to_contain_text("records/perf/broken.json")
    data = [Path(url).name for url in page.requested if "/data/" in url or "plotly" in url]
    assert [re.split("[-.]", name)[0] for name in data] == ["site", "branch"]

    page.click("text=feature (1)")
    expect(page.locator(".alarm")).to_contain_text(["experiment"])


def test_from_an_alarm_to_its_chart_and_the_two_runs_around_it(page, index):
    visit(page, index)
    page.click(".alarm")
    card = page.locator(".panel.regressed")
    expect(card.locator(".point")).to_have_count(15)
    expect(card.locator(".annotation-text")).to_have_text(["◆", "-19.9%"])
    expect(card.locator(".js-fill")).to_have_count(1)
    expect(card.locator("code")).to_contain_text("rollmark regressions accept perf speed --reason")
    card.locator(".point").nth(12).hover(force=True)
    expect(card.locator(".hovertext")).to_contain_text(re.compile("80 steps/s.*2.61.0 → 2.62.0.*c0ffee12"))
    expect(page.locator(".legendtext")).to_have_text(["seed 0", MARKUP, "p50"])

    page.click("text=Compare the runs")
    expect(page.locator("mark")).to_have_text(["c0ffee12", "2.62.0"])
    page.reload()  # as someone does who was sent the link
    expect(page.locator("td .worse")).to_have_text("-18.8%")
    page.get_by_label("Run a").select_option(index=0)
    expect(page.locator("mark")).to_have_text(["c0ffee12"])


def test_a_cell_leads_to_its_runs_attempts_and_log_and_text_stays_text(page, index):
    visit(page, index)
    page.locator("a.cell.failed").last.click()
    expect(page.locator(".attempt h3")).to_have_text(["Attempt 1infra error", "Attempt 2failed"])
    expect(page.locator(".attempt").first).to_contain_text("No log was kept")
    expect(page.locator(".attempt").last).to_contain_text(re.compile("code 7.*wait for nodes 3.0 s"))
    assert page.inner_text(".log").endswith(f"x\n{MARKUP}�")
    assert "&id=" in page.url
    page.click("td a")
    expect(page.locator(".panel h3")).to_have_text([MARKUP])
    expect(hover_last_point(page)).to_contain_text(f"ray {MARKUP}")


def test_search_finds_tests_and_metrics_and_is_part_of_the_link(page, index):
    visit(page, index)
    page.get_by_role("searchbox").press_sequentially("SPEED wob")
    expect(page.locator(".line.pair")).to_have_text(["wobblyspeed"])
    page.reload()
    page.click(".line.pair")
    expect(page.locator("h1")).to_have_text("wobblyflaky")
    visit(page, index, q="zzz")
    expect(page.locator("h1")).to_have_text("Nothing matches “zzz”")
    visit(page, index, "test", name="gone")
    expect(page.locator("h1")).to_contain_text("There is no test called “gone”")


def test_a_dark_phone_needs_no_sideways_scrolling(page, index):
    page.set_viewport_size({"width": 360, "height": 800})
    page.emulate_media(color_scheme="dark")
    visit(page, index)
    for link, landmark in [(".brand", ".grid"), (".alarm", ".main-svg"), ("text=Compare the runs", ".sides")]:
        page.click(link)
        page.wait_for_selector(landmark)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 23)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_it_works_under_a_path_on_a_web_host(page, index):
    handler = partial(SimpleHTTPRequestHandler, directory=index.parent.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/site/#test?name=imported")
        expect(page.locator(".point")).to_have_count(1)
        page.click("td a")
        expect(page.locator("h1 .pill")).to_have_text("imported")
        server.shutdown()


def test_from_an_empty_store_to_a_dozen_runs_in_minutes(page, tmp_path):
    index = tmp_path / "dashboard/index.html"
    assert rollmark("dashboard", cwd=tmp_path).stdout == f"Dashboard: {index.as_uri()}\n"
    visit(page, index)
    expect(page.locator("h1")).to_have_text("No runs yet")
    store = open_store(str(tmp_path / ".rollmark"))
    for minute, value in enumerate(steady(12)):
        store.put_record(record(night=minute / 1440, value=value, branch=None))
    write_site(store, index.parent)
    page.reload()
    expect(page.locator("h1")).to_have_text("Ready to ship")
    expect(page.locator("a.cell")).to_have_count(12)


def test_a_rebuild_touches_only_its_own_files_and_keeps_the_logs_of_failures(tmp_path, monkeypatch):
    store = open_store(str(tmp_path / "store"))
    (other := tmp_path / "index.html").write_text("someone's own page")
    with pytest.raises(UsageError, match="is not a Rollmark dashboard"):
        write_site(store, tmp_path)
    other = other.rename(tmp_path / "about.html")
    records = fill(store, [1], status="failed") + fill(store, steady(20), start=1)
    write_site(store, tmp_path)
    monkeypatch.setattr(site, "MAX_DETAILED_RUNS", 12)
    write_site(store, tmp_path)
    files = " ".join(path.name for path in tmp_path.glob("*/data/run-*"))
    assert [one for one in records if one.id in files] == records[:1] + records[-12:]
    assert other.read_text() == "someone's own page"
