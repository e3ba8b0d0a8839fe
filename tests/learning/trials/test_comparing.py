"""Experiments as `rollmark compare` runs them."""

import json
import math
import os
import re
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import yaml

from rollmark.errors import RollmarkError
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.measures import RETURN
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.results import TrialResult
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.trials import comparing
from rollmark.metrics import read_metrics
from tests.comparison.support import suite
from tests.learning.support import written
from tests.support import commit, rollmark

PPO = {
    "env": "gym:CartPole-v1",
    "run": "PPO",
    "pass_criteria": {"episode_return_mean": 150},
    "stop": {"timesteps_total": 3072},
    "config": {
        "num_env_runners": 0,
        "num_envs_per_env_runner": 16,
        "train_batch_size": 512,
        "minibatch_size": 256,
        "num_epochs": 6,
        "lr": 0.003,
        "model": {"fcnet_hiddens": [64, 64], "vf_share_layers": False},
    },
}
DQN = PPO | {
    "run": "DQN",
    "stop": {"timesteps_total": 1000},
    "config": {
        "num_envs_per_env_runner": 4,
        "rollout_fragment_length": 8,
        "num_steps_sampled_before_learning_starts": 64,
        "model": {"fcnet_hiddens": [16]},
    },
}
LEARNING = "return_over_3072_steps"


def ppo(config=None, **fields):
    return PPO | fields | {"config": PPO["config"] | (config or {})}


def run_as_pair(folder, pair, experiments):
    with patch.dict(os.environ, TEST_OUTPUT_JSON=str(folder / f"{pair}.json"), ROLLMARK_PAIR=str(pair)):
        results = {one.name: one for one in run_experiments(written(folder, experiments))}
    result = json.loads((folder / f"{pair}.json").read_bytes())
    metrics = read_metrics(result)

    def judged(name):
        return {
            key.removeprefix(f"{name}/"): metric.value
            for key, metric in metrics.items()
            if metric.direction and key.startswith(f"{name}/")
        }

    return SimpleNamespace(results=results, metrics=metrics, judged=judged, own=result["rollmark"])


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    one_iteration = {"training_iteration": 1}
    experiments = {
        "base": ppo(),
        "hasty": ppo(
            {"seed": 77, "metrics_num_episodes_for_smoothing": 2},
            pass_criteria={"episode_return_mean": 1},
            stop={"timesteps_total": 3072, "time_total_s": 0.001, "episode_return_mean": 1},
        ),
        "dqn": DQN,
        "dqn-again": DQN,
        "frozen": ppo({"lr": 0, "num_epochs": 1}),
        "short": ppo(stop={"training_iteration": 2}, pass_criteria={"episode_len_mean": 400}),
        "timed": ppo(stop={"time_total_s": 0.001}),
        "speed": ppo(stop={"time_total_s": 0.001}, pass_criteria={}),
        "unreported": ppo(stop=one_iteration, pass_criteria={"learners/nothing": 0}),
        "raising": ppo(stop=one_iteration, env="gym:tests.learning.odd_envs:Raising-v0"),
    }
    return run_as_pair(tmp_path_factory.mktemp("pair"), 5, experiments)


@pytest.mark.slow
def test_one_seed_is_trained_and_it_is_the_pairs(run):
    assert {tuple(trial.seed for trial in one.trials) for one in run.results.values()} == {(5,)}


@pytest.mark.slow
def test_only_learning_and_one_speed_are_judged(run):
    assert run.judged("base").keys() == {LEARNING, "env_steps_per_s"}
    assert "hasty/steps_to_pass" not in run.metrics


@pytest.mark.slow
def test_no_threshold_clock_or_smoothing_moves_the_number_by_a_bit(run):
    assert run.judged("hasty")[LEARNING] == run.judged("base")[LEARNING]


@pytest.mark.slow
def test_a_replay_buffer_draws_the_same_steps_again(run):
    first, again = (run.results[name].trials[0].measures for name in ("dqn", "dqn-again"))
    assert first["learners/default_policy/total_loss"] == again["learners/default_policy/total_loss"]


@pytest.mark.slow
def test_what_does_not_learn_stays_at_the_floor(run):
    floor = run.own["floors"][f"base/{LEARNING}"]
    assert 18 < floor < 27
    assert run.judged("frozen")[LEARNING] == pytest.approx(floor, abs=4)
    assert run.judged("base")[LEARNING] > floor + 6
    assert any("from 100 episodes of random play" in note for note in run.own["notes"])


@pytest.mark.slow
def test_another_budget_is_another_metric_and_every_criterion_is_judged(run):
    assert run.judged("short").keys() >= {"return_over_1024_steps", "episode_len_mean_at_1024_steps"}


@pytest.mark.slow
def test_a_missed_threshold_fails_nothing_but_an_error_does(run):
    assert [run.results[name].status for name in ("frozen", "hasty")] == ["measured", "passed"]
    with pytest.raises(RollmarkError, match=r"2 of 10 experiments did not pass: unreported, raising$"):
        conclude(list(run.results.values()))
    assert not run.judged("raising")


@pytest.mark.slow
def test_learning_against_the_clock_is_not_compared_and_leaves_the_test_undecided(run):
    assert {*run.judged("timed"), *run.judged("speed")} <= {"env_steps_per_s"}
    [part] = run.own["skipped_parts"]
    assert part.startswith("the learning of timed") and "add stop.timesteps_total" in part
    assert any(note.startswith("speed: its learning is not compared") for note in run.own["notes"])


def side_of(folder, monkeypatch, returns):
    """The result of a trial that gave these returns, on an env where random play only meets errors."""
    experiments = written(folder, {"a": ppo(env="gym:tests.learning.odd_envs:Raising-v0")})
    trial = TrialResult(0, {RETURN: 30}, returns={RETURN: returns})
    monkeypatch.setattr(comparing, "run_trials", lambda *_: [trial])
    runnable = resolve_experiments(experiments, Capacity(2, 0)).runnable
    return comparing.run_pair(experiments, runnable, 0, False)["a"]


def test_a_nan_that_the_window_has_forgotten_still_fails(tmp_path, monkeypatch):
    assert side_of(tmp_path, monkeypatch, [(1536, math.nan), (3072, 30)]).status == "failed"


def test_a_floor_that_random_play_cannot_give_is_named_as_a_stand_in(tmp_path, monkeypatch):
    compared = side_of(tmp_path, monkeypatch, [(1536, 10), (3072, 30)]).compared
    assert compared.floors == {LEARNING: 10}
    assert "is 20; its floor is 10, its first return: random play" in compared.notes[-1]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_learning_rate_that_is_far_too_small_is_worse(tmp_path):
    def experiments(lr):
        return yaml.safe_dump({"ppo": ppo({"lr": lr})})

    tests = suite("learning", script="rollmark learn experiments.yaml")
    files = {".gitignore": ".rollmark/\n", "release_tests.yaml": tests}
    commit(tmp_path, files | {"experiments.yaml": experiments(0.003)})
    (tmp_path / "experiments.yaml").write_text(experiments(0.000003))
    done = rollmark("compare", "--base", "main", "--max-pairs", 8, cwd=tmp_path, timeout=1100)
    print(done.stdout)
    row = re.search(rf"learning +ppo/{LEARNING} +worse +(-[\d.]+)%", done.stdout)
    assert row and float(row[1]) < -70 and done.returncode == 1, done.stdout + done.stderr
    assert "(the test)" not in done.stdout  # no run failed, though none reached the threshold
