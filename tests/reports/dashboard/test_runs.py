"""The pages of a test, a run and two runs say what really happened."""

import re

import pytest
from playwright.sync_api import expect

from rollmark.history.series import read_histories
from rollmark.history.store.pruning import prune_store
from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site
from tests.history.store.test_pruning import with_files
from tests.history.support import assess
from tests.reports.dashboard.support import address_of, open_run, table_rows, visit

pytestmark = pytest.mark.integration


@pytest.fixture
def page(shared_page):
    return shared_page


def test_failures_with_no_metrics_on_new_hardware_are_the_tests_status(page, runs):
    visit(page, runs, "test", name="new_hardware")
    expect(page.locator("h1 .pill")).to_have_text("failing")
    assert [(row[1], row[4]) for row in table_rows(page)[:4]] == [("failed", "c7g")] * 3 + [("passed", "m5")]
    expect(page.locator(".panel")).to_contain_text("No value in the last 3 runs: failed")
    open_run(page, runs, "new_hardware")
    page.click(".crumbs >> text=new_hardware")
    expect(page.locator(".point")).to_have_count(20)


def test_a_drift_compares_the_alarms_own_good_and_bad_runs(page, runs):
    [history] = read_histories(open_store(str(runs.parent.parent / "store")), "drift")
    alarm = assess(history)[0].open_alarm
    good, bad = alarm.bounds
    assert (alarm.shift.kind, bad.time - good.time > 5 * 86400) == ("drift", True)
    visit(page, runs, "test", name="drift")
    page.click(".change.regressed a")
    expect(page.get_by_label("Run a")).to_have_value(good.id)
    expect(page.get_by_label("Run b")).to_have_value(bad.id)


def test_a_comparison_from_an_alarm_puts_its_metric_first(page, runs):
    visit(page, runs, q="metric_29")
    page.click(".alarm")
    page.click(".change.regressed a")
    page.wait_for_selector(".sides")
    assert table_rows(page)[0] == ["metric_29", "98.5", "80", "-18.8%"]  # though the others fell further
    page.get_by_label("Run a").select_option(index=5)
    assert address_of(page)["metric"] == "metric_29"


def test_the_one_line_by_which_two_logs_differ_is_marked_and_in_view(page, runs):
    open_run(page, runs, "logs")
    page.click("text=Compare with the run before")
    marks = page.locator(".log mark")
    expect(marks).to_have_text(["step 7: fine", "step 7: fell back to the CPU"])
    expect(marks.last).to_be_in_viewport()


@pytest.mark.parametrize(
    ("mine", "theirs", "is_cut", "marked"),
    [
        ("abab", "aab", False, "b"),
        ("abc", "cab", False, ""),
        ("abcd", "bc", True, "ad"),
        ("12x4", "34", True, "x"),
        ("ab", "", True, "ab"),
    ],
)
def test_which_lines_are_a_logs_own(page, runs, mine, theirs, is_cut, marked):
    visit(page, runs)
    own = page.evaluate("(given) => ownLines(...given)", [list(mine), list(theirs), is_cut])
    assert "".join(line for line, is_own in zip(mine, own, strict=True) if is_own) == marked


def test_a_jobs_folder_is_no_difference_and_a_workers_traceback_is_marked_whole(page, runs):
    visit(page, runs)
    folders = ["/tmp/rm-v89d5_ax/ray/_ray_pkg_46a7d99c", "/tmp/rm-yn38kwrh/ray/_ray_pkg_0c1f77e2"]
    logs = [[f"{folder}/server/app.py:280: UserWarning"] for folder in folders]
    assert page.evaluate("(logs) => ownLines(...logs)", logs) == [False]
    printed = [
        "Traceback (most recent call last):",
        '  File "a.py", line 1',
        "    {}[7]",
        "KeyError: 7",
        "ok",
    ]
    lines = [f"(EnvActor pid=24272, ip=10.0.0.7) {line}\n" for line in printed]
    kinds = page.evaluate("(lines) => lineKinds(lines, [], {status: 'failed'})", lines)
    assert kinds == ["traceback"] * 4 + [None]


def test_a_run_is_set_against_the_last_real_one(page, runs):
    open_run(page, runs, "excluded")
    assert table_rows(page) == [["speed", "101 steps/s", "+1.0%"]]
    page.click("text=Compare with the run before")
    page.wait_for_selector(".sides")
    assert table_rows(page) == [["speed", "100 steps/s", "101 steps/s", "+1.0%"]]
    compared = address_of(page)
    visit(page, runs, "test", name="excluded")
    page.click("td >> text=Compare")
    assert address_of(page) == compared


