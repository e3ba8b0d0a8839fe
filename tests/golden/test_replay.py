"""The commands, on a real env in its sandbox."""

import pytest

from rollmark.envs.spec import load_spec
from tests.golden.support import QUIZ, edit, write_env
from tests.trajectories.folders import command, play_folder

RIGHT = "- {steps: [{action: {answer: emases}}], score: 1}\n"


@pytest.fixture
def golden(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_env(tmp_path / "env", QUIZ)
    (file := tmp_path / "golden/golden.yaml").parent.mkdir()
    episodes = "".join(
        f"- {{reset: {{seed: {seed}}}, steps: [{{action: {{answer: a}}}}]}}\n" for seed in range(3)
    )
    file.write_text(f"env: ../env\nneeds_known_answer: true\nepisodes:\n{episodes}")
    return file


def test_an_episode_that_expects_nothing_is_no_pass(golden):
    done = command("replay", "golden")
    assert (done.code, "episode 0 expects nothing" in done.error) == (2, True)


@pytest.mark.slow
def test_a_change_fails_until_it_is_accepted_and_a_known_answer_never_gives_way(golden, tmp_path):
    app = tmp_path / "env/server/app.py"
    assert "no episode reaches the grader" in command("replay", "golden", "--update").error
    golden.write_text(golden.read_text() + RIGHT)
    passed = command("replay", "golden", "--json")
    assert (passed.code, passed.json["ignored"]) == (0, ["observation.nonce", "observation.text"])

    edit(app, "-0.1", "-0.2")
    failed, updated = command("replay", "golden"), command("replay", "golden", "--update")
    assert (failed.code, updated.code, command("replay", "golden").code) == (1, 0, 0)
    for done in (failed, updated):
        [line] = [line for line in done.out.splitlines() if "reward was" in line]
        assert line.endswith("reward was -0.1, and is -0.2; likewise in 2 more episodes")

    before = golden.read_text()
    edit(app, "reward=1.0", "reward=0.5")
    assert "episode 3 is a known answer" in command("replay", "golden", "--update").error
    edit(app, "-0.2", "1 / 0")
    assert "episode 0 now crashes" in command("replay", "golden", "--update").error
    assert golden.read_text() == before


@pytest.mark.slow
def test_an_update_keeps_a_mask_of_ones_own_and_refuses_episodes_that_no_longer_play(golden, tmp_path):
    mask = "varies: {observation.remaining_time: all}"
    edit(golden, "needs_known_answer: true", mask)
    assert "observation.remaining_time" in command("replay", "golden", "--update", "--json").json["ignored"]
    assert command("replay", "golden", "--episode", 2).code == 0

    edit(tmp_path / "env/server/app.py", "answer", "reply")

    assert "refuses an action in 3 of 3 episodes" in command("replay", "golden", "--update").error


@pytest.mark.slow
def test_a_rollout_is_updated_into_golden_episodes(golden, tmp_path):
    # It is embedded here, so its module needs a name that no other test's env has.
    app = (tmp_path / "env/server/app.py").rename(tmp_path / "env/golden_quiz.py")
    (tmp_path / "env/openenv.yaml").write_text("app: golden_quiz:app")
    play_folder(tmp_path / "out", load_spec("env"), 2)
    assert command("replay", "out").code == 0
    edit(app, "09:00", "10:00")

    assert command("replay", "out").code == 1
    updated = command("replay", "out", "--update", "--json")
    assert (updated.code, updated.json["changed_fields"]) == (0, ["observation.text"])
    assert command("replay", "out").code == 0


@pytest.mark.parametrize(
    ("mask", "words"), [("ms: all", "write observation.ms"), ("observation.ms: ALL", "takes `all`")]
)
def test_a_mask_that_would_do_nothing_is_refused(golden, mask, words):
    edit(golden, "needs_known_answer: true", f"varies: {{{mask}}}")
    done = command("replay", "golden")
    assert (done.code, "golden.yaml:2" in done.error, words in done.error) == (2, True, True)
