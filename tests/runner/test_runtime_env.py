from rollmark.runner.runtime_env import _secrets_in
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shape import Software
from rollmark.system.secrets import Redactor


def test_a_node_masks_a_secret_that_a_template_copied_under_a_plain_name(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "made-up-1")
    monkeypatch.setenv("OTHER_API_KEY", "made-up-2")
    variables = {"JUDGE": "https://judge.invalid/?key=made-up-1"}

    added = _secrets_in(PlannedTest("t", "true", 60, tmp_path, software=Software(env_vars=variables)))

    assert Redactor(variables | added).text("bad key made-up-1") == "bad key [redacted]"
    assert "made-up-2" not in str(added)
