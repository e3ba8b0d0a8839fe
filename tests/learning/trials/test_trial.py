import pytest

from rollmark.envs.gym.sub_envs import SubEnv
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.results import judge
from rollmark.learning.training.algorithm import Sessions
from rollmark.learning.trials.trial import open_trial, rllib_seed
from tests.envs.support import QUIRKY
from tests.learning.support import MINIMAL, written

pytestmark = pytest.mark.integration

WALK = {"path": str(QUIRKY), "app": "quirks:walk", "max_steps": 2}


@pytest.fixture
def seeds(monkeypatch):
    """Those of every episode that starts in this process."""
    seeds, draw = [], SubEnv.next_arguments

    def noted(*arguments):
        seeds.append((drawn := draw(*arguments))["seed"])
        return drawn

    monkeypatch.setattr(SubEnv, "next_arguments", noted)
    return seeds


def experiment(folder, **config):
    config = {"num_env_runners": 0, "num_envs_per_env_runner": 4, "model": {"fcnet_hiddens": [4]}, **config}
    config |= {"train_batch_size": 32, "minibatch_size": 32, "num_epochs": 1}
    fields = {**MINIMAL, "env": WALK, "stop": {"training_iteration": 2}, "config": config}
    return resolve_experiments(written(folder, {"walk": fields}), Capacity(8, 0)).runnable[0]


def test_no_episode_is_played_twice_in_a_trial_or_its_neighbour_and_a_seed_repeats(cluster, tmp_path, seeds):
    """RLlib resets with the same seed before each batch of whole episodes, and each evaluation."""
    resolved = experiment(
        tmp_path, batch_mode="complete_episodes", evaluation_interval=1, evaluation_duration=4
    )
    runs = []
    for seed in (0, 1, 1):
        seeds.clear()
        with open_trial(resolved, seed) as trial:
            result = trial.finish()
        assert result.seed == seed
        runs.append((list(seeds), result.returns))
    assert runs[1] == runs[2]
    played = runs[0][0] + runs[1][0]
    assert len(set(played)) == len(played) > 60


def test_a_trial_that_ends_before_its_window_is_full_does_not_pass(cluster, tmp_path):
    with open_trial(experiment(tmp_path), 0) as trial:
        result = judge("walk", {"episode_return_mean": -100}, [trial.finish()])
    assert (result.status, result.checks[0].margin > 0) == ("failed", True)
    assert "of the 100 episodes that its mean needs" in result.reasons[0]


def test_no_two_env_runners_of_an_experiment_share_an_episode(tmp_path, seeds):
    envs = experiment(tmp_path).config.env_config | {"num_envs": 4}
    for trial in range(3):
        for runner in range(3):
            sessions = Sessions(envs)
            sessions.reset(seed=rllib_seed(trial) + runner)  # as RLlib's env runner does
            for _ in range(3):
                sessions.step([1] * 4)
            sessions.close()
    assert len(set(seeds)) == len(seeds) == 3 * 3 * 4 * 2
