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


def test_tools_that_are_each_paid_once_are_no_running_score_though_two_are_paid_alike():
    def play(reset, actions):
        tools = [action["tool"] for action in actions]
        worth = {"logs": reset["worth"], "metrics": reset["worth"], "submit": 0.9}
        rewards = [-0.06 if tool in tools[:at] else worth.get(tool, -0.03) for at, tool in enumerate(tools)]
        return PaidEpisode(reset, actions, rewards, "submit" in tools)

    plans = [["logs", "metrics", "map", "map", "submit"], ["map", "submit"], ["map", "map", "submit"]]
    resets = [{"worth": worth} for worth in (0.11, 0.2, 0.3)]
    episodes = [play(reset, [{"tool": tool} for tool in plan]) for reset in resets for plan in plans]

    assert kind_of_reward(episodes, play) == RewardKind.EACH_STEP
