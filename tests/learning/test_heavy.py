"""What takes too long for CI: every heavy experiment, offline learning, lost trials and two learners."""

import psutil
import pytest
from ray.rllib.algorithms.cql.torch.cql_torch_learner import CQLTorchLearner

from rollmark.driver import run_rollout
from rollmark.learning.checkpoint_policy import pack_checkpoint, unpack_checkpoint
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.run import run_experiments
from rollmark.learning.trials.trial import open_trial
from tests.learning.support import SUITE_FOLDERS, changed, own, written

pytestmark = [pytest.mark.slow, pytest.mark.integration]

HEAVY = [(folder, experiment.name) for folder in SUITE_FOLDERS for experiment in own(folder)]
IN_THIS_PROCESS = {
    "num_learners": 0,
    "num_gpus_per_learner": 0,
    "num_aggregator_actors_per_learner": 0,
    "num_env_runners": 0,
    "num_envs_per_env_runner": 2,
    "train_batch_size": 64,
    "min_time_s_per_iteration": 0,
    "min_sample_timesteps_per_iteration": 0,
    "min_train_timesteps_per_iteration": 64,
}


def briefly(experiment, **config):
    """Its env, model and algorithm as written; batches and warm-up cut to what two CPUs do in a moment."""
    if experiment.fields.run == "PPO":
        config |= {"minibatch_size": 32, "num_epochs": 1}
    if experiment.fields.run in ("DQN", "SAC"):
        config["num_steps_sampled_before_learning_starts"] = 16
    small = changed(experiment, config=IN_THIS_PROCESS | config, stop={"training_iteration": 1})
    [resolved] = resolve_experiments([small], Capacity(2, 0)).runnable
    return resolved


def train(resolved):
    with open_trial(resolved, seed=0) as trial:
        return trial.finish()


def steps_trained(trial):
    return trial.measures["learners/__all_modules__/num_module_steps_trained_lifetime"]


@pytest.mark.parametrize(("folder", "name"), HEAVY)
def test_a_heavy_experiment_builds_and_trains(cluster, folder, name):
    assert steps_trained(train(briefly(own(folder, name)))) >= 64


def test_the_offline_experiments_train_on_rollouts_of_sac(cluster, tmp_path):
    with open_trial(briefly(own("learning_tests", "sac-halfcheetah")), seed=0) as teacher:
        teacher.finish()
        unpack_checkpoint(pack_checkpoint(teacher.algorithm), tmp_path / "sac")
    run_rollout("gym:HalfCheetah-v5", policy=tmp_path / "sac", episodes=1, out=tmp_path / "rollouts")
    bc, cql = own("learning_tests/offline")
    for experiment in (bc, cql, changed(bc, run="MARWIL"), changed(bc, run="IQL")):
        config = {
            "input": str(tmp_path / "rollouts"),
            "dataset_num_iters_per_learner": 2,
            "evaluation_duration": 1,
        }
        trial = train(briefly(experiment, **config))
        assert steps_trained(trial) >= 64
        assert "evaluation/episode_return_mean" in trial.measures


def test_cql_stops_cloning_after_bc_iters_however_they_fall_into_iterations(cluster, tmp_path, monkeypatch):
    run_rollout("gym:Pendulum-v1", episodes=1, out=tmp_path / "rollouts")
    cloning, loss = [], CQLTorchLearner.compute_loss_for_module

    def watched(learner, *, config, **arguments):
        total = loss(learner, config=config, **arguments)
        cloning.append(learner.metrics.peek(("__all_modules__", "training_iteration")) < config.bc_iters)
        return total

    monkeypatch.setattr(CQLTorchLearner, "compute_loss_for_module", watched)
    cql = changed(own("learning_tests/offline", "cql-halfcheetah"), env="gym:Pendulum-v1")
    config = {"input": str(tmp_path / "rollouts"), "dataset_num_iters_per_learner": 2, "bc_iters": 4}
    with open_trial(briefly(cql, evaluation_duration=1, **config), seed=0) as trial:
        for _ in range(3):
            trial.iterate()
    assert cloning == [True] * 3 + [False] * 3


def test_cql_does_not_pass_while_it_only_clones(cluster, tmp_path):
    run_rollout("gym:Pendulum-v1", episodes=1, out=tmp_path / "rollouts")
    config = {"input": "rollouts", "dataset_num_iters_per_learner": 2, "train_batch_size": 32}
    config |= {"evaluation_interval": 1, "evaluation_duration": 1}
    cql = {"env": "gym:Pendulum-v1", "run": "CQL", "seeds": 1, "stop": {"training_iteration": 4}}
    cql["pass_criteria"] = {"evaluation/episode_return_mean": -10_000}
    both = {f"bc-{n}": {**cql, "config": {**config, "bc_iters": n}} for n in (4, 20_000)}
    brief, long = run_experiments(written(tmp_path, both))
    assert (brief.status, brief.median("timesteps_total") > 4 * 32) == ("passed", True)
    assert (long.status, "only cloned its input" in long.reasons[0]) == ("failed", True)


def test_bc_learns_from_recorded_rollouts(cluster, tmp_path):
    def balance(seen):
        _, _, angle, spin = seen["observation"]
        return {"action": int(angle + 0.5 * spin > 0)}

    run_rollout("gym:CartPole-v1", policy=balance, episodes=8, out=tmp_path / "rollouts", actors=1)
    cloning = {
        "env": "gym:CartPole-v1",
        "run": "BC",
        "seeds": 1,
        "pass_criteria": {"evaluation/episode_return_mean": 300},
        "stop": {"training_iteration": 5},
        "config": {
            "input": "rollouts",
            "lr": 0.003,
            "train_batch_size": 256,
            "evaluation_interval": 1,
            "evaluation_duration": 3,
            "evaluation_config": {"explore": False},
        },
    }
    [result] = run_experiments(written(tmp_path, {"bc": cloning}))
    assert result.status == "passed", result.reasons


def test_a_trial_that_dies_is_tried_once_more(cluster, tmp_path):
    def crashing(times):
        (tally := tmp_path / str(times)).mkdir()
        config = {"env_config": {"tally": str(tally), "times": times}, "num_envs_per_env_runner": 1}
        fields = {"seeds": 1, "placement": None, "stop": {"training_iteration": 1}, "pass_criteria": {}}
        env = "gym:tests.learning.odd_envs:Crashing-v0"
        return changed(
            own("learning_tests", "ppo-cartpole"), f"dies-{times}", env=env, config=config, **fields
        )

    once, always = run_experiments([crashing(1), crashing(9)])
    assert (once.status, always.status) == ("measured", "failed")
    assert "died twice" in always.reasons[0]


def test_two_learners_hold_the_same_weights_and_listen_only_on_loopback(cluster):
    def inspect(learner):
        listening = [one.laddr.ip for one in psutil.Process().net_connections() if one.status == "LISTEN"]
        return sum(
            weights.sum().item() for weights in learner.module["default_policy"].parameters()
        ), listening

    resolved = briefly(own("multi_gpu_with_attention_learning_tests", "ppo-attention"), num_learners=2)
    with open_trial(resolved, seed=0) as trial:
        algorithm = trial.algorithm
        before = [answer.get() for answer in algorithm.learner_group.foreach_learner(inspect)]
        algorithm.train()
        first, second = (answer.get() for answer in algorithm.learner_group.foreach_learner(inspect))
    assert first[0] == second[0] != before[0][0]
    assert {address.removeprefix("::ffff:") for address in first[1] + second[1]} == {"127.0.0.1"}
