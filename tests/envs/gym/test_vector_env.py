"""The adapters beside Gymnasium's own envs, through the same seeded series of calls."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rollmark import make_env, make_vector_env
from rollmark.errors import UsageError
from tests.envs.support import quirky

pytestmark = pytest.mark.integration

DICE = "tests.envs.gym.doors:Dice-v0"
ENVS = {
    "CartPole-v1": {"max_episode_steps": 9},
    "Pendulum-v1": {"max_episode_steps": 4},
    "Blackjack-v1": {},
    "Taxi-v3": {"max_episode_steps": 5},
    DICE: {"render_mode": "ansi"},
}
OUR_KEYS = ("end", "score", "raw_observation")


def theirs_only(info):
    """Without the keys that Rollmark adds."""
    kept = {key: value for key, value in info.items() if key.lstrip("_") not in OUR_KEYS}
    return kept | ({"final_info": theirs_only(kept["final_info"])} if "final_info" in kept else {})


def plain(value):
    """A Discrete value may be Python's integer or NumPy's."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return tuple(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def assert_same(ours, theirs):
    ours, theirs = plain((*ours[:-1], theirs_only(ours[-1]))), plain(theirs)
    assert data_equivalence(ours, theirs, exact=True), f"{ours}\n!=\n{theirs}"


@pytest.mark.parametrize(
    ("name", "mode", "placement"),
    [
        *((name, mode, "embedded") for name in ENVS for mode in AutoresetMode),
        (DICE, AutoresetMode.NEXT_STEP, "server"),
    ],
)
def test_a_vector_env_equals_gymnasiums_own(name, mode, placement):
    random, count = np.random.default_rng(len(name)), 3
    native = SyncVectorEnv([partial(gymnasium.make, name, **ENVS[name])] * count, autoreset_mode=mode)
    native.action_space.seed(0)
    spec = {"gym": name, "kwargs": ENVS[name]}
    with closing(make_vector_env(spec, count, placement=placement, autoreset_mode=mode)) as ours:
        for same in ("observation_space", "action_space", "single_action_space", "metadata", "render_mode"):
            assert getattr(ours, same) == getattr(native, same)
        history = [(ours.reset(seed=5), native.reset(seed=5))]
        ended, ends = np.zeros(count, bool), 0
        for _ in range(80):
            must_reset = mode is AutoresetMode.DISABLED and ended.any()
            if must_reset or random.random() < 0.15:
                seed = [None, int(random.integers(99)), [7, None, 9]][random.integers(3)]
                chosen = ended if must_reset else random.random(count) < 0.5
                options = {"reset_mask": chosen.copy()} if chosen.any() else {"low": -0.01}
                history.append(
                    (ours.reset(seed=seed, options=options), native.reset(seed=seed, options=options))
                )
                ended = ended & ~chosen if chosen.any() else chosen
            else:
                actions = native.action_space.sample()
                history.append((ours.step(actions), step := native.step(actions)))
                ended = step[2] | step[3]
                ends += ended.sum()
            assert ours.np_random_seed == native.np_random_seed
            assert not ours.render_mode or ours.render() == native.render()
    assert ends > 5
    for pair in history:  # afterwards, which shows that no later call wrote into an earlier result
        assert_same(*pair)


@pytest.mark.parametrize("name", ENVS)
def test_a_single_env_equals_gymnasiums_own(name):
    native = gymnasium.make(name, **ENVS[name])
    native.action_space.seed(0)
    with make_env({"gym": name, "kwargs": ENVS[name]}) as ours:
        for seed in (3, None, None, 3, None):
            assert_same(ours.reset(seed=seed), native.reset(seed=seed))
            for _ in range(9):
                action = native.action_space.sample()
                observation, reward, *rest = native.step(action)
                assert_same(ours.step(action), (observation, float(reward), *rest))
                if any(rest[:2]):
                    break


def test_misuse_is_refused_and_changes_nothing():
    with closing(make_vector_env(quirky(), 2, autoreset_mode="Disabled")) as envs:
        with pytest.raises(ResetNeeded):
            envs.step([0, 0])
        with pytest.raises(ValueError, match="3 seeds for 2 envs"):
            envs.reset(seed=[1, 2, 3])
        with pytest.raises(ValueError, match="2 booleans"):
            envs.reset(options={"reset_mask": np.array([0, 1])})
        envs.reset(seed=np.int64(0))
        for actions, message in (([1], "1 action for 2 envs"), ([1, 2], "not in Discrete")):
            with pytest.raises(ValueError, match=message):
                envs.step(actions)
        assert [envs.step([1, 0])[0][:, 0].tolist() for _ in range(2)] == [[1, -1], [2, -2]]
        assert np.array(envs.call("action_masks")).tolist() == [[True, True], [False, True]]
        with pytest.raises(AttributeError, match="cannot be set through a session"):
            envs.set_attr("position", 0)
        envs.step([1, 1])
        with pytest.raises(ResetNeeded, match="autoreset is disabled"):
            envs.step([1, 1])
    with pytest.raises(ClosedEnvironmentError):
        envs.reset()
    with pytest.raises(UsageError, match="one of NextStep, SameStep, Disabled"):
        make_vector_env(quirky(), 2, autoreset_mode="never")


def test_raw_observations_stay_whole_in_a_batch():
    """`grade` is null in one and a number in the other, which Gymnasium's own batching would change."""
    with closing(make_vector_env(quirky(), 2, autoreset_mode=AutoresetMode.SAME_STEP)) as envs:
        envs.reset(seed=0)
        *_, infos = [envs.step(actions) for actions in ([1, 1], [1, 0], [1, 1])][-1]
    assert [(raw["position"], raw["phase"]) for raw in infos["raw_observation"]] == [
        (0, "walking"),
        (1, "walking"),
    ]
    assert infos["final_info"]["raw_observation"][0]["grade"] == 1
    assert infos["final_info"]["_raw_observation"].tolist() == [True, False]
