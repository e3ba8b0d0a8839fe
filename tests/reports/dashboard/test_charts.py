"""A metric's chart: what it shows, and how it answers the mouse."""

from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.reports.dashboard.support import address_of, drawn, visit

pytestmark = pytest.mark.integration


@pytest.fixture
def page(shared_page):
    return shared_page


def assert_whole(page, whole):
    """Plotly pads a range by its markers' size, which may move the ends of four months by minutes."""
    for end, expected in zip(x_range(page), whole, strict=True):
        assert abs(datetime.fromisoformat(end) - datetime.fromisoformat(expected)) < timedelta(hours=1)


def x_range(page):
    page.wait_for_selector(".unzoom", state="attached")
    return page.locator(".chart").first.evaluate("(chart) => chart.layout.xaxis.range")


def zoom_in(page):
    box = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.8, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    expect(page.locator(".unzoom")).to_be_visible()


def test_a_double_click_on_a_point_zooms_out_and_opens_no_run(page, runs):
    visit(page, runs, "test", name="long", range="all")
    whole = x_range(page)
    zoom_in(page)
    assert x_range(page) != whole
    page.wait_for_timeout(500)  # or the drag would count as the first click
    point = page.locator(".point").nth(80)
    point.hover(force=True)
    expect(page.locator(".hovertext")).to_be_visible()
    point.dblclick(force=True, delay=40)
    expect(page.locator(".unzoom")).to_be_hidden()
    page.wait_for_timeout(700)  # past the time when a single click would have opened its run
    assert address_of(page) == {"name": "long", "range": "all"}
    assert_whole(page, whole)


def test_a_zoom_outlasts_back_a_reload_and_a_change_of_theme(page, runs):
    visit(page, runs, "test", name="long", range="all")
    whole = x_range(page)
    zoom_in(page)
    zoomed = x_range(page)
    page.wait_for_timeout(500)
    page.locator(".point").nth(80).hover(force=True)
    expect(page.locator(".hovertext")).to_be_visible()
    page.locator(".point").nth(80).click(force=True)
    page.wait_for_selector(".facts")
    for move in (page.go_back, page.reload, *[lambda: page.click("#theme")] * 2):
        move()
        drawn(page)
        assert x_range(page) == zoomed
    page.click("text=Whole chart")
    expect(page.locator(".unzoom")).to_be_hidden()
    assert_whole(page, whole)


@pytest.mark.parametrize(
    ("test", "state", "said"),
    [
        ("nan", "no value", "NaN or infinite"),
        ("crashes", "no value", "failed"),
        ("fails", "run failed", "failed"),
    ],
)
def test_five_bad_nights_are_on_the_chart_with_its_bounds_and_it_is_not_steady(page, runs, test, state, said):
    visit(page, runs, "test", name=test)
    expect(page.locator(".panel .pill")).to_have_text([state])
    expect(page.locator(".annotation-text")).to_have_text(["at least 90", "at most 200"])
    expect(page.locator(".point")).to_have_count(17)
    expect(page.locator(".point[style*='fill: rgb(190, 31, 48)']")).to_have_count(5)
    page.locator(".point").last.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(said)
    visit(page, runs, q=test)
    expect(page.locator(".trend b").first).to_have_text("100" if test == "fails" else "no value")


def test_a_version_that_changes_every_night_draws_no_stripes_and_hides_no_other(page, runs):
    visit(page, runs, "test", name="nightly_torch", range="all")
    expect(page.locator(".point")).to_have_count(365)
    expect(page.locator(".annotation-text")).to_have_text(["◆"])
    expect(page.locator(".panel")).to_contain_text("the changes of torch")


def test_a_rerun_of_an_old_commit_is_no_recovery(page, runs):
    visit(page, runs, "test", name="rerun")
    expect(page.locator(".panel .title")).to_have_text("speedregressed79.2 steps/s")
    page.locator(".point").last.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("a rerun of an older commit")
