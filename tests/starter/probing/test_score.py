import pytest

from tests.starter.probing.support import Env, fields, probed


class Shaped(Env):
    """Shaping pays for `bad`, and the grader for `good`."""

    def act(self, move):
        self.good = (self.steps > 1 and self.good) + (move == "good")
        return {"reward": 0.3 * (move == "bad"), **self.graded(self.good / 3 if self.steps == 3 else None)}

    def graded(self, grade):
        return {"final_score": grade, "cumulative_reward": 7.0}


def test_the_grader_is_scored_and_not_the_shaping(tmp_path):
    found = probed(Shaped, tmp_path)

    assert found.keys["score"] == {"from": "observation.final_score", "reduce": "last"}
    assert found.learning.best_score > 0.95


def test_a_grade_that_comes_only_with_the_last_step_is_found(tmp_path):
    class InInfo(Shaped):
        def graded(self, grade):
            return {"applicant": {"score": 700}, "info": {} if grade is None else {"score": grade}}

    assert probed(InInfo, tmp_path).keys["score"]["from"] == "observation.info.score"


def test_a_grade_that_random_play_never_earns_is_scored_but_bounds_nothing(tmp_path):
    class Hard(Shaped):
        observation = fields(final_score={"anyOf": [{"type": "number"}, {"type": "null"}]})

        def graded(self, grade):
            return {"final_score": None}

    found = probed(Hard, tmp_path)

    assert found.keys["score"]["from"] == "observation.final_score"
    assert (found.rollout.bounds, found.learning) == (None, None)
    assert "observation.final_score never came as a number" in found.unknown[0]
    assert found.rollout.max_unscored == 1


def test_shaping_is_not_learned_where_the_grade_is_out_of_sight(tmp_path):
    class Unseen(Shaped):
        def graded(self, grade):
            return {}

    found = probed(Unseen, tmp_path, {"graders/easy.py": ""})

    assert found.learning is None
    assert "no reply was seen to carry a grade" in found.unknown[0]


@pytest.mark.parametrize("name", ["episode_score", "score"])
def test_a_field_that_only_repeats_the_rewards_leaves_them_as_the_score(tmp_path, name):
    class Repeats(Env):
        def act(self, move):
            reward = float(move == "good")
            self.total = (self.steps > 1 and self.total) + reward
            return {"reward": reward, name: reward if name == "score" else self.total}

    assert "score" not in probed(Repeats, tmp_path).keys


def test_a_running_total_in_a_mapping_is_not_summed(tmp_path):
    class Running(Env):
        def act(self, move):
            self.total = (self.steps > 1 and self.total) + 0.3 * (move == "good")
            return {"reward": {"bonus": 5.0, "total": self.total}}

    assert probed(Running, tmp_path).keys["score"] == {"from": "reward.total", "reduce": "difference"}


def test_a_reward_with_parts_and_no_total_is_their_sum(tmp_path):
    class Parts(Env):
        def act(self, move):
            return {"reward": {"valid": 0.0, "success": float(move == "good")}}

    found = probed(Parts, tmp_path)

    assert found.keys["score"] == {"from": "reward.*", "reduce": "sum"}
    assert found.rollout.bounds[0] < 1.5 < found.rollout.bounds[1]


def test_a_grade_that_wanders_may_be_a_running_score_and_no_learner_is_judged_by_its_sum(tmp_path):
    class Wanders(Env):
        def act(self, move):
            change = self.random.choice([0, 0.05]) * (1 if move == "good" else -1)
            self.grade = round((self.grade if self.steps > 1 else 0.73) + change, 2)
            return {"reward": self.grade, "done": self.steps == 8}

    found = probed(Wanders, tmp_path)

    assert "reduce: difference" in found.unknown[0]
    assert found.learning is None
