import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.envs.scoring import Tally
from rollmark.envs.spec import Score
from rollmark.errors import UsageError


def paid(replies, **rule):
    tally = Tally(Score.model_validate(rule))
    rewards = [tally.add(reply) for reply in replies]
    rewards[-1] += tally.finish()
    return rewards, tally.score


@given(st.lists(st.none() | st.booleans() | st.floats(-1e6, 1e6), min_size=1))
def test_rewards_add_up_to_the_score(values):
    numbers = [float(value) for value in values if value is not None] or [0]
    for reduce, expected in {"sum": sum(numbers), "last": numbers[-1], "difference": numbers[-1]}.items():
        rewards, score = paid([{"reward": value} for value in values], reduce=reduce)
        assert score == pytest.approx(expected, abs=1e-6)
        assert sum(rewards) == pytest.approx(score, abs=1e-6)


def test_a_running_score_is_paid_as_it_rises_or_at_the_end():
    replies = [{"reward": {"total": total}} for total in (0.5, 0.5, 0.75)]
    assert paid(replies, **{"from": "reward.total", "reduce": "difference"})[0] == [0.5, 0, 0.25]
    assert paid(replies, **{"from": "reward.total", "reduce": "last"})[0] == [0, 0, 0.75]


def test_a_mapping_as_reward_names_the_line_to_add():
    with pytest.raises(UsageError, match=r"score: \{from: reward.total\}"):
        paid([{"reward": {"bonus": 1, "total": 2}}])


def test_a_misspelt_field_is_not_a_score_of_zero():
    with pytest.raises(UsageError, match="did you mean 'grade'"):
        paid([{"observation": {"grade": 1}}], **{"from": "observation.grad"})


def test_metadata_may_bring_the_score_only_on_success():
    assert paid([{"observation": {}}, {"metadata": {"turn": 1}}], **{"from": "metadata.won"})[1] == 0


def test_one_part_of_a_reward_never_stands_in_for_the_whole():
    replies = [{"reward": {"valid": 0.5, "success": 2, "is_final": True, "why": "text"}}]
    with pytest.raises(UsageError, match=r"score: \{from: reward\.\*\}"):
        paid(replies)
    assert paid(replies * 2, **{"from": "reward.*"}) == ([2.5, 2.5], 5)
    with pytest.raises(UsageError, match="has no field"):
        paid([{"reward": 1.0}], **{"from": "reward.*"})
