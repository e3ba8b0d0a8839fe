from random import Random
from statistics import fmean

import pytest

from rollmark.starter.probing.baselines import Scores
from tests.starter.probing.support import Env, probed


def test_the_threshold_is_beyond_random_play_and_within_reach(tmp_path):
    found = probed(Env, tmp_path)

    random = Random(0)
    lucky = max(fmean(random.getrandbits(3).bit_count() for _ in range(100)) for _ in range(300))
    assert lucky < found.learning.threshold < 3
    low, high = found.rollout.bounds
    assert 1 < low < 1.5 < high < 2


@pytest.mark.parametrize("salt", range(5))
def test_luck_earns_no_threshold(tmp_path, salt):
    class Lottery(Env):
        def act(self, move):
            return {"reward": Random(f"{salt} {move} {self.random.random()}").expovariate(1)}

    found = probed(Lottery, tmp_path)

    assert found.learning is None
    assert "no simple policy was found" in found.unknown[-1]


@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
def test_bounds_hold_a_rerun_and_catch_a_grader_that_dies_or_gives_full_marks(scale):
    random = Random(0)

    def play(episodes):
        return [scale * (random.random() < 0.3) for _ in range(episodes)]

    for _ in range(50):
        low, high = Scores.of(play(300)).bounds(1000)
        assert 0 < low < fmean(play(1000)) < high < scale


def test_few_or_equal_scores_bound_nothing():
    assert Scores.of([0.0, 1.0, None] * 9) is None
    assert Scores.of([0.1] * 300).bounds(100) is None
