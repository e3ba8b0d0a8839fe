import re
import shlex

from tests.support import REPOSITORY, rollmark


def test_the_example_in_the_manual_runs_as_shown(tmp_path, monkeypatch):
    blocks = dict(
        re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs/topics/stores.md").read_text(), re.DOTALL)
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nights.csv").write_text(blocks["csv"])
    for step in blocks["console"].split("$ rollmark ")[1:]:
        command, _, shown = step.partition("\n")
        assert rollmark(*shlex.split(command)).stdout == shown
