"""One real run on Tune, of experiments that must pass, fail and be skipped."""

import json
import os
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest

from rollmark.driver import run_rollout
from rollmark.errors import RollmarkError, UsageError
from rollmark.learning.config.sizing import Capacity, cluster_capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.trials.trial import open_trial
from rollmark.metrics import read_metrics
from tests.learning.support import changed, own

pytestmark = pytest.mark.integration

ONE_ITERATION = {"training_iteration": 1}
ON_ONE_CPU = {"num_learners": 0, "num_cpus_for_main_process": 1, "minibatch_size": 256}
ON_ONE_CPU |= {"num_env_runners": 0, "num_envs_per_env_runner": 16}


def cartpole(name, **fields):
    return changed(own("learning_tests", "ppo-cartpole"), name, **{"seeds": 1, "placement": None, **fields})


@pytest.fixture(scope="module")
def trained(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    lstm = own("multi_gpu_with_lstm_learning_tests", "ppo-lstm", smoke=True)
    experiments = [
        changed(lstm, "memoryless", seeds=1, config=ON_ONE_CPU | {"model": {"fcnet_hiddens": [64, 64]}}),
        cartpole("healthy", seeds=3, config={"observation_filter": "MeanStdFilter"}),
        cartpole("frozen", config={"lr": 0, "num_epochs": 1}, stop={"timesteps_total": 20000}),
        cartpole("unreported", pass_criteria={"learners/default_policy/entropi": 0}, stop=ONE_ITERATION),
        cartpole("raising", env="gym:tests.learning.odd_envs:Raising-v0", stop=ONE_ITERATION),
        cartpole("on-gpus", config={"num_gpus_per_learner": 64}),
    ]
    with patch.dict(os.environ, TEST_OUTPUT_JSON=str(folder / "result.json")):
        results = {one.name: one for one in run_experiments(experiments, checkpoints=folder)}
    result = json.loads((folder / "result.json").read_bytes())
    return SimpleNamespace(folder=folder, results=results, result=result, metrics=read_metrics(result))


def test_the_same_config_passes_and_with_a_learning_rate_of_zero_fails(trained):
    assert trained.result["passed"] == ["healthy"]
    assert trained.metrics["healthy/steps_to_pass"].value < 20000
    assert trained.metrics["frozen/episode_return_mean_margin"].value < -100
    assert "short of 150" in trained.result["failures"]["frozen"]


@pytest.mark.parametrize("memory", ["lstm", "attention"])
def test_a_policy_without_memory_never_nears_the_threshold(trained, memory):
    smoke = own(f"multi_gpu_with_{memory}_learning_tests", f"ppo-{memory}", smoke=True).fields
    judged = trained.results["memoryless"]
    steps, returns = zip(*judged.trials[0].curve, strict=True)
    assert judged.status == "failed"
    assert steps[-1] >= smoke.stop["timesteps_total"]
    assert 35 < max(returns) < 0.75 * smoke.pass_criteria["episode_return_mean"]


def test_a_measure_that_never_comes_fails(trained):
    assert "did you mean 'learners/default_policy/entropy'" in trained.result["failures"]["unreported"]


def test_an_env_that_only_raises_earns_no_return(trained):
    assert "the pole is missing" in trained.result["failures"]["raising"]
    assert "raising/episode_return_mean" not in trained.metrics


def test_a_skip_is_no_pass(trained, tmp_path):
    assert trained.result["rollmark"]["skipped_parts"]["on-gpus"].startswith("needs 64 GPUs")
    with patch.dict(os.environ, TEST_OUTPUT_JSON=str(tmp_path / "result.json")):
        conclude([trained.results["on-gpus"]])
    assert json.loads((tmp_path / "result.json").read_bytes())["rollmark"]["skipped"]
    with pytest.raises(RollmarkError, match="4 of 6 experiments did not pass"):
        conclude(list(trained.results.values()))


def test_the_curve_is_stored_with_its_threshold(trained):
    curve = next(curve for curve in trained.result["rollmark"]["curves"] if curve["name"] == "healthy")
    assert len(curve["lines"]) == 3
    assert all(line["y"][0] < 50 < curve["threshold"] <= line["y"][-1] for line in curve["lines"])


def test_a_checkpoint_plays_as_it_was_trained(trained, tmp_path):
    policy = trained.folder / "healthy"
    assert run_rollout("gym:CartPole-v1", policy=policy, episodes=4, out=tmp_path, actors=1).score_mean > 120


def test_a_folder_that_is_no_checkpoint_is_kept(cluster, tmp_path):
    (tmp_path / "mine").mkdir()
    with pytest.raises(UsageError, match="will not be replaced"):
        run_experiments([cartpole("mine")], checkpoints=tmp_path)


def test_a_cluster_that_may_grow_counts_at_its_largest(cluster):
    assert cluster_capacity().cpus == cluster_capacity().node_cpus >= 2
    with patch.dict(os.environ, ROLLMARK_MAX_CPUS="4000.0", ROLLMARK_MAX_GPUS="99"):
        assert cluster_capacity() == Capacity(4000, 99)


def test_a_lost_session_truncates_its_episode_alone(cluster, tmp_path):
    """The env allows one session a server, so a killed server takes only that one."""
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "app.py").write_text(ONE_SESSION_APP)
    config = {"num_envs_per_env_runner": 2, "train_batch_size": 64, "minibatch_size": 32, "num_epochs": 1}
    experiment = cartpole("lossy", env=str(tmp_path), placement="server", config=config)
    [resolved] = resolve_experiments([experiment], Capacity(2, 0)).runnable

    def servers():
        children = psutil.Process().children()
        return {
            child for child in children if child.status() != "zombie" and str(tmp_path) in child.cmdline()
        }

    with open_trial(resolved, seed=0) as trial:
        trial.iterate()
        victim, other = servers()
        victim.kill()
        trial.iterate()
        assert other in servers()
    assert trial.measures.unscored == {"lost": 1}
    assert trial.measures.latest["episode_return_mean"] == 10


ONE_SESSION_APP = """
from typing import Literal

from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

class Wait(Action):
    how: Literal["quietly", "loudly"]

class Clock(Observation):
    time: int

class TenSteps(Environment):
    state = State()

    def reset(self, **_):
        self.time = 0
        return Clock(time=0)

    def step(self, action, **_):
        self.time += 1
        return Clock(time=self.time, reward=1.0, done=self.time == 10)

app = create_fastapi_app(TenSteps, Wait, Clock)
"""
