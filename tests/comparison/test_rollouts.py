from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from rollmark.comparison.paired import failure_test
from rollmark.comparison.rollouts import compare_rollouts, judge_rollouts
from rollmark.trajectories.faults import FailedAttempt, append_faults
from rollmark.trajectories.reader import StoredEpisode
from tests.trajectories.folders import by_task, command, episode, harbor_folder, write_folder

NOISE = [0.5 + Random(n).uniform(-0.3, 0.3) for n in range(40)]
WHOLE = {"folder": "out", "settings": {}, "damage": [], "gaps": [], "retried": {}}


def side(scores):
    return [
        StoredEpisode(n, "{}", n, 1, *((None, score) if isinstance(score, str) else (score, "done")), 1, None)
        for n, score in enumerate(scores)
    ]


def verdict(base, head):
    sides = (SimpleNamespace(episodes=side(one), **WHOLE) for one in (base, head))
    return compare_rollouts(*sides, {"lost"}).overall.verdict


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (NOISE, NOISE, "same"),
        (NOISE, [score - 0.05 for score in NOISE], "worse"),
        ([-score for score in NOISE], [0.05 - score for score in NOISE], "better"),
        (NOISE, NOISE[::-1], "undecided"),
        ([1, 1], [0, 0], "undecided"),
        ([1] * 3, [1] * 3, "undecided"),
        (NOISE, [score * 0.951 for score in NOISE], "worse"),
        ([1] * 100, [1] * 85 + [0] * 15, "worse"),  # trimming would hide it
        (NOISE, [score + 0.1 if score > 0.4 else "env_error" for score in NOISE], "worse"),
        (NOISE, [score + 0.1 if score > 0.4 else "lost" for score in NOISE], "undecided"),
        ([1] * 30, [1] * 27 + ["invalid_action"] * 3, "undecided"),
        ([1] * 27 + ["env_error"] * 3, [1] * 30, "undecided"),
        ([1] * 999 + ["lost"], ["lost"] + [1] * 999, "same"),
        ([1] * 5 + ["timeout"] * 35, [1] * 5 + ["timeout"] * 35, "undecided"),
        (["lost"] * 9, [1] * 9, "undecided"),
    ],
)
def test_verdicts(base, head, expected):
    assert verdict(base, head) == expected


def test_equal_policies_are_seldom_told_apart():
    random = Random(0)
    draws = ([[float(random.random() < 0.3) for _ in range(30)] for _ in range(2)] for _ in range(300))
    found = Counter(verdict(*sides) for sides in draws)
    assert found["worse"] + found["better"] <= 12


def of_tasks(scores_by_task):
    tasks = [(str(task), score) for task, scores in enumerate(scores_by_task) for score in scores]
    return [one._replace(task=task) for one, (task, _) in zip(side(s for _, s in tasks), tasks, strict=True)]


def test_one_policy_against_itself_has_no_worse_task():
    random = Random(0)
    sides = [of_tasks([[random.randrange(2) for _ in range(3)] for _ in range(200)]) for _ in range(2)]
    assert {row.verdict for row in judge_rollouts(*sides).tasks.values()} == {"undecided"}


def test_one_task_that_is_lost_among_steady_ones_is_worse():
    judged = judge_rollouts(of_tasks([[1] * 3] * 200), of_tasks([[1] * 3] * 199 + [[0] * 3]))
    assert (judged.tasks["199"].verdict, judged.passes(strict=False)) == ("worse", False)


def test_repeats_of_a_fixed_seed_are_one_piece_of_evidence():
    base, head = ([one._replace(seed=7) for one in side([score] * 50)] for score in (1, 0.9))
    judged = judge_rollouts(base, head)
    assert (judged.overall.verdict, judged.overall.pairs, judged.passes(strict=False)) == (
        "undecided",
        1,
        False,
    )


def test_an_undecided_task_whose_interval_leaves_out_zero_says_why():
    base, head = [[0.5] * 40], [[score + 0.08 for score in NOISE]]
    alone, among_many = (
        judge_rollouts(of_tasks(base + others), of_tasks(head + others)).tasks["0"]
        for others in ([], [[1]] * 999)
    )
    assert (alone.verdict, among_many.verdict) == ("better", "undecided")
    assert "among 1000 tasks that may be chance" in among_many.note


