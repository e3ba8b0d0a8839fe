import numpy as np
import pytest
from gymnasium import spaces

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.learning.checkpoint_policy import CheckpointPolicy
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.training.actions import learner_space, to_env, to_learner
from rollmark.learning.trials.trial import open_trial
from tests.learning.odd_envs import ODD_SPACES
from tests.learning.support import MINIMAL, written


@pytest.mark.parametrize("name", ODD_SPACES)
def test_every_action_of_a_learner_is_one_of_the_env_and_back(name):
    space = ODD_SPACES[name]
    plain = learner_space(space)
    plain.seed(0), space.seed(0)
    for _ in range(20):
        assert space.contains(to_env(space, plain.sample()))
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            action = space.sample()
            np.testing.assert_allclose(to_env(space, to_learner(space, action)), action, rtol=1e-6)


def test_the_largest_float_is_no_bound_to_stretch_actions_to():
    largest = np.finfo(np.float32).max
    assert not learner_space(spaces.Box(-largest, largest, (1,))).is_bounded()


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Box(0, 10**6, (1,), np.int64)])
def test_a_space_that_no_learner_takes_is_refused(space):
    with pytest.raises(UsageError, match="a learner cannot act in"):
        learner_space(space)


@pytest.mark.integration
@pytest.mark.parametrize("name", ODD_SPACES)
def test_training_and_its_checkpoint_keep_within_the_envs_spaces(cluster, tmp_path, name):
    env = {"gym": "tests.learning.odd_envs:Strict-v0", "kwargs": {"space": name}}
    config = {"num_env_runners": 0, "num_envs_per_env_runner": 2, "model": {"fcnet_hiddens": [4]}}
    config |= {"train_batch_size": 32, "minibatch_size": 32, "num_epochs": 1}
    fields = {**MINIMAL, "env": env, "config": config}
    [experiment] = resolve_experiments(written(tmp_path, {"odd": fields}), Capacity(8, 0)).runnable
    with open_trial(experiment, 0) as trial:
        result = trial.finish()
        trial.algorithm.save_to_path(tmp_path / "policy")
    assert (result.unscored, result.measures["episode_return_mean"]) == ({}, 4)

    codec = experiment.config.env_config["env"].codec
    act = CheckpointPolicy(tmp_path / "policy").load(load_spec(env), {})(0, {})
    action = act({"observation": codec.action(ODD_SPACES[name].sample())["action"]})
    assert ODD_SPACES[name].contains(codec.unaction(action))
