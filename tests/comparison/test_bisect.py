"""The command, on real repositories and clusters with no Ray."""

import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from rollmark.comparison.question import ask
from rollmark.comparison.revisions import Revisions
from rollmark.errors import UsageError
from rollmark.history.record import ClusterFacts, MetricRule, Record, Source, new_id
from rollmark.history.store.store import open_store
from tests.comparison.support import project, reports, suite
from tests.support import ROLLMARK, commit, git, rollmark, rollmark_json, wait_until


def store_nights(folder, nights, **fields):
    """Each night is a commit with a speed or a status, and the last is tonight."""
    store = open_store(str(folder / ".rollmark"))
    for number, (at, result) in enumerate(nights):
        time = datetime.now(UTC) - timedelta(days=len(nights) - 1 - number)
        measured = {"metrics": {"speed": result}, "metric_rules": {"speed": MetricRule(direction="higher")}}
        store.put_record(
            Record(
                id=new_id(),
                run_id=new_id(),
                name="t",
                smoke=False,
                script="sh test.sh",
                timeout=60,
                started_at=time,
                finished_at=time,
                source=Source(commit=at, branch="main"),
                cluster=ClusterFacts(nodes=1, cpus=4, gpus=0, target="toy", hardware="an old CPU"),
                **{"status": result} if isinstance(result, str) else {"status": "passed", **measured},
                **fields,
            )
        )
    return store


