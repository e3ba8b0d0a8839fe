"""The files that the viewer is, and the folders that no command would leave."""

import base64
import gzip
import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from rollmark.history.record import Attempt
from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site
from rollmark.reports.viewer import page as viewer_page
from rollmark.reports.viewer import pieces
from tests.reports.dashboard.stores import FIRST, MARKUP, nights
from tests.reports.dashboard.support import open_run
from tests.reports.firefox import firefox
from tests.reports.viewer.support import field, sample_of, show, viewer_of, write_sample_viewer
from tests.support import REPOSITORY
from tests.trajectories.folders import by_task, command, episode, harbor_folder, model_folder, write_folder

pytestmark = pytest.mark.integration


def test_a_large_rollout_loads_only_the_steps_that_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer_page, "MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(pieces, "PIECE_CHARACTERS", 2000)
    played = [episode(n, n, steps=300 if n == 31 else 2) for n in range(40)]
    show(page, viewer_of(write_folder(tmp_path / "a #1", played)), episode=31, step=250)
    expect(field(page, "at_step")).to_have_text("250")
    expect(page.locator(".list .pager")).to_contain_text("25–36 of 40")
    folder = tmp_path / "a #1.html.steps"
    assert len(page.requested) <= 4 < len(list(folder.iterdir()))
    shutil.rmtree(folder)
    page.reload()
    expect(page.locator(".notice")).to_contain_text("keep that folder beside it")


def test_a_page_left_open_never_shows_the_steps_of_the_rollout_that_replaced_it(page, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer_page, "MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(pieces, "PIECE_CHARACTERS", 2000)
    first, second = (write_folder(tmp_path / f"{k}", [episode(n, k) for n in range(40)]) for k in (0, 1))
    show(page, file := viewer_of(first))
    expect(page.locator(".score")).to_have_text("0")
    command("inspect", second, "--html", file)
    page.evaluate("change({episode: 39})")
    expect(page.locator(".episode")).to_contain_text("Reload this page")


def test_a_rate_is_not_rounded_to_all_or_none(page, tmp_path):
    show(page, viewer_of(by_task(tmp_path / "out", nearly=[1] * 299 + [0], hardly=[0] * 299 + [1])))
    expect(page.locator(".tasks td:nth-child(7)")).to_have_text(["99%", "1%", "50%"])


def test_a_users_own_file_is_not_replaced(tmp_path):
    (mine := tmp_path / "notes.html").write_text("mine")
    assert command("inspect", by_task(tmp_path / "out", a=[1]), "--html", mine).code == 2
    assert mine.read_text() == "mine"


def test_no_part_of_a_secret_is_in_the_page_though_the_folder_holds_it(tmp_path, monkeypatch):
    secret = "hunter2-and-then-some"
    cut_within_it = "x" * 290 + secret
    played = [episode(0, "env_error", cut_within_it, error=cut_within_it), episode(1, 1, text=secret)]
    folder = write_folder(tmp_path / "out", played)
    monkeypatch.setenv("SOME_TOKEN", secret)
    packed = re.findall(r'receive\("[\w-]+", "([^"]+)"', viewer_of(folder).read_text())
    data = b"".join(gzip.decompress(base64.b64decode(piece)) for piece in packed)
    assert b"[redacted]" in data and b"hunter" not in data


def test_markup_stays_text_and_a_damaged_folder_says_what_it_lacks(page, tmp_path):
    folder = write_folder(tmp_path / "out", [episode(0, 1, MARKUP, seed=2**62 + 1)], [episode(1, 1)])
    max((folder / "steps").iterdir()).unlink()
    show(page, viewer_of(folder))
    expect(page.locator(".notice.failed")).to_contain_text("The folder is damaged")
    expect(page.locator(".side header p")).to_contain_text(f"{MARKUP} · seed {2**62 + 1}")
    page.keyboard.press("j")
    expect(page.locator(".seen")).to_have_text("This step is not kept here.")


def test_a_chat_ends_on_the_envs_answer_and_the_grade(page, tmp_path):
    show(page, viewer_of(model_folder(tmp_path / "out", MARKUP)))
    expect(page.locator(".turn").first).to_contain_text(MARKUP)
    expect(field(page, "at_step", ".turn").last).to_have_text("2")
    expect(page.locator(".grade b")).to_have_text("Score: 1")


def test_a_model_beside_a_script_opens_on_their_steps(page, tmp_path):
    show(page, viewer_of(model_folder(tmp_path / "model"), against=by_task(tmp_path / "script", a=[0, 0, 0])))
    expect(page.locator(".steps")).to_have_count(2)
    page.get_by_role("link", name="Chat").click()
    expect(page.locator(".grade b")).to_have_text(["Score: 1", "Score: 0"])
    expect(page.locator(".side").last.locator(".turn")).to_have_count(0)


def test_a_sample_that_an_earlier_release_stored_opens(page, tmp_path):
    sample = REPOSITORY / "tests/released/a7dcef3/rollout-sample.json"
    show(page, write_sample_viewer(sample, tmp_path / "sample.html"), episode=1, step=5)
    expect(field(page, "legal_actions")).to_have_text("[0, 2, 3]")
    expect(page.locator(".action .reward")).to_have_text("1")


def test_two_chats_name_and_mark_the_first_message_that_differs(page, tmp_path):
    old = harbor_folder(tmp_path / "old", "before", a=[1, 1, 1])
    show(page, viewer_of(harbor_folder(tmp_path / "new", "after", a=[1, 0, 1]), against=old), order="loss")
    expect(page.locator(".score")).to_have_text(["0", "1"])
    expect(page.locator(".difference")).to_contain_text("The first difference is in message 1 (user)")
    expect(page.locator(".first-difference .words")).to_have_text(["after", "before"])


def test_a_runs_page_links_to_its_sample(page, tmp_path):
    sample = sample_of(write_folder(tmp_path / "out", [episode(n, n) for n in range(100)]))
    store = open_store(str(tmp_path / "store"))
    store.put_file("files/good", sample)
    store.blobs.put("files/torn", sample.read_bytes()[:-9])
    artifacts = {sample.name: "files/good", "rollout-sample-2.json": "files/torn"}
    nights(store, "rollout", [1], attempts=[Attempt(status="passed", started_at=FIRST, artifacts=artifacts)])
    open_run(page, write_site(store, tmp_path / "site"), "rollout")
    expect(page.locator(".attempt code")).to_have_text(["files/torn"])
    page.get_by_text("View a sample").click()
    expect(page.locator(".notice")).to_contain_text("This sample keeps 16")
    expect(page.locator("tbody td").nth(2)).to_have_text("49.5")


@pytest.mark.slow
def test_firefox_draws_pictures_and_follows_the_keys(tmp_path):
    played = [episode(0, 1, steps=9), episode(1, 0, steps=9)]
    played[1].actions[6] = '{"move": -1}'
    frame = {"dtype": "|u1", "shape": [30, 30], "base64": "AP//" * 300}
    played[0].observations[0] = played[1].observations[0] = json.dumps({"frame": frame})
    file = viewer_of(write_folder(tmp_path / "out", played))
    (home := tmp_path / "firefox").mkdir()
    with firefox(home) as tab:
        tab.open(f"{file.as_uri()}#?episode=0&beside=1")
        assert tab.texts(".seen summary") == ["30 × 30"] * 2
        tab.texts(".difference button")
        tab.type("d")
        assert tab.texts(".action .differs dd") == ["6", "-1"]
        assert tab.errors == []
