from dataclasses import replace
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.trajectories.overview import overview, pass_at_k
from rollmark.trajectories.reader import Rollout
from tests.trajectories.folders import by_task, command, episode, write_folder


def test_a_tasks_numbers_leave_out_its_faults(tmp_path):
    by_task(tmp_path, varied=[0.2, 0.4, "timeout", 0.9], flat=[0.3, 0.1 + 0.2], once=[1], broken=["lost"])
    varied, flat, once, broken = overview(Rollout(tmp_path))["tasks"]
    assert (varied["episodes"], varied["scored"], varied["ends"]) == (4, 3, {"done": 3, "timeout": 1})
    shown = [varied[key] for key in ("score_mean", "score_std", "low", "high")]
    assert shown == pytest.approx([0.5, 0.3606, -0.3957, 1.3957], abs=1e-4)
    assert [one["no_signal"] for one in (varied, flat, once, broken)] == [False, True, False, False]
    assert (once["low"], broken["score_mean"]) == (None, None)
    printed = command("inspect", tmp_path).out
    for sentence in (
        "scores the same: flat (always 0.3).",
        "leave out 2 episodes",
        "timeout is episode 2: the",
    ):
        assert sentence in printed


def test_a_few_passes_are_not_certain(tmp_path):
    [task] = overview(Rollout(by_task(tmp_path, a=[1] * 4)))["tasks"]
    assert (task["low"], task["high"]) == pytest.approx((0.5101, 1), abs=1e-4)


@given(st.lists(st.sampled_from([0, 0.5, 1]), min_size=3, max_size=7), st.integers(1, 3))
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass(scores, k):
    assert pass_at_k(scores, k, 1) == pytest.approx(fmean(1 in draw for draw in combinations(scores, k)))


def test_large_scores_pass_only_by_a_given_score(tmp_path):
    by_task(tmp_path, a=[10, 200])
    assert "pass@" not in command("inspect", tmp_path).out
    assert command("inspect", tmp_path, "--pass-score", 100, "--json").json["pass_at_k"] == {"1": 0.5, "2": 1}


def test_time_is_shared_out_over_the_episodes_that_recorded_it(tmp_path):
    write_folder(tmp_path, [episode(0, 1, reset_s=0.6, step_s=0.3, policy_s=0.1), episode(1, "lost")])
    said = "reset 60%, step 30%, policy 10%, of 1.0 s an episode; not recorded for 1."
    assert said in command("inspect", tmp_path).out


def test_tasks_are_told_apart_by_their_arguments_in_any_order(tmp_path):
    tasks = [{"a": "x"}, {"b": "x"}, {"n": 1, "m": "y"}, {"m": "y", "n": 1}, {}]
    write_folder(tmp_path, [replace(episode(n, 1), task=task) for n, task in enumerate(tasks)])
    found = {one["task"]: one["episodes"] for one in overview(Rollout(tmp_path))["tasks"]}
    assert found == {'{"a": "x"}': 1, '{"b": "x"}': 1, "m=y,n=1": 2, "(default)": 1}


def test_an_episode_shows_what_changed_and_no_control_codes(tmp_path):
    write_folder(tmp_path, [episode(0, 0.5, task="\x1b[2Ja", text="\x1b[31mred\nline")])
    assert command("inspect", tmp_path, "--episode", 0).out == (
        "Episode 0: a, seed 0, score 0.5, done after 2 steps\n\n"
        "reset\n  at_step: 0\n  text: red\n      line\n\n"
        'step 0: {"move": 0}\n  → reward 0\n  at_step: 1\n\n'
        'step 1: {"move": 1}\n  → reward 0.5\n  at_step: 2\n'
    )
    assert "\x1b" not in command("inspect", tmp_path).out


def test_a_long_episode_is_printed_at_its_two_ends(tmp_path):
    printed = command("inspect", write_folder(tmp_path, [episode(0, 1, steps=1000)]), "--episode", 0).out

    assert printed.count("\nstep ") == 200 and "800 steps left out" in printed
    assert "\nstep 99:" in printed and "\nstep 900:" in printed and "\nstep 999:" in printed


def test_of_many_tasks_the_worst_are_printed(tmp_path):
    write_folder(tmp_path, [episode(number, 300 - number, task=f"task {number}") for number in range(300)])

    printed = command("inspect", tmp_path).out

    assert printed.count("\ntask ") == 100 and "\ntask 299 " in printed and "\nall " in printed
    assert "the worst 100 of 300 tasks" in printed


def test_one_episode_as_json_needs_only_its_own_files(tmp_path):
    write_folder(tmp_path, [episode(0, 1)], [episode(1, 0)])
    min((tmp_path / "steps").iterdir()).write_bytes(b"damaged")

    done = command("inspect", tmp_path, "--episode", 1, "--json")

    assert (done.code, done.json["damaged"], done.json["episode"]["score"]) == (0, [], 0)
    assert command("inspect", tmp_path, "--episode", 0, "--json").code == 1


def test_long_task_names_that_begin_alike_stay_apart(tmp_path):
    printed = command(
        "inspect", by_task(tmp_path, **{f"{'x' * 80}-{end}": [1] for end in ("one", "two")})
    ).out

    assert "x-one" in printed and "x-two" in printed and "x" * 80 not in printed