@pytest.mark.integration
def test_an_alarm_is_followed_to_its_merge_past_a_broken_commit_and_an_interruption(toy, tmp_path, webhook):
    good = commit(tmp_path, project(speed=100))
    git(tmp_path, "switch", "-c", "feature")
    commit(tmp_path, {"test.sh": reports(speed=60)})
    git(tmp_path, "switch", "main")
    commit(tmp_path, {"a": ""})
    broken = commit(tmp_path, {"release_tests.yaml": "- nmae: t"})
    commit(tmp_path, project(speed=100))
    git(tmp_path, "merge", "--no-ff", "feature", "-m", "Merge <the> feature")
    merge, bad = git(tmp_path, "rev-parse", "HEAD"), commit(tmp_path, {"b": ""})
    store = store_nights(tmp_path, [(good, 100)] * 10 + [(bad, 60)] * 3)

    command = [*ROLLMARK, "bisect", "t", "--on", "toy"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as first:
        wait_until(lambda: len(store.comparison_records()) >= 4, 100)
        first.send_signal(signal.SIGINT)
    assert (first.returncode, store.bisections()) == (130, [])
    found = rollmark_json("bisect", "t", "--on", "toy", cwd=tmp_path)
    assert (found["culprit"], found["range"], found["skipped"]) == (
        merge,
        {"good": good, "bad": bad},
        [broken],
    )
    assert found["change"] == pytest.approx(-0.4)
    assert found["runs"] == sum(record.status == "passed" for record in store.comparison_records())

    assert f"{merge}: Merge &lt;the&gt; feature" in webhook.posts[-1]
    [series] = rollmark_json("regressions", cwd=tmp_path, exit_code=1)
    assert (series["runs"], series["alarms"][0]["culprit"]) == (13, merge)
    assert f"culprit {merge[:8]}" in rollmark("regressions", cwd=tmp_path).stdout
    rollmark("dashboard", cwd=tmp_path)
    pages = [path.read_text() for path in (tmp_path / "dashboard").rglob("*.js")]
    assert any(f"culprit {merge[:8]}" in page for page in pages)


@pytest.mark.integration
@pytest.mark.parametrize(("today", "end"), [(60, "surroundings"), (100, "not_reproduced")])
def test_no_commit_is_named_for_a_drop_that_the_ends_do_not_show(toy, tmp_path, today, end):
    good, bad = commit(tmp_path, project(speed=today)), commit(tmp_path, {"a": ""})
    packages = open_store(str(tmp_path / ".rollmark")).put_packages({"numpy": "0.9"})
    store_nights(tmp_path, [(good, 100)] * 10 + [(bad, 60)] * 3, packages=packages)
    found = rollmark_json("bisect", "t", "--on", "toy", "--max-pairs", 3, cwd=tmp_path, exit_code=1)
    assert (found["culprit"], found["end"], found["runs"]) == (None, end, 6)
    listed = [
        one for one in found["changes"] if one.startswith(("hardware an old CPU → toy", "numpy 0.9 → "))
    ]
    assert len(listed) == (2 if end == "surroundings" else 0)


@pytest.mark.integration
@pytest.mark.slow
def test_a_failure_is_told_from_a_commit_that_is_broken_in_another_way(toy, tmp_path):
    good = commit(tmp_path, project())
    commit(tmp_path, {"test.sh": "echo SyntaxError: oops; exit 1"})
    commit(tmp_path, project())
    culprit = commit(tmp_path, {"test.sh": "echo AssertionError: too few; exit 1"}, "Break it")
    done = rollmark("bisect", "t", "--good", good, "--on", "toy", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"The culprit is {culprit}: Break it\n")


@pytest.mark.integration
@pytest.mark.slow
def test_commits_from_before_the_suite_are_run_with_todays_and_with_seeds(toy, tmp_path):
    def speed(level):
        return {"speed.sh": reports(speed=level)}

    good = commit(tmp_path, {".gitignore": ".rollmark/", **speed(100)})
    commit(tmp_path, {"a": ""})
    culprit = commit(tmp_path, speed(50))
    commit(tmp_path, {"b": ""})
    (tmp_path / "release_tests.yaml").write_text(suite())
    (tmp_path / "test.sh").write_text('test -n "$ROLLMARK_PAIR" && sh speed.sh')
    assert rollmark_json("bisect", "t", "--good", good, "--on", "toy", cwd=tmp_path)["culprit"] == culprit


@pytest.mark.parametrize(
    ("nights", "first_bad"),
    [
        ("...xx", 3),
        ("......x..xxx", 9),
        (".......x..x.x.", 7),
        ("xxx", None),
        ("..x.....", None),
        ("...", None),
    ],
)
def test_a_failures_range_begins_before_its_flakiness(tmp_path, nights, first_bad):
    commits = [commit(tmp_path, {}) for _ in nights]
    statuses = ["failed" if night == "x" else "passed" for night in nights]
    store = store_nights(tmp_path, list(zip(commits, statuses, strict=True)))
    revisions = Revisions(tmp_path / "release_tests.yaml", store.local_dir)
    if first_bad is None:
        with pytest.raises(UsageError, match="give the range with --good"):
            ask(store, revisions, "t", None, None, None, False)
    else:
        question = ask(store, revisions, "t", None, None, None, False)
        assert question.good == commits[first_bad - 1]
        assert statuses[commits.index(question.bad)] == "failed"


def test_an_alarm_is_found_also_from_a_checkout_that_is_behind_it(tmp_path):
    good, bad = commit(tmp_path, project()), commit(tmp_path, {"a": ""})
    store = store_nights(tmp_path, [(good, 100)] * 10 + [(bad, 60)] * 3)
    for checked_out in (bad, good):
        git(tmp_path, "switch", "--detach", checked_out)
        revisions = Revisions(tmp_path / "release_tests.yaml", store.local_dir)
        question = ask(store, revisions, "t", None, None, None, False)
        assert (question.metric, question.good, question.bad) == ("speed", good, bad)


@pytest.mark.integration
def test_a_range_that_git_cannot_walk_names_the_cure(tmp_path):
    first = commit(whole := tmp_path / "whole", project(speed=1))
    git(whole, "tag", "v1")
    commit(whole, {}), commit(whole, {})
    assert (
        "--good must be an ancestor"
        in rollmark("bisect", "t", "--good", "HEAD", "--bad", first, cwd=whole).stderr
    )
    git(tmp_path, "clone", "--depth=1", whole.as_uri(), "shallow")
    git(tmp_path / "shallow", "fetch", "--depth=1", "origin", "tag", "v1")
    refused = rollmark("bisect", "t", "--good", "v1", cwd=tmp_path / "shallow")
    assert (refused.returncode, "git fetch --unshallow" in refused.stderr) == (2, True)
