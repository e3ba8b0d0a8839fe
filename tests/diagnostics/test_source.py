import pytest

from rollmark.diagnostics.check.run import check
from rollmark.diagnostics.check.source import is_never_set
from rollmark.envs.spec import load_spec
from tests.golden.support import write_env


@pytest.mark.parametrize(
    ("source", "never"),
    [
        ("def step(self, action): return View(done=True)", True),
        ("def step(self, action): return View(reward=None)", True),
        ("def step(self, action): return View(reward=1 if self.won else None)", False),
        ("def step(self, action): view.reward = 1", False),
        ("def step(self, action): return View(**{'reward': 1})", False),
        ("from elsewhere import app", False),
    ],
)
def test_a_reward_that_only_success_brings_is_told_from_none(tmp_path, source, never):
    (tmp_path / "app.py").write_text(source)
    (tmp_path / "client.py").write_text("Result(reward=payload['reward'])")
    assert is_never_set(tmp_path, "reward") == never


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "status"), [("", "failed"), ("reward=1 if action.key == 7**30 else None", "warning")]
)
def test_check_fails_on_a_reward_that_never_comes_unless_it_may_be_sparse(
    tmp_path, monkeypatch, more, status
):
    monkeypatch.chdir(tmp_path)
    body = f"""
        class Move(Action):
            key: int

        View = Observation

        class Game(Base):
            def reset(self, seed=None):
                return View()

            def step(self, action):
                return View(done=True, {more})
    """
    report = check(load_spec(write_env(tmp_path / "env", body)))
    assert [one.status for one in report.findings if one.name == "rewards"] == [status]
