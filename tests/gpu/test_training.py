"""Every algorithm and module of the release suite, with its learner on a GPU."""

import os
import subprocess
import sys

import pytest
import torch

from rollmark import run_rollout
from rollmark.learning.config.sizing import cluster_capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.run import run_experiments
from rollmark.learning.trials.trial import open_trial
from tests.learning.support import MINIMAL, changed, own, written
from tests.learning.training.test_masking import ATTENTION, COMMON, CONFIGS, DOORS, LSTM, SMALL
from tests.support import REPOSITORY, rollmark_json

pytestmark = [pytest.mark.gpu, pytest.mark.integration]

FOLDERS = {
    "ppo-cartpole": "multi_gpu_learning_tests",
    "ppo-lstm": "multi_gpu_with_lstm_learning_tests",
    "ppo-attention": "multi_gpu_with_attention_learning_tests",
}
FULL_SIZE = {one.name: one for folder in FOLDERS.values() for one in own(folder)}
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "ROLLMARK_ATTACH": ""}
PLAY = "import sys; from pathlib import Path; from tests.learning.training.test_masking import DOORS, play; "
PLAY += "play(Path(sys.argv[1]), DOORS)"


def on_gpus(experiment, learners):
    return changed(experiment, config={"num_learners": learners, "num_gpus_per_learner": 1}, seeds=1)


def smoke(name):
    return own(FOLDERS[name], name, smoke=True)


def train_once(experiment, checkpoint):
    """Returns what was measured, having seen that the learner's weights are on the device."""
    [resolved] = resolve_experiments([experiment], cluster_capacity()).runnable
    with open_trial(resolved, seed=0) as trial:
        for _ in range(3):
            trial.iterate()
        [devices] = trial.algorithm.learner_group.foreach_learner(
            lambda learner: {one.device.type for one in learner.module["default_policy"].parameters()}
        )
        trial.algorithm.save_to_path(checkpoint)
    assert devices.get() == {"cuda"}
    return trial.measures


def on_doors(folder, run, **config):
    config = {**COMMON, **CONFIGS.get(run, {}), "model": SMALL, "num_gpus_per_learner": 1, **config}
    return written(folder, {"doors": {**MINIMAL, "env": DOORS, "run": run, "config": config}})[0]


def play_doors_without_a_gpu(checkpoint):
    command = [sys.executable, "-c", PLAY, checkpoint]
    done = subprocess.run(command, cwd=REPOSITORY, env=os.environ | NO_GPU, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("name", FOLDERS)
def test_a_remote_learners_weights_are_on_the_device(cluster, tmp_path, name):
    train_once(on_gpus(smoke(name), learners=1), tmp_path)


@pytest.mark.parametrize("name", FOLDERS)
def test_it_learns_on_a_gpu_and_its_checkpoint_plays_without_one(cluster, tmp_path, name):
    experiment = on_gpus(smoke(name), learners=0)
    [result] = run_experiments([experiment], smoke=True, checkpoints=tmp_path)
    assert (result.status, result.on_cpus) == ("passed", None), result.reasons
    command = ["rollout", experiment.fields.env, "--policy", tmp_path / name, "--episodes", 20]
    assert rollmark_json(*command, cwd=tmp_path, env=NO_GPU)["score_mean"] > 70  # random play gets 22


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_full_size_experiment_reaches_its_threshold_on_one_gpu(cluster, name):
    [result] = run_experiments([on_gpus(FULL_SIZE[name], learners=1)])
    assert (result.status, result.on_cpus) == ("passed", None), result.reasons


@pytest.mark.parametrize(
    ("run", "model"),
    [*((run, SMALL) for run in CONFIGS), ("PPO", LSTM), ("PPO", ATTENTION)],
    ids=[*CONFIGS, "lstm", "attention"],
)
def test_a_masked_module_keeps_to_legal_actions(cluster, tmp_path, run, model):
    measures = train_once(on_doors(tmp_path, run, model=model), tmp_path / "policy")
    assert (measures.unscored, measures.latest["episode_return_mean"]) == ({}, 5)
    play_doors_without_a_gpu(tmp_path / "policy")


def test_env_runners_infer_on_a_gpu_and_their_checkpoint_plays_without_one(cluster, tmp_path):
    shared = {"num_gpus_per_learner": 0.25, "num_env_runners": 1, "num_gpus_per_env_runner": 0.25}
    measures = train_once(on_doors(tmp_path, "PPO", model=LSTM, **shared), tmp_path / "policy")
    assert (measures.unscored, measures.latest["episode_return_mean"]) == ({}, 5)
    play_doors_without_a_gpu(tmp_path / "policy")


@pytest.mark.parametrize("name", ["ppo-pong", "impala-pong"])
def test_a_convolutional_module_trains_on_the_device(cluster, tmp_path, name):
    small = {"train_batch_size": 512, "num_env_runners": 2, "min_time_s_per_iteration": 1}
    measures = train_once(changed(own("learning_tests", name), config=small), tmp_path)
    assert measures.latest["timesteps_total"] > 0


@pytest.mark.parametrize("run", ["BC", "MARWIL", "CQL", "IQL"])
def test_an_offline_learner_trains_on_the_device(cluster, tmp_path, run):
    run_rollout("gym:Pendulum-v1", episodes=2, out=tmp_path / "rollouts", actors=1)
    experiment = own("learning_tests/offline", "cql-halfcheetah" if run == "CQL" else "bc-halfcheetah")
    config = {"input": str(tmp_path / "rollouts"), "train_batch_size": 64, "dataset_num_iters_per_learner": 2}
    experiment = changed(experiment, env="gym:Pendulum-v1", run=run, config=config)
    assert train_once(experiment, tmp_path / "policy").latest["evaluation/episode_return_mean"] < 0


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="this machine has one GPU")
def test_two_learners_share_each_update(cluster):
    [result] = run_experiments([on_gpus(smoke("ppo-cartpole"), learners=2)], smoke=True)
    assert result.status == "passed", result.reasons
