from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rollmark.envs.hosts.placement import open_host
from rollmark.envs.spec import load_spec
from rollmark.learning.checkpoint_policy import CheckpointPolicy
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.training.algorithm import _connectors
from rollmark.learning.training.observations import Moments
from rollmark.learning.trials.trial import open_trial
from tests.learning.support import MINIMAL, written

NESTED = spaces.Dict(reading=spaces.Box(-np.inf, np.inf, (1,)))


def pipeline(space, normalize=True, masked=False):
    connectors = _connectors(space, normalize, masked)
    return EnvToModulePipeline(space, spaces.Discrete(2), connectors=connectors)


def show(connectors, *observations):
    episodes = [SingleAgentEpisode(observations=[one]) for one in observations]
    connectors(rl_module=None, batch={}, episodes=episodes, explore=True)
    return np.array([episode.get_observations(-1) for episode in episodes])


@pytest.mark.parametrize("seed", range(5))
def test_runners_merge_to_the_statistics_of_all_they_saw_whenever_their_reports_come(seed):
    """As with IMPALA: some report, some twice, and some miss the broadcast."""
    random, seen = np.random.default_rng(seed), []
    main, *runners = (pipeline(NESTED, masked=True) for _ in range(4))
    for _ in range(30):
        for number, runner in enumerate(runners):
            readings = random.normal(100 + number, 1, (random.integers(1, 9), 1)).astype(np.float32)
            seen.extend(readings)
            show(runner, *({"reading": one} for one in readings))
        merged = main.merge_states([runners[one].get_state() for one in random.integers(3, size=2)])
        for runner in random.choice(3, 2):
            runners[runner].set_state(merged)
    moments = Moments(**main.merge_states([runner.get_state() for runner in runners])["Normalize"]["moments"])
    seen = np.array(seen, np.float64)
    assert moments.count == len(seen)
    assert (*moments.mean, *moments.deviation) == pytest.approx((seen.mean(), seen.std(ddof=1)))


@pytest.mark.parametrize(
    ("space", "observation", "encoded"),
    [
        (spaces.Discrete(3, start=-1), -1, [1, 0, 0]),
        (spaces.Discrete(2, start=7), 8, [0, 1]),
        (spaces.MultiDiscrete([[2], [2]], start=[[5], [1]]), np.array([[6], [1]]), [0, 1, 1, 0]),
        (spaces.Box(0, 9, (2,), np.int64), np.array([3, 4]), [3, 4]),
        (spaces.Box(0, 1, (1, 2, 1), np.uint8), np.array([[[0], [1]]], np.uint8), [[[-1], [1]]]),
        (spaces.Box(0, 255, (1, 2, 1), np.uint8), np.array([[[0], [255]]], np.uint8), [[[-1], [1]]]),
    ],
)
def test_an_observation_is_encoded_by_its_whole_space(space, observation, encoded):
    [result] = show(pipeline(space, normalize=False), observation)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, encoded, rtol=1e-6)


def filter_of(runner):
    return Moments(
        **runner.get_state(["env_to_module_connector"])["env_to_module_connector"]["Normalize"]["moments"]
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    ("run", "runners"),
    [
        ("PPO", 0),
        pytest.param("PPO", 2, marks=pytest.mark.slow),
        pytest.param("IMPALA", 2, marks=pytest.mark.slow),
    ],
)
def test_training_evaluation_and_the_checkpoint_share_one_filter(cluster, tmp_path, run, runners):
    env = "gym:tests.learning.odd_envs:Thermometer-v0"
    config = {"num_env_runners": runners, "num_cpus_per_env_runner": 0, "train_batch_size": 100}
    config |= {"observation_filter": "MeanStdFilter", "model": {"fcnet_hiddens": [4]}, "minibatch_size": 50}
    config |= {
        "evaluation_interval": 1,
        "evaluation_duration": 2,
        "num_epochs": 1,
        "min_time_s_per_iteration": 0,
    }
    fields = {**MINIMAL, "env": env, "run": run, "config": config}
    [experiment] = resolve_experiments(written(tmp_path, {"warm": fields}), Capacity(8, 0)).runnable
    with open_trial(experiment, 0) as trial:
        while (
            trial.measures.latest.get("training_iteration", 0) < 5
            or trial.measures.latest["timesteps_total"] < 500
        ):
            trial.iterate()
        trial.algorithm.evaluate()  # RLlib merges after an iteration's own evaluation
        trained, evaluated = filter_of(trial.algorithm.env_runner), filter_of(trial.algorithm.eval_env_runner)
        trial.algorithm.save_to_path(tmp_path / "policy")
    assert trained.count == evaluated.count > 200
    assert (*trained.mean, *trained.deviation) == pytest.approx((100, 1), abs=0.3)

    spec = load_spec(env)
    start = CheckpointPolicy(tmp_path / "policy").load(spec, {})
    with open_host(spec) as host, closing(host.session()) as session:
        first = session.reset({"seed": 0})["observation"]
    before = start(0, {})(first)
    for _ in range(20):
        start(0, {})({"observation": {"reading": [500.0]}})
    assert start(0, {})(first) == before
