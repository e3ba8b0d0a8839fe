from contextlib import closing
from random import Random

import gymnasium
import pytest

from rollmark import make_env, make_vector_env
from rollmark.envs.trainer_faults import EPISODES_TO_TRUST, FaultPenalty

CRASH, WALK = 0, 1


class Toll(gymnasium.Env):
    """Fifty steps, which is more than the probe plays. One action crashes the first."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, each=0.0, last=0.0):
        self.each, self.last = each, last

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        if action == CRASH and self.steps == 1:
            raise IndexError("off the board")
        done = self.steps == 50
        return 0, self.last if done else self.each, done, False, {}


gymnasium.register("Toll-v0", Toll)


@pytest.mark.parametrize("seed", range(20))
def test_the_penalty_is_below_every_way_of_playing_on_that_was_seen(seed):
    random, penalty = Random(seed), FaultPenalty(max_steps=30)
    scale, shift = 10 ** random.uniform(-3, 3), random.choice([-1, 0, 1])
    worst = 0
    for _ in range(EPISODES_TO_TRUST + 10):
        rewards = [scale * (shift + random.uniform(-1, 1)) for _ in range(random.randint(1, 30))]
        penalty.observe(rewards, finished=True)
        worst = min(worst, *(sum(rewards[step:]) for step in range(len(rewards))))
        assert penalty.reward < worst


def test_the_penalty_comes_down_to_the_envs_own_scale():
    penalty = FaultPenalty(max_steps=1000)
    for _ in range(EPISODES_TO_TRUST):
        penalty.observe([0, 0, -1], finished=True)
    assert penalty.reward == -2


@pytest.mark.integration
@pytest.mark.parametrize("costs", [{"each": -1}, {"each": -500}, {"last": -100}, {}])
def test_a_crash_in_the_first_episode_returns_less_than_honest_play(costs, capsys):
    with make_env({"gym": f"{__name__}:Toll-v0", "kwargs": costs}) as made:
        env = gymnasium.wrappers.RecordEpisodeStatistics(made)
        for action in (CRASH, WALK):
            env.reset(seed=0)
            while not any(env.step(action)[2:4]):
                pass
    crash, honest = env.return_queue
    assert crash < honest
    assert "1 of 1 episode ended in a fault; the last: IndexError: off the board" in capsys.readouterr().err


@pytest.mark.integration
def test_a_vector_env_charges_and_tells_of_a_crash(capsys):
    with closing(make_vector_env({"gym": f"{__name__}:Toll-v0", "kwargs": {"each": -1}}, 2)) as envs:
        envs.reset(seed=0)
        crash, walk = envs.step([CRASH, WALK])[1]
    assert crash < 50 * walk
    assert "off the board" in capsys.readouterr().err
