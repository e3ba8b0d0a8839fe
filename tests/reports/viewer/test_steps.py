"""One episode, or two side by side."""

import re

import pytest
from playwright.sync_api import expect

from tests.reports.viewer.showroom.showroom_app import MARKUP
from tests.reports.viewer.support import field, listed, show, viewer_of, viewer_of_sample


def test_the_first_difference_is_named_marked_and_one_key_away(page, compared):
    show(page, compared, episode=2)
    expect(page.locator(".difference p")).to_have_text(
        "The first difference is at step 432, in the action (move). "
        "The observation differs at step 433. The reward differs at step 439."
    )
    expect(page.locator(".bars .parting")).to_have_count(2)
    page.keyboard.press("d")
    expect(page.locator(".action .differs dd")).to_have_text(["1", "2"])
    page.keyboard.press("d")
    expect(page.locator(".seen .differs dd")).to_have_text(["433", "434"])
    page.keyboard.press("d")
    expect(page.locator(".step .reward.differs")).to_have_text(["440", "441"])
    show(page, compared, episode=0)
    expect(page.locator(".difference")).to_have_text("No step differs between the two.")


def test_a_closed_partner_is_back_with_the_next_episode(page, compared):
    show(page, compared, episode=1)
    page.get_by_label("Close this side").click()
    expect(page.locator(".side")).to_have_count(1)
    page.locator(".entry a").nth(2).click()
    expect(page.locator(".score")).to_have_text(["1,100", "1,101"])
    page.get_by_label("Close this side").click()
    page.get_by_role("button", name="Show its partner").click()
    expect(page.locator(".side")).to_have_count(2)
    page.get_by_label("Show episode 4 beside").click()
    expect(page.locator(".side h3")).to_have_text(["Episode 2done", "Episode 4done"])


def expect_fault_at_step_7(page, cause):
    expect(page.locator(".position")).to_have_text("Step 7")
    expect(page.locator(".side .notice")).to_contain_text("It failed at step 7")
    expect(page.locator(".step[aria-current].failed")).to_contain_text("step 7")
    expect(page.locator(".step").nth(-2)).to_contain_text("step 6")
    expect(field(page, "note", ".action.failed")).to_have_text("step 7")
    expect(field(page, "at")).to_have_text("7")
    expect(page.locator(".reply.failed")).to_contain_text(cause)


def test_a_fault_opens_at_its_action_and_blames_no_other(page, showroom):
    show(page, showroom, end="any-fault")
    listed(page).to_have_text(["3", "4", "5"])
    expect_fault_at_step_7(page, MARKUP)
    page.keyboard.press("ArrowLeft")
    expect(field(page, "at")).to_have_text("6")
    expect(page.locator(".moment.failed")).to_have_count(0)

    page.keyboard.press("j")
    page.get_by_text("Attempt 1 ended as env error. It failed at step 7: ConnectionError").click()
    expect(page.locator(".attempt .moment").first).to_contain_text("step 6")
    expect(page.locator(".attempt .failed").first).to_contain_text("step 7")

    page.keyboard.press("j")
    expect(page.locator(".side .notice")).to_contain_text("before a step was recorded: FileNotFound")
    expect(page.locator(".moment.action")).to_have_count(0)


@pytest.mark.slow
def test_a_hang_opens_at_its_action(page, played):
    show(page, viewer_of(played("hanging")), episode=1)
    expect_fault_at_step_7(page, "1 s")


@pytest.mark.parametrize("width", [1360, 390])
def test_a_bar_of_a_long_episode_tells_its_own_steps_reward(page, showroom, width):
    page.set_viewport_size({"width": width, "height": 900})
    show(page, showroom, episode=2)
    bars = page.locator(".bars")
    step_width = bars.bounding_box()["width"] / 441
    bars.hover(position={"x": 219.5 * step_width, "y": 20})
    expect(page.locator(".readout")).to_have_text("Step 219: reward 220")
    bars.hover(position={"x": 300.5 * step_width, "y": 20})
    expect(page.locator(".readout")).to_contain_text(": reward 0")
    bars.click(position={"x": 329.5 * step_width, "y": 20})
    expect(field(page, "at")).to_have_text("329")


def test_a_held_key_loses_no_step_and_the_address_follows(page, showroom):
    show(page, showroom, episode=2)
    page.evaluate(
        """() => {
          const press = () => new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true});
          for (let times = 0; times < 300; times++) document.body.dispatchEvent(press());
        }"""
    )
    expect(field(page, "at")).to_have_text("300")
    page.wait_for_url("**step=300")
    page.reload()
    expect(field(page, "at")).to_have_text("300")


def test_a_sample_keeps_both_ends_of_an_episode_and_lays_out_what_it_cuts(page, played):
    file = viewer_of_sample(played("swerving"))
    show(page, file, episode=2, step=439)
    expect(field(page, "at")).to_have_text("439")
    expect(page.locator(".action .reward")).to_have_text("441")
    show(page, file, episode=2, step=220)
    expect(page.locator(".seen")).to_have_text("This step is not kept here.")
    page.keyboard.press("ArrowRight")
    expect(field(page, "at")).to_be_visible()
    expect(page.locator(".position")).to_have_text(f"Step {field(page, 'at').inner_text()}")

    show(page, file, episode=0)
    expect(field(page, "log")).to_contain_text("characters that the sample leaves out")
    expect(field(page, "log")).to_contain_text("worker 04499")
    expect(field(page, "messages").locator(".turn")).to_have_count(3)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1360, 390])
def test_under_a_long_observation_the_difference_and_the_cause_are_brought_into_view(page, played, width):
    page.set_viewport_size({"width": width, "height": 700})
    file = viewer_of(played("careless_review"), against=played("review"))
    show(page, file, episode=0)
    expect(page.locator(".difference p")).to_contain_text("at step 0, in the action (move)")
    expect(page.locator(".step .what").first).to_contain_text(re.compile("^move: 2"))
    page.keyboard.press("d")
    expect(page.locator(".position")).to_have_text("Step 0")
    expect(page.locator(".moment.action .differs").first).to_be_in_viewport()
    page.evaluate("change({step: 1})")
    expect(page.locator(".moment.action .changed")).to_have_text(["rejected, ", "approved, "])

    expect(page.locator(".side .notice")).to_contain_text("Input should be a valid integer")
    page.get_by_role("link", name="It failed at step 2").click()
    expect(page.locator(".action.failed h4")).to_be_in_viewport()
