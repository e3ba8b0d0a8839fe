"""`gate`, `quarantine`, and what `regressions` counts."""

import json
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.errors import UsageError
from rollmark.history.store.store import open_store
from tests.history.support import fill, fill_with_regression, list_suite, steady
from tests.history.test_commands import AWKWARD
from tests.support import rollmark

FIRST = datetime.now(UTC) - timedelta(days=14, hours=1)  # night 14 was an hour ago


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def test_a_store_with_no_runs_is_not_ready_and_is_not_made(tmp_path):
    done = rollmark("gate", "--store", "typo", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "note: typo has no runs\n")
    assert done.stdout == "Not proven yet: No test has run, so nothing is proven.\n"
    assert not (tmp_path / "typo").exists()


def test_a_misspelt_branch_is_not_ready(store):
    fill(store, [1], first=FIRST)
    done = command("gate --branch mian")
    assert (command("gate").exit_code, done.exit_code) == (0, 1)
    assert "did you mean 'main'" in done.stderr


def test_a_quarantine_from_its_start_to_its_lifting_in_every_kind_of_store(location):
    store, where = open_store(location), f"--store '{location}'"
    key = list_suite(store, ["perf", "slow"], 14, first=FIRST)
    fill(store, [1], start=14, first=FIRST, listing=key)
    fill_with_regression(store, "slow", first=FIRST, listing=key)
    assert [command(f"{name} {where}").exit_code for name in ("gate", "regressions")] == [1, 1]

    [made] = json.loads(command(f"quarantine 'sl*' --reason 'a bad driver' --json {where}").stdout)
    assert (datetime.fromisoformat(made["until"]) - datetime.now(UTC)).days == 13
    for name in ("gate", "regressions"):
        done = command(f"{name} {where}")
        assert done.exit_code == 0
        assert "slow has an open alarm of -19.9%" in done.stdout
    assert "a bad driver" in command(f"quarantine {where}").stdout

    assert command(f"quarantine slow --lift {where}").stdout == "slow is no longer quarantined.\n"
    assert command(f"gate {where}").exit_code == 1
    assert command(f"quarantine {where}").stdout == "No test is quarantined.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quarantine pref --reason x", "knows no test 'pref'; did you mean 'perf'"),
        ("quarantine perf", "--reason is missing"),
        ("quarantine perf --reason ' '", "--reason is empty"),
        ("quarantine perf --reason x --for 14", "give a unit, as in 14d"),
        ("quarantine perf --reason x --for soon", "not a duration"),
        ("quarantine perf --reason x --for ''", "not a duration"),
        ("quarantine perf --reason x --for 9999999999d", "limit of 365 days"),
        ("quarantine perf --lift", "'perf' is not quarantined"),
        ("quarantine perf --lift --for 1d", "choose one of"),
        ("quarantine --lift", "name the test"),
        ("gate --json --markdown", "choose one of"),
        ("gate --branch ''", "--branch is empty"),
        ("gate --commit ' '", "--commit is empty"),
        ("gate --commit v2", "the store has no commit 'v2'"),
    ],
)
def test_bad_arguments_are_refused(store, line, message):
    fill(store, [1])
    with pytest.raises(UsageError, match=message):
        command(line)
    assert store.quarantines() == []


def test_the_gates_hint_accepts_a_restart(store):
    fill(store, steady(12), first=FIRST)
    fill(store, [50], start=14, first=FIRST, hardware="m7")
    hint = command("gate").stdout.partition("meant: rollmark ")[2]
    assert "restarted its series" in command("regressions").stdout
    assert command(hint).stdout.endswith("→ 50 steps/s on other hardware.\n")
    assert command("gate").exit_code == 0


@pytest.mark.parametrize(
    ("branch", "days_ago", "exit_code"),
    [("feature", 0, 1), ("feature", 20, 0), (None, 0, 0)],
)
def test_regressions_counts_the_branches_that_are_in_use(store, branch, days_ago, exit_code):
    fill(store, [100], start=14, first=FIRST)
    fill_with_regression(store, first=FIRST - timedelta(days=days_ago), branch=branch)
    done = command("regressions")
    assert done.exit_code == exit_code
    assert ("REGRESSED" if exit_code else "it does not count") in done.stdout
    assert command("regressions --markdown").stdout.startswith("## ✅ Ready to ship")
    assert command(f"regressions --branch {branch or 'main'}").exit_code == bool(branch)


def test_a_summary_of_one_test_has_the_verdict_of_the_whole_suite(store):
    fill(store, [1], first=FIRST)
    fill(store, [1], "other", first=FIRST, status="failed")
    assert command("regressions perf --markdown").stdout == command("gate --markdown").stdout


def test_the_alarm_of_an_import_that_has_ended_counts_no_more(tmp_path):
    def rows(test, values):
        return [
            f"{test},speed,{FIRST.date() - timedelta(days=200 - day)},{value}"
            for day, value in enumerate(values)
        ]

    for name, values, exit_code in [("removed", steady(12) + steady(4, 50), 1), ("alive", steady(200), 0)]:
        (tmp_path / "all.csv").write_text("\n".join(["test,metric,time,value", *rows(name, values)]))
        command("history import all.csv")
        assert command("regressions").exit_code == exit_code


def test_the_webhook_tells_of_a_verdict_that_changed_and_shows_no_green_for_a_removal(store, webhook):
    def listed(tests, night):
        return list_suite(store, tests, night, first=FIRST, commit=13)

    fill(store, [1], start=13, first=FIRST, listing=listed(["perf"], 13))
    command("gate")
    key = listed(["perf", "new"], 13.1)
    command("gate")
    fill(store, [1], "new", start=13.2, first=FIRST, status="failed", listing=key)
    command("gate")
    listed(["perf"], 13.3)
    command("gate")
    command("gate")
    assert webhook.posts == [
        "Not proven yet (c0ffee13 on main): 1 missing test.",
        "🔴 new (main) is failing: failed\nNot ready to ship (c0ffee13 on main): 1 failing test.",
        "⚪ new (main) was failing, and has left the suite\n"
        "Ready to ship (c0ffee13 on main): 1 stable test passing, with no open alarm.",
    ]


def test_names_and_reasons_stay_text(store):
    fill(store, [1], f"\x1b[2J{AWKWARD}", first=FIRST, status="failed", reason="\x1b[31m[b]", branch="<b>")
    assert "\x1b" not in command("gate").stdout
    assert "<" not in command("gate --markdown").stdout
