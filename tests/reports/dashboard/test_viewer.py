"""The viewer shares the dashboard's browser, and is reached from its run page."""

import os
import shutil
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from rollmark.history.record import Attempt
from rollmark.history.store.store import open_store
from rollmark.metrics import SAMPLE_FILES
from rollmark.reports.dashboard.site import write_site
from rollmark.reports.viewer import page as viewer_page
from rollmark.trajectories.faults import FailedAttempt, append_faults
from rollmark.trajectories.sample import keep_in_record
from tests.reports.dashboard.stores import FIRST, MARKUP, nights
from tests.reports.dashboard.support import open_run
from tests.trajectories.folders import by_task, command, episode, harbor_folder, model_folder, write_folder

pytestmark = pytest.mark.integration


def view(page, folder, *arguments, address=""):
    file = folder.with_suffix(".html")
    assert command("inspect", folder, "--html", file, *arguments).code == 0
    page.goto(f"{file.as_uri()}#?{address}")


def listed(page):
    return expect(page.locator(".entry .what b"))


def test_filtering_stepping_and_two_episodes_side_by_side(page, tmp_path):
    odd = episode(4, 0.9, "b", seed=2**62 + 1)
    odd.observations[0] = '{"2": NaN, "1": 12345678901234567891, "list": [1.0, "s", {"a": null}]}'
    faulty = episode(3, "timeout", MARKUP, error=MARKUP)
    played = [odd, episode(0, 0.5, text=MARKUP), episode(1, 0.1, "b"), episode(2, 0.7, steps=5), faulty]
    view(page, write_folder(tmp_path / "out", played))
    listed(page).to_have_text(list("01234"))
    expect(page.locator(".fields dd")).to_have_text(["0", MARKUP])
    page.keyboard.press("ArrowRight")
    expect(page.locator(".changed dd")).to_have_text(["1"])
    page.get_by_label("Show episode 2 beside").click()
    page.get_by_label("Step", exact=True).fill("4")
    expect(page.locator(".changed dd")).to_have_text(["2", MARKUP, "4", '""'])
    page.reload()
    expect(page.locator(".side h3")).to_have_text(["Episode 0done", "Episode 2done"])
    page.get_by_label("Close this side").click()

    page.get_by_label("Order").select_option("lowest")
    listed(page).to_have_text(list("31024"))
    expect(page.locator(".side .notice")).to_have_text(MARKUP)
    page.get_by_label("End").select_option("done")
    listed(page).to_have_text(list("1024"))
    page.get_by_role("link", name="b", exact=True).click()
    listed(page).to_have_text(list("14"))
    page.get_by_label("Score from").fill("0.2")
    page.keyboard.press("Enter")
    listed(page).to_have_text(["4"])
    expect(page.locator(".fields dd")).to_have_text(
        ["NaN", "12345678901234567891", '[1.0, "s", {"a": null}]']
    )
    expect(page.locator(".side")).to_contain_text(f"seed {2**62 + 1}")


def test_turns_and_the_other_rollouts_partner(page, tmp_path):
    view(page, model_folder(tmp_path / "model", MARKUP))
    page.get_by_role("link", name="Turns").click()
    expect(page.locator(".turn pre")).to_have_text([MARKUP, 'act({"move": 0})', "it moved", "I am done."])
    old = harbor_folder(tmp_path / "old", "before", a=[1, 1, 1])
    view(page, harbor_folder(tmp_path / "new", "after", a=[1, 0, 1]), "--against", old, address="order=loss")
    expect(page.locator(".score")).to_have_text(["0", "1"])
    expect(page.locator(".turn:nth-of-type(2) pre")).to_have_text(["after", "before"])


def test_a_large_rollout_loads_only_the_steps_that_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer_page, "MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(viewer_page, "PIECE_CHARACTERS", 2000)
    played = [episode(n, n, steps=300 if n == 31 else 2) for n in range(40)]
    view(page, write_folder(tmp_path / "a #1", played), address="episode=31&step=250")
    expect(page.locator(".fields dd").first).to_have_text("250")
    expect(page.locator(".list .pager")).to_contain_text("31–40 of 40")
    pieces = tmp_path / "a #1.html.steps"
    assert len(page.requested) <= 4 < len(list(pieces.iterdir()))
    shutil.rmtree(pieces)
    page.reload()
    expect(page.locator(".notice")).to_contain_text("Keep that folder beside this page")


def test_a_users_own_file_is_not_replaced(tmp_path):
    (mine := tmp_path / "notes.html").write_text("mine")
    assert command("inspect", by_task(tmp_path / "out", a=[1]), "--html", mine).code == 2
    assert mine.read_text() == "mine"


def test_a_runs_page_links_to_its_sample(page, tmp_path):
    played = [episode(n, n, steps=900 if n == 0 else 2, text=MARKUP) for n in range(100)]
    with patch.dict(os.environ, TEST_OUTPUT_JSON=str(tmp_path / "result.json")):
        keep_in_record(write_folder(tmp_path / "out", played))
    [sample], store = tmp_path.glob(SAMPLE_FILES), open_store(str(tmp_path / "store"))
    store.put_file("files/good", sample)
    store.blobs.put("files/torn", sample.read_bytes()[:-9])
    artifacts = {sample.name: "files/good", "rollout-sample-2.json": "files/torn"}
    nights(store, "rollout", [1], attempts=[Attempt(status="passed", started_at=FIRST, artifacts=artifacts)])
    open_run(page, write_site(store, tmp_path / "site"), "rollout")
    expect(page.locator(".attempt code")).to_have_text(["files/torn"])
    page.get_by_text("View a sample").click()
    expect(page.locator(".notice")).to_contain_text("This sample keeps 16")
    expect(page.locator("tbody td").nth(2)).to_have_text("49.5")
    page.locator(".bars span").last.click()
    expect(page.locator(".step").last).to_contain_text("steps not kept here")


def test_the_action_that_failed_and_earlier_attempts(page, tmp_path):
    last = episode(0, "env_error", attempts=2, failed_action=MARKUP)
    out = write_folder(tmp_path / "out", [last])
    append_faults(out, [FailedAttempt.of(episode(0, "timeout", failed_action="7")), FailedAttempt.of(last)])
    view(page, out)
    expect(page.locator(".side .notice")).to_have_text(
        [
            "the cause of 0",
            f"The action that failed: {MARKUP}",
            "Attempt 1 ended as timeout after 2 steps: the cause of 0. The action that failed: 7",
        ]
    )
