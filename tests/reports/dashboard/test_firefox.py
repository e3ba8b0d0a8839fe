"""What differs most between browsers: loading from disk, history, focus, the mouse and the layout."""

import time

import pytest

from rollmark.history.store.store import open_store
from tests.reports.firefox import firefox

pytestmark = [pytest.mark.slow, pytest.mark.integration]
ENTER, DOWN = "\ue007", "\ue015"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as opened:
        yield opened
        assert opened.errors == []


def visit(tab, index, view="", **options):
    tab.open(f"{index.as_uri()}#{view}", **options)


def test_from_the_verdict_to_an_alarms_chart_and_its_two_runs(tab, tour):
    visit(tab, tour)
    assert tab.texts("h1") == ["Not ready to ship"]
    tab.click(".alarm")
    assert tab.texts(".regressed .annotation-text") == ["◆", "-19.9%"]
    tab.click(".change a")
    assert tab.texts("td mark") == ["c0ffee12", "2.62.0"]


def test_the_keyboard_chooses_a_branch_and_searches_it(tab, branches):
    visit(tab, branches)
    tab.texts("select")
    tab.evaluate("document.querySelector('select').focus()")
    tab.type(DOWN)
    assert tab.texts(".blocked select:focus")
    tab.type(f"/perf{ENTER}")
    assert tab.texts(".panel .title b") == ["7 steps/s"]


def test_a_zoom_and_the_scroll_outlast_back_and_reload_and_a_double_click_zooms_out(tab, runs):
    visit(tab, runs, "test?name=long&all.runs=1")
    tab.move_to(".point", 30)
    drag = {"type": "pointerMove", "x": 1000, "y": 330, "duration": 200}
    tab.act("pointer", {"type": "pointerDown", "button": 0}, drag, {"type": "pointerUp", "button": 0})
    tab.texts(".unzoom:not([hidden])")
    # Read at the click, since Firefox may move a pixel by itself just after it scrolls a link into view.
    tab.evaluate("addEventListener('click', () => (window.leftAt = scrollY), true)")
    tab.click("td:first-child a", 80)
    tab.texts(".facts")
    top = tab.evaluate("leftAt")
    for move in (lambda: tab.evaluate("history.back()"), tab.reload):
        move()
        assert len(tab.texts("td:first-child a.nowrap")) == 120
        assert tab.evaluate("scrollY") == top > 2000
    tab.evaluate("scrollTo(0, 0)")
    tab.texts(".unzoom:not([hidden])")
    tab.click(".nsewdrag", times=2)
    tab.until("!location.hash.includes('zoom')")
    time.sleep(1)  # past the time when a single click would have opened its run
    assert tab.evaluate("location.hash").startswith("#test")


def test_a_phone_needs_no_sideways_scrolling(tab, states):
    [skips] = open_store(str(states.parent.parent / "store")).records("skips")
    views = {"": ".grid", "test?name=moved": ".point", f"run?name=skips&id={skips.id}": ".facts"}
    for view, landmark in views.items():
        visit(tab, states, view, width=360)
        tab.texts(landmark)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
