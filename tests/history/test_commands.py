"""The commands, and what `run` tells people when it ends."""

import shlex
from datetime import UTC, datetime, timedelta

from markdown_it import MarkdownIt

from rollmark.cli.announcing import after_run
from rollmark.history import decisions
from rollmark.history.store.store import open_store
from tests.history.support import fill, fill_with_regression, record, steady
from tests.support import rollmark, rollmark_json

RECENTLY = datetime.now(UTC) - timedelta(days=26)
AWKWARD = "<img src=x> <!channel> *a* _b_ `c` [d](e) | @f &amp; http://127.0.0.1"


def test_an_alarm_from_the_terminal_to_its_acceptance(store, tmp_path):
    fill_with_regression(store, "-odd name")
    listed = rollmark("regressions", cwd=tmp_path)
    assert listed.returncode == 1
    for fact in ("-odd name: speed", "-19.9%", "commits c0ffee11..c0ffee12", "ray 2.61.0 → 2.62.0"):
        assert fact in listed.stdout
    [hint] = [line.partition("with: rollmark ")[2] for line in listed.stdout.splitlines() if "with:" in line]
    assert rollmark(*shlex.split(hint), cwd=tmp_path).returncode == 0
    [series] = rollmark_json("regressions", cwd=tmp_path)
    assert (series["state"], series["alarms"][0]["status"]) == ("ok", "accepted")


def test_history_as_a_table_json_and_csv(store, tmp_path):
    records = fill_with_regression(store)
    assert "▇█" in rollmark("history", cwd=tmp_path).stdout
    assert f"{records[12].id}  ray 2.61.0 → 2.62.0" in rollmark("history", "perf", cwd=tmp_path).stdout
    assert rollmark("regressions", "exclude", records[0].id, "--reason", "cold", cwd=tmp_path).returncode == 0
    (tmp_path / "all.csv").write_text(rollmark("history", "--csv", cwd=tmp_path).stdout)
    assert rollmark_json("history", "import", "all.csv", "--store", "copy", cwd=tmp_path)["added"] == 14
    first = rollmark_json("history", "--store", "copy", "perf", cwd=tmp_path)[0]
    assert list(first.values())[:4] == ["perf", "speed", "2026-01-02T02:00:00+00:00", 101.0]


def test_an_empty_store_is_not_green(tmp_path):
    done = rollmark("regressions", "--store", "typo", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "error: typo has no runs to judge\n")


def test_run_prints_alarms_and_appends_a_summary_in_which_names_stay_text(
    store, tmp_path, monkeypatch, capsys
):
    (summary := tmp_path / "summary.md").write_text("earlier\n\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    fill_with_regression(store, AWKWARD)
    after_run(store, fill(store, [80], AWKWARD, start=15, status="failed", reason="two\nlines | <b>"))

    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"REGRESSED {AWKWARD}: speed" in printed.err
    tokens = MarkdownIt().enable("table").parse(summary.read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    texts = ["".join(part.content for part in cell).replace("\u200b", "") for cell in cells]
    assert texts[:2] == ["earlier", "Rollmark: 0 of 1 passed"]
    assert {"❌ Not ready to ship", "1 open alarm, 1 failing test.", "two lines | <b>"} <= set(texts)
    assert texts.count(AWKWARD) == 3
    assert {part.type for cell in cells for part in cell} == {"text", "strong_open", "strong_close"}


def test_a_failure_to_report_is_only_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    after_run(open_store("s3://unreachable/history"), [record()])
    assert "warning: alarms were not checked: s3://unreachable" in capsys.readouterr().err
    assert "1 of 1 passed" in summary.read_text()


def test_the_webhook_fires_on_changes_of_state_only(store, webhook):
    nights = [(value, "passed") for value in [*steady(12), *steady(5, 80), *steady(4)]]
    nights += [(100, status) for status in ("failed", "infra_error", "failed", "passed", "passed")]
    posts = {}
    for night, (value, status) in enumerate(nights):
        after_run(store, fill(store, [value], start=night, status=status, first=RECENTLY))
        if webhook.posts:
            posts[night] = webhook.posts.pop()
    assert posts.pop(14).startswith("🔴 perf speed (main) regressed: -19.9%")
    ready = "Ready to ship (c0ffee{} on main): 1 stable test passing, with no open alarm."
    assert posts == {
        19: f"🟢 perf speed (main) recovered\n{ready.format(19)}",
        21: "🔴 perf (main) is failing: failed\nNot ready to ship (c0ffee21 on main): 1 failing test.",
        24: f"🟢 perf (main) is no longer failing\n{ready.format(24)}",
    }


def test_a_further_step_is_posted_though_an_alarm_is_open(store, webhook):
    stretches = [steady(12) + steady(5, 90), steady(3, 30), steady(3, 90), steady(3, 30), steady(3)]
    for at, values in enumerate(stretches):
        after_run(
            store,
            fill(store, values, start=sum(map(len, stretches[:at])), first=RECENTLY - timedelta(days=3)),
        )
    further = ["🔴 perf speed (main) regressed further"]
    assert [[line.split(":")[0] for line in post.splitlines()[:-1]] for post in webhook.posts] == [
        ["🔴 perf speed (main) regressed"],
        further,
        ["⚪ perf speed (main) recovered from a further step; an earlier alarm is still open"],
        further,
        ["🟢 perf speed (main) recovered"],
    ]


def test_a_refused_post_is_made_again_and_text_stays_text(store, webhook, capsys):
    records = fill_with_regression(store)
    webhook.status = 500
    after_run(store, records)
    warning = capsys.readouterr().err
    assert "the webhook answered 500" in warning
    assert "secret" not in warning
    webhook.status = 200
    after_run(store, records)
    decisions.accept(store, "perf", None, None, AWKWARD)
    after_run(store, records)
    refused, repeated, accepted = webhook.posts
    assert refused == repeated
    assert "accepted by" in accepted
    assert "&lt;img src=x&gt; &lt;!channel&gt;" in accepted
