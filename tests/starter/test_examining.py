"""`init` with the real search, on real envs."""

import pytest
import yaml

from rollmark.envs.spec import load_spec
from rollmark.starter.project import start_project
from rollmark.starter.rendering import LEARNING
from rollmark.starter.search_budget import SearchBudget
from rollmark.starter.tested_env import SPEC
from tests.golden.support import QUIZ, edit, write_env
from tests.trajectories.folders import command

QUICK = SearchBudget(episodes=1500)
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

    (tmp_path / "release_tests/golden/golden.yaml").unlink()
    assert start_project(tmp_path, search=QUICK).written == ["release_tests/golden/golden.yaml"]
    assert command("replay", tmp_path / "release_tests/golden").code == 0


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


CLINIC = """
    class Move(Action):
        tool: str
        parameters: dict = {}

    class View(Observation):
        available_actions: list[str] = ["examine", "treat", "leave"]
        patients: dict[str, int]

    class Game(Base):
        def reset(self, seed=None, episode_id=None):
            self.examined, self.steps = set(), 0
            self.patients = {f"p{7 ** n}": n for n in (3, 4)}
            return View(patients=self.patients)

        def step(self, action):
            self.steps += 1
            name, reward = str(action.parameters.get("patient")), 0.0
            if action.tool == "examine" and name in self.patients:
                self.examined.add(name)
            elif action.tool == "treat" and name in self.examined:
                self.examined.remove(name)
                self.patients[name] -= 1
                reward = -0.5 * self.patients[name]
            elif action.tool == "leave":
                reward = 1.0
            return View(patients=self.patients, reward=reward, done=action.tool == "leave" or self.steps == 8)
"""


@pytest.mark.slow
def test_golden_episodes_reach_a_branch_that_no_good_play_takes_and_that_needs_a_name(tmp_path):
    app = write_env(tmp_path / "env", CLINIC) / "server/app.py"
    golden = tmp_path / "release_tests/golden"
    start_project(tmp_path, search=QUICK)

    edit(app, "self.examined", "self.seen")
    assert command("replay", golden).code == 0
    edit(app, "-0.5 *", "-0.4 *")
    assert command("replay", golden).code == 1
