import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.history.detection.rank_test import RankTest


@given(st.lists(st.integers(0, 6), min_size=5, max_size=25))
def test_the_running_count_gives_the_textbook_score(values):
    def score(split):
        before, after = values[:split], values[split:]
        pairs = len(before) * len(after)
        wins = sum((a > b) + (a == b) / 2 for a in before for b in after)
        return (wins - pairs / 2) / math.sqrt(pairs * (len(values) + 1) / 12)

    found, split = RankTest(values, earliest=2).clearest_drop(min_runs=3)
    assert found == pytest.approx(score(split))
    assert found == pytest.approx(max(map(score, range(2, len(values) - 2))))
