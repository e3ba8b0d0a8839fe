import json
from dataclasses import replace
from pathlib import Path

import pytest

from rollmark.errors import RollmarkError, UsageError
from rollmark.rollout.output import describe, parse_share, report_summary, require_scores
from rollmark.trajectories.writer import Summary


def summary(**ends):
    scored, errors = ends.get("done", 0), {end: "the cause" for end in ends if end != "done"}
    return Summary(sum(ends.values()), scored, scored, 10, 0.5 if scored else None, ends, errors, Path("out"))


@pytest.mark.parametrize(
    ("ends", "allowed", "code"),
    [
        ({"done": 21, "env_error": 79}, "50%", 1),
        ({"done": 1, "lost": 3}, "50%", 3),
        ({"done": 2, "lost": 2}, "50%", 0),
        ({"done": 1, "timeout": 2, "lost": 9}, "50%", 1),
        ({"done": 4, "env_error": 1, "lost": 9}, "50%", 3),
        ({"done": 999, "invalid_action": 1}, "0", 1),
        ({"done": 71, "env_error": 29}, "29 %", 0),
        ({"done": 21, "env_error": 79}, "0.8", 0),
        ({"env_error": 2}, "100%", 1),
        ({"lost": 2}, "1", 3),
    ],
)
def test_too_many_unscored_episodes_fail_the_run(ends, allowed, code):
    try:
        require_scores(summary(**ends), parse_share("--max-unscored", allowed))
    except RollmarkError as error:
        assert (error.exit_code, "the cause" in str(error)) == (code, True)
    else:
        assert code == 0


def test_a_run_that_took_no_step_fails():
    with pytest.raises(RollmarkError, match="no step was taken in 3 episodes"):
        require_scores(replace(summary(done=3), steps=0), 0.5)


@pytest.mark.parametrize("text", ["10", "-1%", "nan", "half", "", "101%", "5%%"])
def test_a_share_that_is_none_is_refused(text):
    with pytest.raises(UsageError, match="write a share such as 10%"):
        parse_share("--max-unscored", text)


def test_a_mean_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(result := tmp_path / "result.json"))
    assert "over 3 scored; it leaves out 1 of 4 episodes (25%)" in describe(summary(done=3, lost=1))
    report_summary(summary(done=3, lost=1))
    assert "leaves out 1 of 4" in json.loads(result.read_text())["rollmark"]["notes"][0]
    assert describe(summary(done=1)).startswith("1 episode, 1 step (")
