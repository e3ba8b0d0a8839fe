"""The dashboard's main paths, opened from disk in a real browser."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.reports.dashboard.stores import MARKUP
from tests.reports.dashboard.support import visit

pytestmark = pytest.mark.integration


def hover_last_point(page):
    page.locator(".point").last.hover(force=True)
    return page.locator(".hovertext")


def test_the_first_screen_says_whether_we_can_ship(page, tour):
    visit(page, tour)
    expect(page.locator("h1")).to_have_text("Not ready to ship")
    expect(page.locator(".figure")).to_have_text(["1alarm", "1failing", "2unproven", "1flaky"])
    expect(page.locator(".alarm")).to_contain_text(["commits c0ffee11..c0ffee12, ray 2.61.0 → 2.62.0"])
    expect(page.locator(".reasons .name")).to_have_text([MARKUP, "forgotten", "The store"])
    expect(page.locator(".row", has_text="perf").locator("a.cell.passed")).to_have_count(12)
    expect(page.locator(".row", has_text="perf").locator("a.cell.regressed")).to_have_count(3)
    expect(page.locator("details.notice")).to_contain_text("records/perf/0-broken.json")
    data = [Path(url).name for url in page.requested if "/data/" in url or "plotly" in url]
    assert [re.split("[-.]", name)[0] for name in data] == ["site", "branch"]

    page.click("text=feature (1)")
    expect(page.locator(".alarm")).to_contain_text(["experiment"])


def test_from_an_alarm_to_its_chart_and_the_two_runs_around_it(page, tour):
    visit(page, tour)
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


def test_a_cell_leads_to_its_runs_attempts_and_log_and_text_stays_text(page, tour):
    visit(page, tour)
    page.locator("a.cell.failed").last.click()
    expect(page.locator(".attempt h3")).to_have_text(["Attempt 1infra error", "Attempt 2failed"])
    expect(page.locator(".attempt").first).to_contain_text("No log was kept")
    expect(page.locator(".attempt").last).to_contain_text(re.compile("code 7.*wait for nodes 3.0 s"))
    assert page.inner_text(".log").endswith(f"x\n{MARKUP}�")
    assert "&id=" in page.url
    page.click("td a")
    expect(page.locator(".panel h3 a")).to_have_text([MARKUP])
    expect(hover_last_point(page)).to_contain_text(f"ray {MARKUP}")


def test_search_finds_tests_and_metrics_and_is_part_of_the_link(page, tour):
    visit(page, tour)
    page.get_by_role("searchbox").press_sequentially("SPEED wob")
    expect(page.locator(".line.pair")).to_have_text(["wobblyspeed"])
    page.reload()
    page.click(".line.pair")
    expect(page.locator("h1")).to_have_text("wobblypassing")
    visit(page, tour, q="zzz")
    expect(page.locator("h1")).to_have_text("Nothing matches “zzz”")
    visit(page, tour, "test", name="gone")
    expect(page.locator("h1")).to_contain_text("There is no test called “gone”")


def test_a_dark_phone_needs_no_sideways_scrolling(page, tour):
    page.set_viewport_size({"width": 360, "height": 800})
    page.emulate_media(color_scheme="dark")
    visit(page, tour)
    for link, landmark in [(".brand", ".grid"), (".alarm", ".main-svg"), ("text=Compare the runs", ".sides")]:
        page.click(link)
        page.wait_for_selector(landmark)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 23)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_it_works_under_a_path_on_a_web_host(page, tour):
    handler = partial(SimpleHTTPRequestHandler, directory=tour.parent.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/site/#test?name=imported")
        expect(page.locator(".point")).to_have_count(1)
        page.click("td a")
        expect(page.locator("h1 .pill")).to_have_text("imported")
        server.shutdown()
