"""The first page shows the gate's answer, all of it, and only while it holds."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site
from tests.history.support import judge_latest
from tests.reports.dashboard.stores import NOW, nights
from tests.reports.dashboard.support import visit

pytestmark = pytest.mark.integration


def test_every_reason_and_note_of_the_gate_is_shown_in_its_order(page, states):
    gate = judge_latest(open_store(str(states.parent.parent / "store")))
    visit(page, states, **{"all.reasons": 1, "all.notes": 1})
    reasons = [reason for reason in gate.reasons if not reason.alarm]
    expect(page.locator(".reasons .name")).to_have_text([reason.test for reason in reasons])
    expect(page.locator(".reasons .muted")).to_have_text([reason.text for reason in reasons])
    expect(page.locator(".notes .muted")).to_contain_text([note.text for note in gate.notes])
    for test, pills in {
        "never_ran": ["not run"],
        "skips": ["partial"],
        "smoke_only": ["partial"],
        "outage": ["inconclusive"],
        "moved": ["restarted"],
        "a_unstable_0": ["failing", "unstable"],
        "is quarantined until": ["quarantined"],
    }.items():
        expect(page.locator(".findings .line", has_text=test).locator(".pill")).to_have_text(pills)


def test_what_blocks_comes_before_what_does_not_count(page, states):
    visit(page, states)
    expect(page.locator(".findings .line .name").first).to_have_text("z_blocker")
    expect(page.locator(".alarm").last).to_contain_text(re.compile("does not count.*held"))
    expect(page.locator(".eyebrow")).to_have_text("Can we ship c0ffee40 on main?")
    expect(page.locator(".figure").nth(0)).to_have_text("2alarms")
    expect(page.locator(".figure").nth(1)).to_have_text("1failing")


def test_each_last_cell_agrees_with_what_the_gate_says_of_its_test(page, states):
    visit(page, states)
    for test, mark, state in [
        ("skips", "no_proof", "partial"),
        ("smoke_only", "no_proof", "partial"),
        ("z_blocker", "failed", "failing"),
        ("a_unstable_0", "not_blocking", "unstable"),
        ("outage", "infra_error", "inconclusive"),
        ("moved", "no_proof", "restarted"),
    ]:
        row = page.locator(".row", has_text=test)
        expect(row.locator("a.cell").last).to_have_class(f"cell {mark}")
        expect(row.locator(".state")).to_have_text(state)


def test_a_test_that_never_ran_has_a_row_and_a_page(page, states):
    visit(page, states)
    row = page.locator(".row", has_text="never_ran")
    expect(row).to_contain_text("no runs")
    row.locator("a").click()
    expect(page.locator("h1")).to_have_text("never_rannot run")
    expect(page.locator(".notice .pill")).to_have_text("not run")


def test_twins_say_what_sets_them_apart(page, states):
    visit(page, states)
    assert set(page.locator(".alarm", has_text="twins").locator(".tag").all_inner_texts()) == {"m5", "c7g"}
    rows = page.locator(".row", has_text="twins").locator(".tag").all_inner_texts()
    assert sorted(rows) in (["c7g", "imported"], ["imported", "m5"])


def test_a_run_dated_next_year_moves_neither_the_grid_nor_its_chart(page, states):
    visit(page, states, by="night")
    expect(page.locator(".row", has_text="moved").locator("a.cell")).to_have_count(15)
    expect(page.locator(".row", has_text="ahead").locator("a.cell")).to_have_count(5)
    page.locator(".row", has_text="ahead").locator("a.name").click()
    expect(page.locator(".notice")).to_contain_text("dated in the future")
    expect(page.locator(".point")).to_have_count(5)
    page.click("text=All runs")
    expect(page.locator(".point")).to_have_count(6)


@pytest.mark.parametrize(
    ("frequency", "good_for"), [("nightly", timedelta(days=2)), ("monthly", timedelta(days=8))]
)
def test_green_runs_out_by_the_readers_clock_even_on_a_page_left_open(page, tmp_path, frequency, good_for):
    nights(store := open_store(str(tmp_path / "store")), "perf", [1], frequency=frequency)
    page.clock.install(time=NOW + good_for - timedelta(hours=1))
    visit(page, index := write_site(store, tmp_path))
    expect(page.locator("h1")).to_have_text("Ready to ship")
    page.clock.fast_forward("04:00:00")
    expect(page.locator(".verdict.unproven h1")).to_have_text("Out of date")

    page.clock.set_system_time(NOW + timedelta(days=10, hours=4))
    page.reload()
    expect(page.locator("h1")).to_have_text("Out of date")
    visit(page, index, "test", name="perf")
    expect(page.locator(".age")).to_contain_text("written 10 days ago")

    page.clock.set_system_time(NOW - timedelta(days=300))
    visit(page, index)
    expect(page.locator(".verdict.unproven")).to_contain_text("from the future")


def test_red_stays_red_however_old(page, states):
    page.clock.install(time=NOW + timedelta(days=10, hours=4))
    visit(page, states)
    expect(page.locator("h1")).to_have_text("Not ready to ship")
    expect(page.locator(".age")).to_contain_text("written 10 days ago")


FAINT_TEXT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((byte) => byte / 255)
      .map((share) => (share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) =>
    node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim());
  const all = [...document.querySelectorAll("body *:not(svg *, option, noscript)")];
  return all.filter(hasText).flatMap((node) => {
    const ratio = luminance([...behind(node), getComputedStyle(node).color]) / luminance(behind(node));
    return Math.max(ratio, 1 / ratio) < 4.5 ? [`${node.className}: ${node.textContent}`] : [];
  });
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_a_contrast_of_4_5_to_1(page, states, runs, scheme):
    page.emulate_media(color_scheme=scheme)
    page.route("**/plotly.min.js", lambda route: route.abort())
    for index, view, params in [
        (states, "", {"all.reasons": 1, "all.notes": 1}),
        (runs, "test", {"name": "many"}),
        (runs, "test", {"name": "excluded"}),
        (runs, "test", {"name": "nan"}),
        (runs, "test", {"name": "learning"}),
    ]:
        visit(page, index, view, **params)
        assert page.locator(".pill").count()
        assert page.evaluate(FAINT_TEXT) == []