def test_each_value_is_in_the_unit_that_it_was_measured_in(page, runs):
    open_run(page, runs, "units")
    assert table_rows(page) == [["latency", "400 ms", "-20.0%"]]
    page.click("text=Compare with the run before")
    page.wait_for_selector(".sides")
    assert table_rows(page) == [["latency", "0.5 s", "400 ms", "-20.0%"]]
    page.click("td a")
    page.locator(".point").first.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("500 ms")


def test_a_bound_is_never_rounded_and_no_value_is_rounded_across_it(page, runs):
    visit(page, runs, "test", name="bound")
    expect(page.locator(".panel > p").first).to_have_text("higher is better · at least 0.99995")
    expect(page.locator(".panel .pill").first).to_have_text("out of bounds")
    open_run(page, runs, "bound")
    assert table_rows(page) == [["speed", "0.9999 (needs at least 0.99995)", "-0.004%"]]
    cases = [[0.99996, None, [1]], [1234.4, None, [1234.2]], [1e-17, "s", []], [12345.6, None, []], [-0.0]]
    shown = page.evaluate("(cases) => cases.map((given) => amount(...given))", cases)
    assert shown == ["0.99996", "1,234.4", "1e-17 s", "12,346", "0"]


def test_a_failed_learning_run_says_how_far_short_it_fell(page, runs):
    visit(page, runs, q="learning")
    expect(page.locator(".reasons")).to_contain_text("420 short of 450")
    page.click(".reasons a")
    expect(page.locator(".notice.failed")).to_contain_text(re.compile("^ppo: .* 420 short of 450"))
    expect(page.locator(".panel .worse")).to_contain_text("30 is 420 short of 450")
    expect(page.locator(".annotation-text")).to_have_text("threshold 450")
    assert table_rows(page)[0] == ["ppo/episode_return_mean", "30", "-93.5%"]
    page.click("text=Compare with the run before")
    page.wait_for_selector(".sides")
    assert table_rows(page)[0] == ["ppo/episode_return_mean", "460", "30", "-93.5%"]
    visit(page, runs, "test", name="learning")
    expect(page.locator(".panel h3:has(a)").first).to_have_text(re.compile("return_meanout of bounds"))


def test_a_failed_stress_run_marks_the_level_where_it_broke(page, runs):
    open_run(page, runs, "stress")
    expect(page.locator(".annotation-text")).to_have_text(["broke at 16"] * 2)
    expect(page.locator(".notice.plain")).to_contain_text("at 16 sessions, lost: the server died")
    open_run(page, runs, "stress", back=1)
    expect(page.locator(".legendtext")).to_have_count(4)
    expect(page.locator(".annotation-text, .panel .worse")).to_have_count(0)


def test_a_bare_exit_code_is_explained_by_the_scripts_last_error(page, runs):
    open_run(page, runs, "chaos")
    expect(page.locator(".notice")).to_have_text(
        "waited 300 s in vain for recovery (the script exited with code 1)"
    )


def test_a_traceback_from_before_the_end_of_a_long_log_is_shown(page, runs):
    open_run(page, runs, "noisy_crash")
    expect(page.locator(".log mark.traceback")).to_contain_text("KeyError: 7")
    expect(page.locator(".log mark.traceback")).to_be_in_viewport()


def test_a_failure_after_a_failure_can_be_compared_with_the_last_pass(page, runs):
    open_run(page, runs, "crashes")
    page.click("text=Compare with the run before")
    page.click("text=Compare B with the last pass")
    expect(page.locator(".chooser > span")).to_contain_text(["passed", "failed"])
    page.click("text=Open A")
    expect(page.locator("h1 .pill")).to_have_text("passed")


def test_curves_outlast_a_run_that_timed_out(page, runs):
    visit(page, runs, "test", name="timed_out")
    expect(page.locator("h1 .pill")).to_have_text("failing")
    expect(page.locator(".legendtext")).to_have_text(["seed 0"])


def test_a_pruned_runs_page_says_so(page, tmp_path):
    old = with_files(store := open_store(str(tmp_path / "store")), tmp_path, "t", 0)
    prune_store(store, old.finished_at, dry_run=False)
    open_run(page, write_site(store, tmp_path / "site"), "t")
    expect(page.locator(".attempt")).to_contain_text(f"The log was pruned on {store.pruned_on(old.id)}.")
    expect(page.locator(".attempt")).to_contain_text("Pruned artifact: files/")
