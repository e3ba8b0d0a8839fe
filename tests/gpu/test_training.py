"""`make test-gpu`. Without a GPU these fail, since a skip could be taken for a pass."""

import pytest
import torch

from rollmark.learning.config.resolve import resolve_experiments
from rollmark.learning.config.sizing import cluster_capacity
from rollmark.learning.run import run_experiments
from rollmark.learning.training.trial import open_trial
from tests.learning.support import changed, own
from tests.support import rollmark_json

pytestmark = [pytest.mark.gpu, pytest.mark.integration]

MODULES = {
    "ppo-cartpole": "multi_gpu_learning_tests",
    "ppo-lstm": "multi_gpu_with_lstm_learning_tests",
    "ppo-attention": "multi_gpu_with_attention_learning_tests",
}


@pytest.fixture(scope="module", autouse=True)
def a_gpu():
    assert torch.cuda.is_available(), f"these tests need a GPU, and torch {torch.__version__} finds none"


def on_gpus(name, learners):
    config = {"num_learners": learners, "num_gpus_per_learner": 1}
    return changed(own(MODULES[name], name, smoke=True), config=config)


@pytest.mark.parametrize("name", MODULES)
def test_the_learners_weights_are_on_the_device(cluster, name):
    [resolved] = resolve_experiments([on_gpus(name, learners=1)], cluster_capacity()).runnable
    with open_trial(resolved, seed=0) as trial:
        trial.iterate()
        [devices] = trial.algorithm.learner_group.foreach_learner(
            lambda learner: {one.device.type for one in learner.module["default_policy"].parameters()}
        )
    assert devices.get() == {"cuda"}


@pytest.mark.parametrize("name", MODULES)
def test_it_learns_on_a_gpu_and_its_checkpoint_plays_without_one(cluster, tmp_path, name):
    experiment = on_gpus(name, learners=0)
    [result] = run_experiments([experiment], smoke=True, checkpoints=tmp_path)
    assert (result.status, result.on_cpus) == ("passed", None), result.reasons
    # With a cluster of its own, in which no process sees a GPU.
    alone = {"CUDA_VISIBLE_DEVICES": "", "ROLLMARK_ATTACH": ""}
    command = ["rollout", experiment.fields.env, "--policy", tmp_path / name, "--episodes", 20]
    assert rollmark_json(*command, cwd=tmp_path, env=alone)["score_mean"] > 70  # random play gets 22


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="this machine has one GPU")
def test_two_learners_share_each_update(cluster):
    [result] = run_experiments([on_gpus("ppo-cartpole", learners=2)], smoke=True)
    assert result.status == "passed", result.reasons
