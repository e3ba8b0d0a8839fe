import pytest

from rollmark.errors import UsageError
from rollmark.learning.config.packing import NodeResources
from rollmark.learning.config.sizing import Capacity, capacity_of, needs
from rollmark.learning.resolve import resolve_experiments, size_experiments
from tests.learning.support import MINIMAL, SUITE_FOLDERS, own, written

pytestmark = pytest.mark.integration

SMALL, LARGE = Capacity(cpus=2, gpus=0), Capacity(cpus=544, gpus=8)


def resolved(folder, cluster=SMALL, **fields):
    return resolve_experiments(written(folder, {"a": MINIMAL | fields}), cluster)


@pytest.mark.parametrize("folder", SUITE_FOLDERS)
def test_the_release_suite_runs_as_written_on_a_large_cluster_and_its_smoke_needs_no_gpu(folder):
    full = resolve_experiments(own(folder), LARGE)
    assert (full.skipped, full.notes) == ({}, [])
    assert not resolve_experiments(own(folder, smoke=True), SMALL).skipped


def test_missing_gpus_skip(tmp_path):
    resolution = resolved(tmp_path, Capacity(cpus=8, gpus=1), config={"num_gpus": 2})
    assert resolution.runnable == []
    assert resolution.skipped["a"].startswith("needs 2 GPUs; the cluster has 1")


def test_cpus_stand_in_only_for_gpus_that_are_lacking(tmp_path):
    lacking = resolved(tmp_path, Capacity(8, 1, cpu_fallback=True), config={"num_gpus": 2})
    assert (needs(lacking.runnable[0].config).gpus, lacking.runnable[0].config.num_learners) == (0, 2)
    assert lacking.on_cpus == {"a": "needs 2 GPUs; the cluster has 1"}
    enough = resolved(tmp_path, Capacity(8, 2, cpu_fallback=True), config={"num_gpus": 2})
    assert (needs(enough.runnable[0].config).gpus, enough.on_cpus) == (2, {})


def test_a_process_that_no_node_can_hold_is_not_waited_for(tmp_path):
    nodes = capacity_of([NodeResources("a", 8, 1), NodeResources("b", 8, 1)])
    assert "nodes cannot hold" in resolved(tmp_path, nodes, config={"num_gpus_per_learner": 2}).skipped["a"]


@pytest.mark.parametrize("cpus", [1, 2, 3, 7, 12, 64])
def test_a_trial_fits_the_cluster_and_keeps_its_learners_and_batch(tmp_path, cpus):
    config = {"num_workers": 23, "num_learners": 2, "train_batch_size": 4600, "evaluation_num_workers": 1}
    resolution = resolved(tmp_path, Capacity(cpus, 0), config=config)
    fitted = resolution.runnable[0].config
    assert needs(fitted).cpus <= cpus
    assert (fitted.num_learners, fitted.total_train_batch_size) == (2, 4600)
    assert fitted.num_env_runners == min(23, max(0, cpus - 3))
    assert any("scaled down" in note for note in resolution.notes) == (cpus < 27)


def test_no_process_asks_for_more_than_a_node_has(tmp_path):
    resolution = resolved(tmp_path, Capacity(64, 0, node_cpus=4), config={"num_cpus_for_driver": 8})
    assert resolution.runnable[0].config.num_cpus_for_main_process == 4


def test_steps_within_a_time_are_a_speed_that_holds_at_full_size(tmp_path):
    criteria = {"episode_reward_mean": 150, "timesteps_total": 6000}
    fields = {"pass_criteria": criteria, "stop": {"time_total_s": 60}, "config": {"num_workers": 8}}
    assert resolved(tmp_path, LARGE, **fields).runnable[0].criteria["env_steps_per_s"] == 100
    scaled = resolved(tmp_path, **fields)
    assert scaled.runnable[0].criteria == {"episode_return_mean": 150}
    assert "timesteps_total (100 a second) is not enforced" in scaled.unenforced["a"]
    del criteria["episode_reward_mean"]
    assert resolved(tmp_path, **fields).runnable[0].criteria == {"env_steps_per_s": 100}


def test_tunes_own_keys_are_notes(tmp_path):
    notes = resolved(tmp_path, checkpoint_freq=10, num_samples=5, local_dir="~/results").notes
    assert (
        notes[0] == "a: Tune's keys have no effect here: checkpoint_freq, num_samples (use seeds), local_dir"
    )


def test_a_mask_that_cannot_be_used_is_a_note(tmp_path):
    env = {"gym": "tests.envs.gym.doors:Doors-v0", "kwargs": {"pairs": True}}
    [note] = resolved(tmp_path, LARGE, env=env).notes
    assert "without the env's action mask: a mask needs Discrete actions" in note


def test_quoted_values_are_read(tmp_path):
    config = {"lr": "1e-3", "num_workers": "0", "use_kl_loss": "False", "model": {"fcnet_hiddens": ["8"]}}
    built = resolved(tmp_path, config=config).runnable[0].config
    assert (built.lr, built.num_env_runners, built.use_kl_loss) == (0.001, 0, False)
    assert built.model_config["fcnet_hiddens"] == [8]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"config": {"gama": 1}}, r":7: PPO has no key config.gama; did you mean 'gamma'"),
        ({"config": {"model": {"use_ltsm": True}}}, r":8: .*did you mean 'use_lstm'"),
        ({"config": {"lr": "0,001"}}, r":7: config.lr: expected a number, with a point"),
        ({"config": {"num_workers": -1}}, "expected a whole number"),
        ({"config": {"model": "big"}}, "expected a mapping"),
        ({"config": {"monitor": True}}, "config.monitor was removed"),
        ({"config": {"minibatch_size": 999999}}, "RLlib refuses this config"),
        ({"config": {"model": {"use_attention": True}}, "run": "DQN"}, "use_attention needs one of"),
        ({"config": {"model": {"use_attention": True, "attention_num_heads": 3}}}, "must be a multiple of"),
        ({"config": {"model": {"use_attention": True, "attention_dim": 0}}}, "attention_dim: expected a"),
        ({"config": {"env_config": {"colour": 1}}}, ":2: gym:CartPole-v1: .*colour"),
        ({"env": "gym:CartPol-v1"}, ":2: .*CartPole"),
        ({"env": "nowhere.yaml"}, "no such spec file"),
        ({"env": {"gym": "CartPole-v1", "max_step": 3}}, "did you mean 'max_steps'"),
        ({"run": "BC"}, "need config.input"),
        ({"run": "BC", "config": {"input": "none"}}, "holds no rollout"),
        ({"run": "DQN", "env": "gym:Pendulum-v1"}, "DQN needs"),
        ({"pass_criteria": {"evaluation/episode_reward_mean": 1}}, "needs config.evaluation_interval"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(tmp_path, fields, message):
    with pytest.raises(UsageError, match=message):
        resolved(tmp_path, **fields)


def test_one_smoke_test_keeps_its_remote_runners_and_their_filter_on_two_cpus():
    smoke = own("multi_gpu_with_lstm_learning_tests", smoke=True)
    [config] = size_experiments(smoke, Capacity(2, 0))[0].values()
    assert (config.num_env_runners, config.observation_filter) == (2, "MeanStdFilter")