def test_failures_among_many_pairs():
    assert (failure_test(2000, 2010, 100_000), failure_test(2000, 2300, 100_000)) == ("undecided", "worse")


def test_a_loss_on_one_task_is_not_hidden_by_the_mean(tmp_path):
    episodes = [episode(n, score, "ab"[n // 40]) for n, score in enumerate(NOISE * 2)]
    old = write_folder(tmp_path / "old", episodes, policy="careful.py:play")
    new = by_task(tmp_path / "new", a=[score + 0.5 for score in NOISE], b=[score - 0.1 for score in NOISE])
    found = command("inspect", new, "--against", old, "--json").json
    assert [found["verdict"], *(one["against"]["verdict"] for one in found["tasks"])] == [
        "better",
        "better",
        "worse",
    ]
    assert found["low"] < found["change"] == pytest.approx(0.2 * 40 / sum(NOISE))
    done = command("inspect", new, "--against", old)
    assert (done.code, done.out.endswith("It is worse on b.\n")) == (1, True)
    assert command("inspect", new, "--against", new, "--strict").code == 0


def test_a_rise_in_the_score_of_random_play_is_not_better(tmp_path):
    old, new = by_task(tmp_path / "old", a=NOISE), by_task(tmp_path / "new", a=[2 * one for one in NOISE])
    done = command("inspect", new, "--against", old)
    assert (done.code, "random play scores more" in done.out) == (1, True)


@pytest.mark.parametrize(
    ("end", "crashes", "code"), [("env_error", 2, 1), ("env_error", 20, 1), ("lost", 20, 0)]
)
def test_a_crash_counts_although_a_retry_scored_its_episode(tmp_path, end, crashes, code):
    old = by_task(tmp_path / "old", a=NOISE)
    new = write_folder(tmp_path / "new", [episode(n, score, attempts=2) for n, score in enumerate(NOISE)])
    append_faults(new, [FailedAttempt(end, "boom", n, 1) for n in range(crashes)])
    assert command("inspect", new, "--against", old).code == code


def test_noise_passes_unless_strict_and_same_says_what_it_could_have_missed(tmp_path):
    old, new = by_task(tmp_path / "old", a=NOISE), by_task(tmp_path / "new", a=NOISE[::-1])
    assert [command("inspect", new, "--against", old, *flags).code for flags in ([], ["--strict"])] == [0, 1]
    assert (
        "under 1%, or a loss in fewer than 9.3% of the episodes"
        in command("inspect", old, "--against", old).out
    )


def test_what_is_missing_earns_no_verdict(tmp_path):
    both, easy = by_task(tmp_path / "both", a=NOISE, b=NOISE), by_task(tmp_path / "easy", a=NOISE)
    done = command("inspect", easy, "--against", both)
    assert (done.code, "does not play 1 of its tasks" in done.out) == (1, True)
    assert command("inspect", both, "--against", easy).code == 0
    holed = write_folder(tmp_path / "holed", [episode(n, score) for n, score in enumerate(NOISE) if n != 5])
    assert command("inspect", holed, "--against", easy, "--json").json["verdict"] == "undecided"
    assert "no task in common" in command("inspect", easy, "--against", by_task(tmp_path / "c", c=[1])).error


def test_episodes_pair_by_seed_first_and_then_by_task(tmp_path):
    old = write_folder(tmp_path / "old", [episode(n, NOISE[n]) for n in range(20)])
    new = write_folder(tmp_path / "new", [episode(n, NOISE[n + 1], seed=n + 1) for n in range(19)])
    assert command("inspect", new, "--against", old, "--json").json["verdict"] == "same"
    far = write_folder(tmp_path / "far", [episode(n, 9, seed=n + 99) for n in range(20)])
    assert "In 20 of the pairs the seeds differ" in command("inspect", far, "--against", old).out


def test_harbor_runs_are_compared(tmp_path):
    old, new = harbor_folder(tmp_path / "old", a=[1] * 8), harbor_folder(tmp_path / "new", a=[0] * 7 + [1])
    assert command("inspect", new, "--against", old, "--json").json["verdict"] == "worse"
