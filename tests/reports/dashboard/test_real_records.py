"""Everyday jobs, on what the real commands wrote. They share one file so that they share one project."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir

import pytest
import yaml
from playwright.sync_api import expect

from rollmark.history.store.store import open_store
from tests.conftest import toy_backend
from tests.reports.dashboard import project as names
from tests.reports.dashboard.project import Project, command
from tests.reports.dashboard.support import address_of, drawn, open_run, table_rows, visit
from tests.support import commit, git

pytestmark = pytest.mark.integration

# Text that its box cuts off, or that leaves its box and so may cover its neighbours.
SPILLING = """() => [...document.querySelectorAll("main *:not(.scroll, .scroll *, .log, .log *, .chart *)")]
  .filter((node) => !node.closest("svg, select, .dates, .chart"))
  .filter((node) => node.clientWidth)
  .filter((node) => node.scrollWidth > node.clientWidth + 1 || node.scrollHeight > node.clientHeight + 9)
  .map((node) => `${node.className}: ${node.textContent}`)"""


@pytest.fixture(scope="module")
def toy_for_all():
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("GITHUB_HEAD_REF", "GITHUB_REF_NAME"):
            monkeypatch.delenv(name, raising=False)
        yield from toy_backend(monkeypatch)


@pytest.fixture(scope="module")
def project(tmp_path_factory, toy_for_all):
    return Project(tmp_path_factory.mktemp("real"))


@pytest.fixture
def own_copy(project, tmp_path):
    """For a test that adds to the store. It works in the copy."""
    with chdir(shutil.copytree(project.checkout, tmp_path / "project")):
        yield tmp_path / "project"


def rebuilt(page, folder, view="", **params):
    command("dashboard", "--out", folder)
    page.goto("about:blank")
    visit(page, folder / "index.html", view, **params)


def compare_latest(page, project, test):
    visit(page, project.index, "test", name=test)
    page.locator("td a", has_text="Compare").first.click()
    page.wait_for_selector(".side-choice")


def marks(page, test):
    cells = page.locator(".row", has_text=test).locator("a.cell")
    return cells.evaluate_all("(cells) => cells.map((cell) => cell.classList[1])")


def test_the_first_screen_names_the_commit_and_what_ran_on_it_as_the_gate_does(shared_page, project):
    visit(page := shared_page, project.index)
    with chdir(project.checkout):
        gate = json.loads(command("gate", "--json", code=1))
    expect(page.locator(".eyebrow code")).to_have_attribute("title", gate["commit"])
    expect(page.locator(".evidence dd").first).to_have_text("Upgrade the rubrics")
    expect(page.locator(".when")).to_contain_text("Judged on 20")
    for group, tests in {
        "ran": [one["test"] for one in gate["tests"] if one["commit"] == gate["commit"]],
        "carried": [names.SCHEMA],
        "absent": [names.AUDIT],
    }.items():
        assert sorted(page.locator(f"[data-group={group}] .chip b").all_inner_texts()) == sorted(tests)
    expect(page.locator("[data-group=carried]")).to_contain_text(f"at {project.first[:8]}, 2 commits back")


def test_ready_says_so_when_the_branch_has_moved_past_its_commit(shared_page, own_copy, tmp_path):
    git(".", "switch", names.RELEASE)
    untested = commit(own_copy, {})
    rebuilt(shared_page, tmp_path / "site", branch=names.RELEASE)
    expect(shared_page.locator(".judgement.ready .later")).to_contain_text(f"is now at {untested[:8]}")


def test_a_finding_opens_its_proof(shared_page, project):
    visit(page := shared_page, project.index)
    expect(page.locator(".audit .trend small")).to_have_text(["best score", "coverage"])
    page.click(".audit h3 a")
    expect(page.locator(".panel h3 a")).to_contain_text(["best_score_mean", "coverage"])
    assert table_rows(page) == [["(default)", "0", "0", "1"]]
    page.locator(".finding", has_text="copy:metadata.ref").click()
    assert "sample-" in page.url
    assert address_of(page)["finding"] == "copy:metadata.ref"
    expect(page.locator("main")).to_contain_text("The answer can be copied")


def test_a_page_left_open_follows_a_rebuild_and_says_when_it_cannot(page, project, tmp_path):
    site = shutil.copytree(project.green.parent, tmp_path / "site")
    page.clock.install()
    visit(page, site / "index.html")
    expect(page.locator("h1")).to_have_text("Ready to ship")
    (site / "rollmark-files/data/site.js").unlink()
    page.clock.run_for(45_000)
    expect(page.locator("#unreachable")).to_be_visible()
    project.dashboard(site)
    page.clock.run_for(11_000)
    expect(page.locator("h1")).to_have_text("Not ready to ship")
    expect(page.locator("#unreachable")).to_be_hidden()


def test_an_old_verdict_is_not_shown_while_the_files_are_half_replaced(shared_page, project, tmp_path):
    site = shutil.copytree(project.green.parent, tmp_path / "site")
    shutil.copy(project.index.parent / "rollmark-files/data/site.js", site / "rollmark-files/data")
    visit(shared_page, site / "index.html")
    expect(shared_page.locator("h1")).to_contain_text("being replaced")


def test_a_slow_host_shows_loading_and_never_the_other_branchs_verdict(page, project):
    held = []
    page.route("**/data/branch-main*", lambda route: held.append(route))
    visit(page, project.index, branch=names.RELEASE)
    page.get_by_label("Branch").select_option("main")
    expect(page.locator("main")).to_have_text("Loading…")
    held[0].continue_()
    expect(page.locator("h1")).to_have_text("Not ready to ship")


def test_nothing_under_ready_is_plain_red_and_no_pass_with_edits_is_green(shared_page, project):
    visit(page := shared_page, project.index, branch=names.RELEASE, by="run")
    expect(page.locator("h1")).to_have_text("Ready to ship")
    assert marks(page, "packaging") == ["not_blocking", "passed", "other_commit"]
    assert marks(page, "docs_build") == ["passed", "uncommitted"]
    visit(page, project.index, branch=names.RELEASE, by="night")
    assert "passed" in marks(page, "packaging")
    expect(page.locator("a.cell.failed")).to_have_count(0)
    page.click("a.name:has-text('packaging')")
    expect(page.locator("h1 .pill")).to_have_text("passing")


def test_the_passes_under_an_open_alarm_are_not_green(shared_page, project):
    visit(page := shared_page, project.index, by="run")
    shown = marks(page, names.THROUGHPUT)
    assert shown[-6:] == ["regressed"] * 6  # both repeats of each night
    assert "regressed" not in shown[:5]


def test_a_cells_link_outlasts_an_import_of_older_rows(shared_page, project, own_copy, tmp_path):
    visit(page := shared_page, project.index, by="run")
    link = page.locator(".row", has_text=names.THROUGHPUT).locator("a.cell").last.get_attribute("href")
    names.import_earlier_nights(tmp_path, range(20, 25))
    rebuilt(page, tmp_path / "site")
    page.goto((tmp_path / "site/index.html").as_uri() + link)
    latest = open_store(".rollmark").latest_record(names.THROUGHPUT)
    expect(page.locator(".page-header")).to_contain_text(latest.id)


def test_on_a_phone_no_text_is_cut_off_or_covers_another(page, project):
    page.set_viewport_size({"width": 360, "height": 800})
    page.route("**/plotly.min.js", lambda route: route.abort())
    for view in (
        lambda: visit(page, project.index),
        lambda: visit(page, project.index, branch=names.RELEASE),
        lambda: visit(page, project.index, "test", name=names.THROUGHPUT),
        lambda: visit(page, project.index, "test", name=names.AUDIT),
        lambda: open_run(page, project.index, names.STRESS),
        lambda: compare_latest(page, project, names.GRADER),
    ):
        view()
        assert page.evaluate(SPILLING) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    visit(page, project.index)
    expect(page.locator(".alarm .tag")).to_contain_text(names.XEON)
    visit(page, project.index, branch=names.RELEASE)
    expect(page.locator(".chooser > span")).to_have_text(names.RELEASE)


def test_a_crash_beside_a_long_log_shows_its_traceback_package_and_processor(shared_page, project):
    compare_latest(page := shared_page, project, names.GRADER)
    crash = page.locator(".log").last.locator("mark")
    expect(crash).to_contain_text(["assert reward > 0.9"])
    expect(crash).to_be_in_viewport()
    expect(page.locator(".notice.failed")).to_contain_text("AssertionError at grader.py")
    facts = {name: cells for name, *cells in table_rows(page)}
    assert facts["triage-rubrics"] == ["0.21.0", "0.22.1"]
    assert [text.rpartition(", ")[2] for text in facts["Machines"]] == [names.XEON, names.EPYC]
    expect(page.locator("td mark")).to_have_count(4)  # with the status and the commit


def test_repeats_are_set_against_the_night_before_and_not_each_other(shared_page, project):
    page = shared_page
    for repeat in (4, 5):
        open_run(page, project.index, names.THROUGHPUT, back=repeat)
        assert table_rows(page)[0][2:] == ["800 steps/s", "-20.0%"]
    page.click("text=Compare with the run before")
    page.wait_for_selector(".side-choice")
    medians = [[names.RATE, "1,000 steps/s median of 2", "800 steps/s median of 2", "-20.0%"]]
    assert table_rows(page) == medians
    visit(page, project.index)
    expect(page.locator(".alarm")).to_contain_text("triage-rubrics 0.21.0 → 0.22.1")
    page.click(".alarm")
    page.click("text=Compare the runs")
    page.wait_for_selector(".side-choice")
    assert table_rows(page) == medians


def test_stress_runs_are_compared_at_the_highest_load_that_both_held(shared_page, project):
    compare_latest(shared_page, project, names.STRESS)
    rows = {name: cells for name, *cells in table_rows(shared_page)}
    records = open_store(str(project.checkout / ".rollmark")).records(names.STRESS)
    for shown, record in zip(rows["p95_ms"], records, strict=False):
        _, p95, _ = record.result["rollmark"]["curves"][0]["lines"]
        assert float(shown.split()[0]) == pytest.approx(p95["y"][p95["x"].index(4)], rel=1e-3)
    assert rows["p95_ms"][2].endswith("at 4 sessions")
    assert (rows["sessions_held"][2], rows["memory_mb"][2]) == ("-75.0%", "the loads differ")


def test_a_failed_prepare_step_shows_its_own_command(shared_page, project):
    open_run(shared_page, project.index, names.DATASET)
    expect(shared_page.locator(".notice.failed")).to_contain_text("issues-2026-12.jsonl: No such file")
    expect(shared_page.locator(".facts")).to_contain_text("Prepare stepcat issues-2026-12.jsonl")
    expect(shared_page.locator(".facts")).not_to_contain_text("echo training")


def test_enter_opens_a_test_of_that_name_also_outside_the_suite(shared_page, project):
    visit(shared_page, project.index, branch=names.RELEASE)
    shared_page.get_by_role("searchbox").fill(names.AUDIT)
    shared_page.keyboard.press("Enter")
    drawn(shared_page)
    expect(shared_page.locator("h1")).to_have_text(names.AUDIT)


def test_a_stress_tests_chart_is_at_a_load_that_its_runs_share(shared_page, project):
    visit(shared_page, project.index, "test", name=names.STRESS, metric="p95_ms")
    expect(shared_page.locator(".single .main-svg").first).to_be_visible()
    expect(shared_page.locator(".single .panel > p").first).to_contain_text("at 4 sessions")
    records = open_store(str(project.checkout / ".rollmark")).records(names.STRESS)
    lines = [record.result["rollmark"]["curves"][0]["lines"][1] for record in records]
    drawn_values = shared_page.locator(".single .js-plotly-plot").evaluate("(chart) => chart.data[0].y")
    assert drawn_values == [line["y"][line["x"].index(4)] for line in lines]


def test_a_release_branch_idle_for_a_month_is_judged_on_request(shared_page, own_copy, tmp_path):
    names.make_older(own_copy / ".rollmark", names.RELEASE, days=30)
    rebuilt(page := shared_page, tmp_path / "site")
    page.get_by_label("Branch").select_option(label=f"{names.RELEASE} (idle)")
    *_, option, branch = page.locator(".summary code").inner_text().split()
    command("dashboard", "--out", tmp_path / "asked", option, branch)
    visit(page, tmp_path / "asked/index.html")
    expect(page.locator("h1")).to_have_text("Not proven yet")
    expect(page.locator(".summary")).to_have_text("2 stale tests.")
    expect(page.locator(".chooser > span")).to_have_text(names.RELEASE)


def test_ready_counts_the_alarms_that_it_excuses(shared_page, own_copy, tmp_path):
    for test in (names.THROUGHPUT, names.STRESS, names.GRADER, names.DATASET):
        command("quarantine", test, "--reason", "the rubrics are being mended")
    rebuilt(page := shared_page, tmp_path / "site")
    expect(page.locator("h1")).to_have_text("Ready to ship")
    expect(page.locator(".summary")).to_contain_text("Not counted: 4 quarantined, 1 unstable, 1 open alarm.")
    expect(page.locator(".judgement")).not_to_contain_text("no open alarm")
    expect(page.locator("h2").first).to_have_text("Open alarms that do not count")


def run_another_suite(checkout, tests, files=None):
    commit(checkout, {"more_tests.yaml": yaml.safe_dump(tests), **(files or {})})
    names.run("--suite", "more_tests.yaml", code=1)


def test_a_failure_is_not_hidden_by_its_namesake_in_another_suite_file(shared_page, own_copy, tmp_path):
    run_another_suite(own_copy, [names.entry(names.SCHEMA, "false")])
    rebuilt(page := shared_page, tmp_path / "site")
    expect(page.locator(".row", has_text=names.SCHEMA).locator(".state")).to_have_text("failing")
    page.locator("a.name", has_text=names.SCHEMA).click()
    expect(page.locator("h1 .pill")).to_have_text("failing")


@pytest.mark.slow
def test_two_attempts_that_failed_alike_do_not_differ(shared_page, own_copy, tmp_path):
    script = f"rm {tmp_path}/flag || {{ touch {tmp_path}/flag; exit 1; }}"
    test = {"name": "retried", "run": {"script": script, "num_retries": 1}}
    commit(own_copy, {"more_tests.yaml": yaml.safe_dump([test])})
    for _ in range(2):
        names.run("--suite", "more_tests.yaml")
    rebuilt(page := shared_page, tmp_path / "site", "test", name="retried")
    page.click("td >> text=Compare")
    expect(page.locator(".log + p")).to_contain_text(["No line only in this log"] * 2)


@pytest.mark.slow
def test_a_failed_pytest_is_named_and_marked(shared_page, own_copy, tmp_path):
    source = "def test_a_right_answer_is_paid_in_full():\n    reward = 0.4\n    assert reward > 0.9\n"
    script = "env -u PYTEST_ADDOPTS python -m pytest test_rewards.py"
    run_another_suite(own_copy, [names.entry("unit_tests", script)], {"test_rewards.py": source})
    rebuilt(page := shared_page, tmp_path / "site")
    line = page.locator(".reasons .line", has_text="unit_tests")
    expect(line).to_contain_text("test_a_right_answer_is_paid_in_full: assert 0.4 > 0.9")
    line.click()
    expect(page.locator(".log .traceback")).to_contain_text("assert 0.4 > 0.9")


@pytest.mark.slow
def test_a_failed_learning_run_lists_its_return_first(shared_page, own_copy, tmp_path):
    experiment = {
        "env": "CartPole-v1",
        "run": "PPO",
        "seeds": 1,
        "pass_criteria": {"episode_return_mean": 450},
        "stop": {"timesteps_total": 512},
        "config": {"num_env_runners": 0, "train_batch_size": 512, "num_epochs": 1},
    }
    tests = [names.entry("learning", "python -m rollmark learn learning.yaml")]
    commit(
        own_copy,
        {"more_tests.yaml": yaml.safe_dump(tests), "learning.yaml": yaml.safe_dump({"ppo": experiment})},
    )
    done = subprocess.run(
        [sys.executable, "-m", "rollmark", "run", "--suite", "more_tests.yaml"], check=False
    )
    assert done.returncode == 1
    rebuilt(page := shared_page, tmp_path / "site")
    page.locator(".reasons .line", has_text="short of 450").click()
    page.wait_for_selector(".facts")
    assert table_rows(page)[0][0] == "ppo/episode_return_mean"


@pytest.mark.slow
def test_a_bisected_failure_names_its_culprit(shared_page, project, own_copy, tmp_path):
    command("bisect", names.GRADER, "--on", "toy")
    culprit = f"{project.culprit[:8]}: Round the reward down"
    assert culprit in command("gate", code=1)
    rebuilt(page := shared_page, tmp_path / "site", "test", name=names.GRADER)
    expect(page.locator(".bisection")).to_contain_text(f"The culprit is {project.culprit}")
    page.click("text=Open the run")
    expect(page.locator(".remark")).to_contain_text(culprit)
