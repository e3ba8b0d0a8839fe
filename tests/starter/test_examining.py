"""`init` with the real search, on real envs."""

import pytest
import yaml

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.report import TaskScores
from rollmark.envs.ends import End
from rollmark.envs.spec import load_spec
from rollmark.starter import running_score
from rollmark.starter.examining import Search
from rollmark.starter.project import start_project
from rollmark.starter.rendering import LEARNING
from rollmark.starter.tested_env import SPEC
from tests.golden.support import QUIZ, edit, write_env
from tests.trajectories.folders import command

QUICK = Search(episodes=1500)
WALK = """
    class Move(Action):
        way: Literal["left", "right"]

    class View(Observation):
        at: int

    class Game(Base):
        def reset(self, seed=None, episode_id=None):
            self.steps = self.at = 0
            return View(at=0)

        def step(self, action):
            self.steps += 1
            self.at = max(0, self.at + (1 if action.way == "right" else -1))
            return View(at=self.at, reward=self.at / 5, done=self.at == 5 or self.steps == 20)
"""


class Walk:
    """It plays with no sandbox. `pay` takes the place before and after a step."""

    def __init__(self, pay, goal):
        self._pay, self._goal = pay, goal

    def play(self, reset, actions):
        outcome, at = PlayOutcome(Case.of({}, 0)), 0
        for action in actions:
            outcome.rewards.append(self._pay(at, at := min(5, max(0, at + action["by"]))))
            outcome.actions.append(action)
            if at == self._goal or len(outcome.actions) == 20:
                outcome.end, outcome.is_whole = End.DONE, True
                break
        outcome.scores = outcome.rewards
        return outcome


@pytest.mark.parametrize(
    ("pay", "goal", "is_running"),
    [
        (lambda before, after: after / 5, 5, True),
        (lambda before, after: 0.3 + after / 10, 5, True),
        (lambda before, after: after - before, 5, False),
        (lambda before, after: 1, 5, False),
        (lambda before, after: after - 5, 5, False),
        (lambda before, after: after / 5, None, False),
    ],
    ids=["progress", "a grade", "each gain", "a wage", "a cost", "a wage for a good state"],
)
def test_a_running_score_is_told_by_experiment(pay, goal, is_running):
    env = Walk(pay, goal)
    plans = [[1] * 20, [1] * 4 + [-1, 1] * 8, [-1] * 20]
    episodes = [env.play({}, [{"by": by} for by in plan]) for plan in plans]

    points = running_score.points_in(episodes)
    carries_over = bool(points) and running_score.carries_over(env, points)

    assert (carries_over and running_score.pays_for_dawdling(episodes)) == is_running


def test_a_grade_that_starts_high_is_a_running_score_though_no_play_ends_sooner():
    env = Walk(lambda before, after: 0.7 + after / 20, None)
    episodes = [env.play({}, [{"by": by} for by in plan]) for plan in ([0] * 20, [1, 0, 0, 0] * 5)]

    assert running_score.carries_over(env, running_score.points_in(episodes))
    for floor, is_paid in ((episodes[0].total, True), (1.0, False)):
        tasks = [TaskScores({}, floor, None, episodes[1].total, None, True)]
        assert running_score.pays_for_standing_still(episodes, tasks) == is_paid


@pytest.mark.slow
def test_a_running_score_is_not_summed_and_a_changed_reward_fails(tmp_path):
    app = write_env(tmp_path / "env", WALK) / "server/app.py"

    [env] = start_project(tmp_path, search=QUICK).envs

    assert (env.tests, env.unready) == (["check", "replay", "audit", "stress", "rollout", "learning"], None)
    assert load_spec(tmp_path / SPEC).score.reduce == "difference"
    assert (
        0.6
        < yaml.safe_load((tmp_path / LEARNING).read_text())["ppo"]["pass_criteria"]["episode_return_mean"]
        < 1
    )
    assert command("replay", tmp_path / "release_tests/golden").code == 0
    edit(app, "self.at / 5", "self.at / 5.1")
    assert command("replay", tmp_path / "release_tests/golden").code == 1


@pytest.mark.slow
def test_a_suite_that_never_reached_the_grader_fails_until_its_line_is_added(tmp_path):
    edit(write_env(tmp_path / "env", QUIZ) / "server/app.py", '"sesame"[::-1]', "hex(3**40)")
    golden = tmp_path / "release_tests/golden"

    [env] = start_project(tmp_path, search=QUICK).envs

    assert not load_spec(tmp_path / SPEC).actions  # which a model would be shown
    assert "no episode reaches the grader" in command("replay", golden).error
    with (golden / "golden.yaml").open("a") as file:
        file.write(env.unready.splitlines()[-1].replace("ANSWER", hex(3**40)))
    assert command("replay", golden).code == 0
