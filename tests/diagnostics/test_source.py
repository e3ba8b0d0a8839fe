import pytest

from rollmark.diagnostics.check.source import is_never_set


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
