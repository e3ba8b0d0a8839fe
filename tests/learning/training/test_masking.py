"""Doors raises at an illegal action, so a run with no unscored episode took none."""

from contextlib import closing
from unittest.mock import patch

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.core.learner import Learner

from rollmark import run_rollout
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.learning.checkpoint_policy import CheckpointPolicy
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.training import masking
from rollmark.learning.training.algorithm import configure
from rollmark.learning.trials.comparing import random_returns
from rollmark.learning.trials.trial import open_trial
from tests.learning.support import MINIMAL, written

pytestmark = pytest.mark.integration
slow = pytest.mark.slow

DOORS = {"gym": "tests.envs.gym.doors:Doors-v0"}
SMALL = {"fcnet_hiddens": [8]}
LSTM = {**SMALL, "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4}
ATTENTION = {"use_attention": True, "attention_dim": 8, "max_seq_len": 4}
COMMON = {"num_env_runners": 0, "evaluation_interval": 1, "evaluation_duration": 3}
ONLINE = {"num_envs_per_env_runner": 2, "train_batch_size": 40, "min_time_s_per_iteration": 0}
REPLAY = {"num_steps_sampled_before_learning_starts": 40, "min_sample_timesteps_per_iteration": 40}
CONFIGS = {
    "PPO": {**ONLINE, "minibatch_size": 20, "num_epochs": 1, "entropy_coeff": 0.01},
    "APPO": {**ONLINE, "rollout_fragment_length": 10, "use_kl_loss": True},
    "IMPALA": {**ONLINE, "rollout_fragment_length": 10},
    "DQN": {**ONLINE, **REPLAY, "rollout_fragment_length": 10},
    "SAC": {**ONLINE, **REPLAY, "rollout_fragment_length": 10},
}

# RLlib's DQN takes an LSTM only with one env a runner.
RECURRENT_DQN = {
    "model": LSTM,
    "num_envs_per_env_runner": 1,
    "replay_buffer_config": {"type": "EpisodeReplayBuffer"},
}


def resolved(folder, run, env=DOORS, model=SMALL, **config):
    config = {**COMMON, **CONFIGS.get(run, {}), "model": model, **config}
    fields = {**MINIMAL, "env": env, "run": run, "config": config}
    resolution = resolve_experiments(written(folder, {"doors": fields}), Capacity(8, 0))
    assert not resolution.notes
    return resolution.runnable[0]


def train(experiment, folder):
    """Until the learner has made some updates. Leaves a checkpoint."""
    finite, postprocess = [], Learner.postprocess_gradients

    def noted(learner, gradients):
        """RLlib would go on to replace a NaN with 0."""
        finite.append(all(one is None or one.isfinite().all() for one in gradients.values()))
        return postprocess(learner, gradients)

    with patch.object(Learner, "postprocess_gradients", noted), open_trial(experiment, 0) as trial:
        trial.iterate()
        while len(finite) < 2 and not experiment.config.num_learners:
            trial.iterate()
        trial.algorithm.save_to_path(folder)
    assert all(finite)
    return trial.measures


def play(folder, env):
    """Raises a Fault at an illegal action."""
    spec = load_spec(env)
    start = CheckpointPolicy(folder).load(spec, {})
    with open_host(spec) as host, closing(host.session()) as session:
        for seed in range(4):
            act, reply = start(seed, {}), session.reset({"seed": seed})
            while not reply["done"]:
                reply = session.step(act(reply["observation"]))


@pytest.mark.parametrize(
    ("run", "options"),
    [
        ("PPO", {"observation_filter": "MeanStdFilter"}),
        ("PPO", {"model": LSTM}),
        ("PPO", {"model": ATTENTION}),
        ("DQN", {}),
        ("SAC", {}),
        ("PPO", {"env": {**DOORS, "kwargs": {"image": True}}, "model": {"conv_filters": [[4, 2, 1]]}}),
        pytest.param("APPO", {"model": ATTENTION}, marks=slow),
        pytest.param("PPO", {"num_env_runners": 1, "num_learners": 2, "num_cpus_per_learner": 0}, marks=slow),
        pytest.param("APPO", {}, marks=slow),
        pytest.param("APPO", {"model": LSTM}, marks=slow),
        pytest.param("IMPALA", {}, marks=slow),
        pytest.param("IMPALA", {"model": LSTM}, marks=slow),
        pytest.param("IMPALA", {"model": ATTENTION}, marks=slow),
        pytest.param("DQN", {"double_q": False, "dueling": False, "n_step": 3}, marks=slow),
        pytest.param("DQN", {"num_atoms": 5}, marks=slow),
        pytest.param("DQN", RECURRENT_DQN, marks=slow),
    ],
)
def test_training_evaluation_and_playback_take_only_legal_actions(cluster, tmp_path, run, options):
    measures = train(resolved(tmp_path, run, **options), tmp_path / "policy")
    assert measures.unscored == {}
    assert measures.latest["episode_return_mean"] == measures.latest["evaluation/episode_return_mean"] == 5
    play(tmp_path / "policy", options.get("env", DOORS))


@slow
@pytest.mark.parametrize(("run", "evaluates"), [("BC", 1), ("MARWIL", 1), ("BC", None)])
def test_offline_learners_keep_to_the_mask(cluster, tmp_path, run, evaluates):
    assert run_rollout(DOORS, episodes=20, out=tmp_path / "played", actors=1).score_mean == 5
    options = {"train_batch_size": 20, "dataset_num_iters_per_learner": 2, "evaluation_interval": evaluates}
    measures = train(resolved(tmp_path, run, input="played", **options), tmp_path / "policy")
    assert measures.unscored == {}
    assert measures.latest.get("evaluation/episode_return_mean") == (evaluates and 5)
    if evaluates:  # or its checkpoint has no connectors
        play(tmp_path / "policy", DOORS)


@pytest.mark.parametrize("run", ["PPO", pytest.param("DQN", marks=slow)])
def test_a_checkpoint_trained_without_masks_plays_within_them(cluster, tmp_path, run):
    measures = train(resolved(tmp_path, run, {**DOORS, "mask": False}), tmp_path / "policy")
    assert measures.unscored["env_error"] > 5
    play(tmp_path / "policy", DOORS)
    with pytest.raises(UsageError, match=r"observations have the shape \(2,\)"):
        play(tmp_path / "policy", {**DOORS, "kwargs": {"image": True}})


def test_the_floor_of_a_comparison_is_legal_random_play(tmp_path):
    assert random_returns(resolved(tmp_path, "PPO").config.env_config["env"], 0) == [5] * 100


def module_of(run):
    config, actions = configure(run, {"model": SMALL}), spaces.Discrete(3)
    masking.use_masked_module(config)
    observations = masking.space_with_mask(spaces.Box(0, 1, (2,)), actions)
    module = config.get_rl_module_spec(spaces={"default_policy": (observations, actions)}).build()
    if run != "PPO":
        module.make_target_networks()
    return module


def test_dqn_explores_an_only_legal_action_that_is_worth_zero_and_never_aims_at_an_illegal_one():
    module = module_of("DQN")
    for parameter in module.parameters():
        parameter.data.zero_()
    seen = torch.tensor(masking.with_mask(np.zeros(2), np.array([0, 0, 1]))).expand(9, -1)
    assert module.forward_exploration({"obs": seen}, t=0)["actions"].tolist() == [2] * 9
    outputs = module.forward_train({"obs": seen, "new_obs": seen})
    assert {int(outputs[key][0].argmax()) for key in ("qf_next_preds", "qf_target_next_preds")} == {2}


def test_appos_lagging_policy_is_masked_too():
    seen = torch.tensor(masking.with_mask(np.zeros(2), np.array([0, 1, 0])))[None]
    [logits] = module_of("APPO").forward_target({"obs": seen}).values()
    assert logits.softmax(-1).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("run", ["PPO", "APPO", "DQN", "SAC"])
def test_the_mask_stays_on_the_modules_device(run):
    """Torch's `meta` device refuses a tensor of the CPU's, as a GPU does."""
    seen = torch.zeros(4, 5, device="meta")
    outputs = module_of(run).to("meta").forward_train({"obs": seen, "new_obs": seen})
    assert {output.device.type for output in outputs.values()} == {"meta"}
