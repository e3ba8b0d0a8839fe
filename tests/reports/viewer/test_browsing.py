"""Finding a task or an episode among 1,500."""

from playwright.sync_api import expect

from tests.reports.viewer.rollouts import TASKS
from tests.reports.viewer.support import field, listed, show


def tasks_shown(page):
    return expect(page.locator(".tasks td a"))


def test_both_bounds_take_a_score_as_it_is_shown(page, showroom):
    show(page, showroom)
    shown = page.locator(".entry a > b").nth(7).inner_text()
    assert shown == "0.3357" and 7 / 3000 + 1 / 3 < 0.3357
    page.get_by_label("Score from").click()
    page.keyboard.type(shown)
    page.get_by_label("Score up to").click()
    page.keyboard.type(shown)
    listed(page).to_have_text(["7"])

    page.get_by_label("Score up to").fill("0,3361")
    page.locator(".entry a").nth(1).click()
    expect(page.locator(".side h3")).to_have_text("Episode 8done")
    show(page, showroom, min="1,100")
    listed(page).to_have_text(["2"])
    page.get_by_label("Score from").fill("high")
    expect(page.locator(".notice")).to_contain_text('"high" is not a number')


def test_arrow_keys_step_and_leave_the_order_alone(page, showroom):
    show(page, showroom)
    order = page.get_by_label("Order")
    order.focus()
    order.select_option("highest")
    expect(page.locator(".side h3")).to_have_text("Episode 2done")
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(field(page, "at")).to_have_text("1")
    expect(order).to_have_value("highest")


def test_tasks_are_searched_and_sorted_and_open_their_episodes(page, showroom):
    show(page, showroom)
    page.get_by_label("Search the tasks").fill("TICKET-149 enterprise")
    tasks_shown(page).to_have_text([TASKS[149], *TASKS[1490:1497]])
    page.get_by_label("Search the tasks").fill("")
    page.get_by_role("button", name="Mean").click()
    expect(page.locator(".tasks td a").first).to_have_text(TASKS[6])
    page.keyboard.press("Enter")
    expect(page.locator(".tasks td a").first).to_have_text(TASKS[2])

    page.get_by_label("Search the tasks").fill("ticket-149")
    page.get_by_title("Sort by Task").click()
    page.get_by_role("link", name=TASKS[149], exact=True).click()
    listed(page).to_have_text(["149"])
    page.go_back()
    expect(page.locator(".list .pager")).to_contain_text("of 1,500")
    page.get_by_label("Task", exact=True).fill("crashes")
    listed(page).to_have_text(["3", "4"])


def test_a_comparison_also_shows_its_own_scores_and_its_largest_loss(page, compared):
    show(page, compared, order="loss")
    expect(page.locator(".entry").first).to_contain_text("other 1,101")
    expect(page.locator(".tasks th").nth(1)).to_have_text("Verdict")
    page.get_by_role("link", name="Scores").click()
    expect(page.locator(".tasks th").nth(1)).to_have_text("Scored")


def test_a_phone_shows_that_the_list_goes_on_and_needs_no_sideways_scrolling(page, compared):
    page.set_viewport_size({"width": 360, "height": 740})
    show(page, compared)
    expect(page.locator(".list .pager")).to_contain_text("1–5 of 1,500")
    assert page.locator(".list").evaluate("(list) => list.scrollHeight <= list.clientHeight")
    for number in range(5):
        page.locator(".entry a").nth(number).click()
        expect(page.locator(".side h3").first).to_contain_text(f"Episode {number}")
        expect(page.locator(".side h3").first).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
