"""Moving about keeps the branch, the view, the scroll and the keyboard's focus."""

import re
from contextlib import chdir

import pytest
from playwright.sync_api import expect

from rollmark.errors import UsageError
from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site
from tests.reports.dashboard.project import command
from tests.reports.dashboard.support import address_of, drawn, visit

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("link", [".line:has-text('last passed')", ".line:has(.flaky)", "a.trend >> nth=0"])
def test_a_link_stays_on_the_chosen_branch(page, branches, link):
    visit(page, branches)
    expect(page.locator("h1")).to_have_text("Ready to ship")
    page.get_by_label("Branch").select_option("feature")
    expect(page.locator("h1")).to_have_text("Not ready to ship")
    page.click(link)
    expect(page.locator(".panel .title b")).to_have_text("7 steps/s")
    page.locator("tbody a").first.click()
    expect(page.locator(".facts")).to_contain_text("Branchfeature")
    page.click("text=Overview")
    expect(page.locator("h1")).to_have_text("Not ready to ship")


def test_so_do_search_the_logo_and_a_test_with_no_metrics(page, branches):
    visit(page, branches, branch="feature")
    page.click("a.name:has-text('bare')")
    expect(page.locator("h1 .pill")).to_have_text("failing")
    page.get_by_role("searchbox").fill("perf speed")
    page.click(".line.pair")
    expect(page.locator(".panel .title b")).to_have_text("7 steps/s")
    page.click(".brand")
    page.click("a.name:has-text('only_main')")
    expect(page.locator("main")).to_contain_text("It has no runs on feature")
    page.click(".links a")
    expect(page.locator(".panel .title b")).to_have_text("100 steps/s")


def test_a_link_that_names_only_a_series_leads_back_to_that_series_branch(page, branches):
    visit(page, branches, "test", name="perf", lane="feature, m5")
    page.click("text=Overview")
    expect(page.get_by_label("Branch")).to_have_value("feature")


@pytest.mark.parametrize("params", [{"branch": "abandoned"}, {"branch": "typo", "q": "perf"}])
def test_a_branch_with_no_recent_runs_gets_a_notice_and_no_verdict(page, branches, params):
    visit(page, branches, **params)
    expect(page.locator("h1")).to_have_text(f"No recent runs on “{params['branch']}”")
    expect(page.locator(".ready, .grid")).to_have_count(0)
    page.get_by_label("Branch").select_option("main")
    expect(page.locator(".grid")).to_be_visible()


def test_an_idle_branch_is_judged_on_request(page, branches, tmp_path):
    visit(page, branches)
    page.get_by_label("Branch").select_option(label="abandoned (idle)")
    expect(page.locator(".summary code")).to_have_text("rollmark dashboard --branch abandoned")
    arguments = ["dashboard", "--store", branches.parent.parent / "store", "--out", tmp_path, "--branch"]
    with chdir(tmp_path):
        command(*arguments, "abandoned")
        visit(page, tmp_path / "index.html")
        expect(page.locator("h1")).to_have_text("Not ready to ship")
        expect(page.get_by_label("Branch")).to_have_value("abandoned")
        command(*arguments, "aban*")
        page.reload()
        expect(page.locator("option")).to_have_text(["main", "feature", "abandoned"])
    with pytest.raises(UsageError, match="did you mean 'abandoned'"):
        write_site(open_store(str(arguments[2])), tmp_path, branches=["abandonned"])


def test_back_forward_and_reload_keep_what_was_unfolded_and_the_scroll(page, runs):
    page.set_viewport_size({"width": 1280, "height": 600})
    visit(page, runs, "test", name="long")
    page.click("text=Show all 120")
    link = page.locator("tbody tr").nth(80).locator("a").first
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 2000
    link.click()
    page.wait_for_selector(".facts")
    assert page.evaluate("scrollY") == 0
    for move in (page.go_back, page.reload, lambda: (page.go_forward(), drawn(page), page.go_back())):
        move()
        drawn(page)
        expect(page.locator("tbody tr")).to_have_count(120)
        assert page.evaluate("scrollY") == top
    page.evaluate("scrollTo(0, 900)")
    page.reload()
    drawn(page)
    assert page.evaluate("scrollY") == 900


def test_choosers_tabs_and_folds_keep_the_keyboards_focus(page, branches, runs):
    visit(page, branches)
    page.get_by_label("Branch").focus()
    for key, headline in (("ArrowDown", "Not ready to ship"), ("ArrowUp", "Ready to ship")):
        page.keyboard.press(key)
        expect(page.locator("h1")).to_have_text(headline)
    page.get_by_text("By run").press("Enter")
    expect(page.locator("[aria-current]:focus")).to_have_text("By run")

    visit(page, runs, "test", name="long")
    page.get_by_text("Show all").press("Enter")
    expect(page.locator(":focus")).to_have_text("Show fewer")
    page.locator("td a", has_text="Compare").first.press("Enter")
    page.get_by_label("Run a").focus()
    for _ in range(2):
        before = address_of(page)["a"]
        page.keyboard.press("ArrowDown")
        drawn(page)
        assert address_of(page)["a"] != before


def test_enter_in_search_opens_the_test_of_that_name_or_else_the_first_hit(page, runs):
    visit(page, runs)
    for query, heading in (("nan", "nanpartial"), ("NaN", "NaNpassing"), ("timed", re.compile("UTCtimeout"))):
        page.keyboard.press("/")
        page.keyboard.type(query)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(heading)


@pytest.mark.parametrize(
    ("file", "fault"),
    [
        ("data/site.js*", lambda route: route.abort()),
        ("data/test-*", lambda route: route.fulfill(body="")),
        ("plotly.min.js", lambda route: route.abort()),
    ],
)
def test_a_load_that_failed_is_tried_again(page, branches, file, fault):
    page.route(f"**/{file}", fault, times=1)
    visit(page, branches, "test", name="perf")
    expect(page.locator("main")).to_contain_text("Could not load")
    page.click("text=Try again")
    expect(page.locator(".point")).to_have_count(3)
