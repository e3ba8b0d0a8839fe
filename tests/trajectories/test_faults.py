"""A folder keeps the attempts that a retry replaced, and knows a score that never came."""

import json
import math
from dataclasses import replace

import pytest

from rollmark.errors import RollmarkError
from rollmark.rollout.output import describe, require_scores
from rollmark.trajectories.batch import compact, pack
from rollmark.trajectories.faults import FailedAttempt
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.reader import Rollout
from rollmark.trajectories.sample import sample_of
from rollmark.trajectories.writer import TrajectoryWriter
from tests.trajectories.folders import by_task, command, episode


def crashed(number, attempt=1, end="env_error"):
    return episode(number, end, attempts=attempt, final_observation='{"last": 1}', failed_action='"jump"')


def write(out, episodes, failed):
    with claim_folder(out, {}, resume=True), TrajectoryWriter(out) as writer:
        writer.write_faults([FailedAttempt.of(one) for one in failed])
        writer.write(pack(episodes))
        return writer.summary()


def test_a_crash_that_a_retry_got_past_is_counted_shown_and_kept(tmp_path):
    always = [crashed(2, attempt) for attempt in (1, 2, 3)]
    episodes = [episode(0, 1), episode(1, 1, attempts=2), always[-1], episode(3, 1, attempts=2)]
    summary = write(tmp_path, episodes, [crashed(1), *always, crashed(3, end="lost")])

    assert (summary.faults, summary.recovered) == ({"env_error": 4, "lost": 1}, 1)
    assert "4 earlier attempts ended in a fault\n         3 env_error, such as" in describe(summary)
    require_scores(summary, 0.5)
    with pytest.raises(RollmarkError, match=r"2 of 4 episodes \(50%\) crashed the env") as refusal:
        require_scores(summary, 0.25)
    assert refusal.value.exit_code == 1
    assert "3 earlier attempts ended as env_error, first in episode 1" in command("inspect", tmp_path).out
    shown = command("inspect", tmp_path, "--episode", 1).out
    assert 'step 1: {"move": 1}\n  step 2: "jump"\n  → the cause of 1' in shown
    assert 'step 2: "jump"\n  → env_error: the cause' in command("inspect", tmp_path, "--episode", 2).out
    sampled = {one["episode"]: one for one in sample_of(Rollout(tmp_path))["episodes"]}
    assert [(one["failed_action"], len(one["actions"])) for one in sampled[1]["retried"]] == [('"jump"', 2)]


def test_a_resume_keeps_the_faults_whose_episodes_it_plays_again(tmp_path):
    write(tmp_path, [crashed(0)], [crashed(0)])
    with (tmp_path / "faults.jsonl").open("a") as file:
        file.write('{"end": "cut off by a k')
    assert not Rollout(tmp_path).damage
    summary = write(tmp_path, [episode(0, 1)], [crashed(0, end="lost")])
    assert (summary.ends, summary.faults) == ({"done": 1}, {"env_error": 1, "lost": 1})
    assert [one.end for one in Rollout(tmp_path).retried[0]] == ["env_error", "lost"]


def test_a_large_episodes_actions_are_all_kept():
    compact(large := crashed(0))
    large.actions.append("3")
    assert list(map(json.loads, FailedAttempt.of(large).actions)) == [{"move": 0}, {"move": 1}, 3]


def test_a_score_that_never_came_is_no_zero(tmp_path):
    nulls = [replace(episode(number, 0), score_found=False) for number in range(8)]
    summary = write(out := tmp_path / "nulls", nulls, [])
    assert (summary.scored, summary.score_mean) == (0, None)
    with pytest.raises(RollmarkError, match="never came as a number"):
        require_scores(summary, 0.99)
    require_scores(summary, 1)
    assert write(out, [], []).score_missing
    assert command("inspect", out, "--json").json["score_mean"] is None
    assert command("inspect", out, "--against", by_task(tmp_path / "costs", a=[-5] * 8), "--strict").code == 1

    assert write(out, [episode(8, 0)], []).score_mean == 0
    assert command("inspect", out, "--json").json["scored"] == 9


def test_a_sum_that_rounding_keeps_from_one_passes(tmp_path):
    scores = [math.nextafter(1, 0), math.nextafter(1, 2), 0, 0]
    assert command("inspect", by_task(tmp_path, a=scores), "--json").json["pass_at_k"]["1"] == 0.5
