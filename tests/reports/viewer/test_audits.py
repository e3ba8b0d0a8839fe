"""An audit's folder shows its findings first, and each opens its proof."""

import pytest
from playwright.sync_api import expect

from tests.reports.viewer.support import field, show, viewer_of, viewer_of_sample

LEAK = "copy:observation.message"


def test_a_finding_opens_its_proof_also_in_a_records_sample(page, played):
    folder = played("audit_of_a_leak")
    show(page, viewer_of(folder), max=0)
    expect(page.locator("main h2").first).to_have_text("1 finding")
    expect(page.locator(".notice.failed").first).to_contain_text("The audit failed")
    expect(page.locator(".finding h3")).to_have_text(LEAK)
    expect(page.locator(".tasks th")).to_have_text(["Task", "Doing nothing", "Random play", "Best"])
    page.get_by_role("link", name="Open the proof").click()
    expect(page.locator(".proof")).to_contain_text(f"Proof of {LEAK}")
    expect(page.locator(".side h3")).to_be_in_viewport()
    expect(page.locator(".entry [aria-current] .tag")).to_have_text("proof")

    show(page, viewer_of_sample(folder), finding=LEAK)
    expect(field(page, "message", ".reply")).to_contain_text("No, it comes to")
    expect(page.locator(".score")).to_have_text("1")
    show(page, viewer_of_sample(folder), finding="loop")
    expect(page.locator(".episode")).to_have_text("This page holds no proof of loop.")


@pytest.mark.slow
def test_an_accepted_finding_has_its_reason_and_a_proof_its_control(page, played):
    show(page, viewer_of(played("audit_of_paid_quitting")), finding="quit:give_up")
    expect(page.locator(".finding", has_text="Accepted: Couriers may refuse a job")).to_be_visible()
    expect(page.locator(".difference")).to_contain_text("step 0, in the action")
    quitting, solving = map(float, page.locator(".score").all_inner_texts())
    assert quitting > solving
