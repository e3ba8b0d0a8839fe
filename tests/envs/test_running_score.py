import pytest

from rollmark.envs.running_score import PaidEpisode, RewardKind, kind_of_reward


def walk(pay, goal):
    """`pay` takes the place before and after a step."""

    def play(reset, actions):
        rewards, at = [], 0
        for action in actions[:20]:
            rewards.append(pay(at, at := min(5, max(0, at + action["by"]))))
            if at == goal:
                break
        return PaidEpisode(reset, actions[: len(rewards)], rewards, at == goal or len(rewards) == 20)

    return play


@pytest.mark.parametrize(
    ("pay", "goal", "kind"),
    [
        (lambda before, after: after / 5, 5, RewardKind.RUNNING_SCORE),
        (lambda before, after: 0.3 + after / 10, 5, RewardKind.RUNNING_SCORE),
        (lambda before, after: 0.7 + after / 20, None, RewardKind.RUNNING_SCORE),
        (lambda before, after: after - before, 5, RewardKind.EACH_STEP),
        (lambda before, after: after - 5, 5, RewardKind.EACH_STEP),
        (lambda before, after: float(after == 5), 5, RewardKind.EACH_STEP),
        (lambda before, after: 1, 5, RewardKind.CONSTANT),
        (lambda before, after: after / 5, None, RewardKind.OF_THE_STATE),
    ],
    ids=["progress", "a grade", "a high grade", "each gain", "a cost", "a prize", "a wage", "a good state"],
)
def test_a_running_score_is_told_by_experiment(pay, goal, kind):
    play = walk(pay, goal)
    plans = [[1] * 20, [1] * 4 + [-1, 1] * 8, [-1] * 20]

    assert kind_of_reward([play({}, [{"by": by} for by in plan]) for plan in plans], play) == kind
